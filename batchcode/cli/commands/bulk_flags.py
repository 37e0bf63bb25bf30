"""Declares and reads the flags that `task` and `map` share."""

from argparse import Namespace
from typing import TYPE_CHECKING

from batchcode.api.attachments import AttachmentReader
from batchcode.api.defaults import for_a_reduce
from batchcode.api.start import dry_run
from batchcode.cli.launch import launch
from batchcode.cli.parser import Parser
from batchcode.cli.run_flags import add_attach_encoding, format_of, options_of
from batchcode.documents.text import Encoding
from batchcode.failure import Failure
from batchcode.home import locate
from batchcode.settings.profiles import Change
from batchcode.tasks.options import Options
from batchcode.tasks.parse import TaskParser
from batchcode.tasks.stage import Stage

if TYPE_CHECKING:
    from batchcode.bulk.shard import Shard

STDIN = "-"


def add_bulk_flags(parser: Parser, noun: str) -> None:
    """`noun` is what the command makes of a row or a match."""
    parser.flag("--encoding", "The rows' legacy encoding, such as cp1252.", metavar="NAME")
    parser.flag("--sheet", "Which sheet of an .xlsx workbook has the rows.", metavar="NAME")
    each = f"A {noun} for each matching file or folder, with {{path}}, {{name}} and {{stem}}; repeatable."
    parser.flag("--each", each, action="append", metavar="GLOB")
    parser.flag("--shard", f"Run only the Kth of N stable shares of the {noun}s.", metavar="K/N")
    attach = "Put a file ahead of the content: text, a picture, PDF, .docx or .xlsx; repeatable."
    parser.flag("--attach", attach, action="append", default=[], metavar="FILE")
    add_attach_encoding(parser)
    parser.flag("--answer-schema", "A JSON Schema that each answer must fit.", metavar="FILE|JSON")
    parser.flag("--reduce", "Add a last task, with this prompt, over all the answers.", metavar="TEXT")
    parser.switch("--dry-run", "Check everything, show the first prompts and an estimate; write nothing.")
    limit = f"Run only the first N {noun}s, and project the cost of all."
    parser.flag("--limit", limit, type=int, metavar="N")


def encoding_of(arguments: Namespace) -> Encoding:
    return Encoding(arguments.encoding, "--encoding=cp1252").checked()


def refuse_idle_sheet(arguments: Namespace, has_table: object) -> None:
    if arguments.sheet is not None and not has_table:
        cause = "--sheet chooses the rows of a workbook, and the call has none."
        raise Failure(
            "INPUT_CONFLICT", cause, "Leave it out; an attached workbook is sent with all visible sheets."
        )


def shard_of(arguments: Namespace) -> "Shard | None":
    if arguments.shard is None:
        return None
    from batchcode.bulk.shard import Shard

    return Shard.parse(arguments.shard)


def options_with_reduce(arguments: Namespace, change: Change) -> Options:
    if arguments.reduce is None:
        return options_of(arguments)
    if not arguments.reduce.strip():
        raise Failure("MISSING_CONTENT", "--reduce has no prompt.", "Give one: --reduce='Sum these up'.")
    reduce = TaskParser(for_a_reduce(change), AttachmentReader().read).task({"content": arguments.reduce})
    return options_of(arguments).replace(reduce=reduce)


def run_or_rehearse(stage: Stage, options: Options, arguments: Namespace) -> int:
    if not arguments.dry_run:
        return launch([stage], options, arguments)
    from batchcode.cli.render.dry_run import print_forecast

    return print_forecast(dry_run(locate(), stage, options), options.reduce is not None, format_of(arguments))
