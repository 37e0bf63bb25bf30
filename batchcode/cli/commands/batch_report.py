"""Declares and runs `batchcode batch report`, which writes a batch as one HTML page."""

from argparse import Namespace

from batchcode import files
from batchcode.api.batches import StoredBatch
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.failure import Failure
from batchcode.store.lifecycle import opened_home


def _declare(parser: Parser) -> None:
    parser.batch()
    parser.flag("--out", "The page to write (default: report.html).", default="report.html", metavar="FILE")


def _report(arguments: Namespace) -> None:
    if not arguments.out.lower().endswith((".html", ".htm")):
        cause = "A report is a web page, so --out must end in .html or .htm."
        raise Failure("INVALID_ARGUMENT", cause, "For a table, use `batchcode batch show BATCH --out=FILE`.")
    with opened_home() as home:
        batch = StoredBatch.find(home, arguments.ref)
        label, page = batch.folder.name() or batch.folder.id, batch.report()
    files.publish(arguments.out, page)
    terminal.out(f"{label}/report: {arguments.out}")


_SUMMARY = "Write a batch's totals, timeline and answers as one HTML page."
REPORT = Command(_SUMMARY, "batchcode batch report last --out=report.html", _declare, _report)
