"""`batchcode batch report`: a batch as one HTML page."""

from __future__ import annotations

from argparse import Namespace

from batchcode import files
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.failure import Failure
from batchcode.runner import archive
from batchcode.store.batches import find_batch
from batchcode.store.lifecycle import opened_home


def _declare(parser: Parser) -> None:
    parser.batch()
    parser.flag("--out", "The page to write (default: report.html).", default="report.html", metavar="FILE")


def _report(arguments: Namespace) -> None:
    from batchcode.bulk import report

    if not arguments.out.lower().endswith((".html", ".htm")):
        raise Failure(
            "INVALID_ARGUMENT",
            "A report is a web page, so --out must end in .html or .htm.",
            "For a table, use `batchcode batch show BATCH --out=FILE`.",
        )
    with opened_home() as home:
        folder = find_batch(home, arguments.ref)
        outcome = archive.outcome_of(folder)
        runs = report.runs_of(folder)
    files.publish(arguments.out, report.page(outcome, runs))
    terminal.out(f"{outcome.label}/report: {arguments.out}")


REPORT = Command(
    "Write a batch's totals, timeline and answers as one HTML page.",
    "batchcode batch report last --out=report.html",
    _declare,
    _report,
)
