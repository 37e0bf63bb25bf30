"""Declares and runs `batchcode batch report`, which writes a batch as one HTML page."""

from argparse import Namespace

from batchcode.api.batches import StoredBatch
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.cli.run_flags import add_gold, view_of
from batchcode.store.lifecycle import opened_home


def _declare(parser: Parser) -> None:
    parser.batch()
    parser.flag("--out", "The page to write (default: report.html).", default="report.html", metavar="FILE")
    add_gold(parser)


def _report(arguments: Namespace) -> None:
    with opened_home() as home:
        batch = StoredBatch.find(home, arguments.ref)
        warnings = batch.write_report(arguments.out, view_of(arguments))
    terminal.out(f"{batch.folder.name() or batch.folder.id}/report: {arguments.out}")
    terminal.report(note for note in warnings if "GOLD" in note.code)


_SUMMARY = "Write what a batch found, its cost, its answers and its timeline as one HTML page."
REPORT = Command(_SUMMARY, "batchcode batch report last --out=report.html", _declare, _report)
