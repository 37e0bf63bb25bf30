"""Declares and runs `batchcode batch merge`, which joins the tables of shards."""

from argparse import Namespace
from itertools import islice

from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.cli.run_flags import add_table_flags
from batchcode.failure import Failure, warning
from batchcode.home import locate


def _declare(parser: Parser) -> None:
    parser.add_argument("parts", nargs="+", metavar="FILE", help="Each shard's --out, as .jsonl or .json.")
    parser.flag(
        "--out", "The whole table: .csv, .tsv, .xlsx, .jsonl or .json.", required=True, metavar="FILE"
    )
    add_table_flags(parser)


def _merge(arguments: Namespace) -> None:
    from batchcode.bulk.explode import exploded_by_name
    from batchcode.bulk.merge import merge
    from batchcode.bulk.table import with_columns
    from batchcode.bulk.table_file import write
    from batchcode.bulk.target import checked_target, could_be_replaced

    target = checked_target(arguments.out, could_be_replaced(arguments.parts))
    merged = merge(locate(), arguments.parts)
    table = exploded_by_name(merged.table, arguments.explode) if arguments.explode else merged.table
    count, warnings = write(
        with_columns(table, arguments.fields, table.columns) if arguments.fields else table, target
    )
    missing = merged.missing
    counts = f"rows={count}, missing={missing}, unfinished={merged.unfinished}"
    terminal.out(f"[out {terminal.flat(target)}, {counts}]")
    if gaps := list(islice(merged.gaps, 21)):
        spans = [f"{gap[0]}" if len(gap) == 1 else f"{gap[0]}-{gap[-1]}" for gap in gaps[:20]]
        more = ", …" if len(gaps) > 20 else ""
        cause = f"{missing} of {merged.total} rows are missing, at index {', '.join(spans)}{more}."
        terminal.hold(warnings)
        raise Failure("SHARD_GAP", cause, "Run the shards that are missing, and merge again.")
    if merged.unfinished:
        text = f"{merged.unfinished} rows did not complete. `batchcode batch resume` on their shards runs only those."
        warnings.append(warning("BATCH_INCOMPLETE", text))
    terminal.report(warnings)


_SUMMARY = "Join the tables of --shard runs in input order, and report gaps."
MERGE = Command(_SUMMARY, "batchcode batch merge --out=all.csv part1.jsonl part2.jsonl", _declare, _merge)
