"""Declares and runs `batchcode batch compare`."""

from argparse import Namespace

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.cli.run_flags import add_fields, add_gold, view_of
from batchcode.store.lifecycle import opened_home


def _declare(parser: Parser) -> None:
    parser.add_argument("first", metavar="BATCH", help="Run A: a batch's name or ID, or `last`.")
    parser.add_argument("second", metavar="BATCH", help="Run B.")
    add_gold(parser)
    out = "Write the rows that differ (.csv, .tsv, .xlsx, .jsonl, .json), or a page (.html)."
    parser.flag("--out", out, metavar="FILE")
    add_fields(parser)
    parser.switch("--json", "Print one JSON document.")


def _compare(arguments: Namespace) -> None:
    from batchcode.api.comparing import compare_batches
    from batchcode.cli.render.quality import comparison_lines

    with opened_home() as home:
        compared = compare_batches(
            home, (arguments.first, arguments.second), view_of(arguments), arguments.out
        )
    if arguments.json:
        terminal.out(codec.compact(compared.public() | {"exit": 0}))
    else:
        written = [f"[out {terminal.flat(compared.out)}]"] if compared.out else []
        terminal.out(*comparison_lines(compared.comparison), *written)
    terminal.report(compared.warnings)


_SUMMARY = "Join two runs by row, and say whether one is better or the difference could be chance."
COMPARE = Command(
    _SUMMARY, "batchcode batch compare first second --gold=category --out=differ.csv", _declare, _compare
)
