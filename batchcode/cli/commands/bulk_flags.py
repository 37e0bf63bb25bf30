"""Declares and reads the flags that `task` and `map` share."""

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from batchcode.api.attachments import AttachmentReader
from batchcode.api.defaults import for_a_reduce
from batchcode.api.start import dry_run
from batchcode.cli.delivery import Recipients
from batchcode.cli.launch import launch
from batchcode.cli.parser import Parser
from batchcode.cli.run_flags import add_attach_encoding, format_of, options_of, session_change
from batchcode.documents.text import Encoding
from batchcode.failure import Failure
from batchcode.home import locate
from batchcode.settings.profiles import Change
from batchcode.tasks.options import Options
from batchcode.tasks.parse import TaskParser
from batchcode.tasks.stage import Stage

if TYPE_CHECKING:
    from batchcode.bulk.shard import Shard

STDIN, SLURM = "-", "slurm"


def add_bulk_flags(parser: Parser, noun: str) -> None:
    """`noun` is what the command makes of a row or a match."""
    parser.flag("--encoding", "The rows' legacy encoding, such as cp1252.", metavar="NAME")
    parser.flag("--sheet", "Which sheet of an .xlsx workbook has the rows.", metavar="NAME")
    each = f"A {noun} for each matching file or folder, with {{path}}, {{name}} and {{stem}}; repeatable."
    parser.flag("--each", each, action="append", metavar="GLOB")
    shard = f"Run only the Kth of N stable shares of the {noun}s, or a Slurm job's. {{shard}} in --out is K."
    parser.flag("--shard", shard, metavar="K/N|slurm")
    parser.switch("--divide-limits", "The budgets and the limits on rate are those of all shards together.")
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
        if arguments.divide_limits:
            raise Failure(
                "INPUT_CONFLICT", "--divide-limits divides among shards.", "Add --shard, or leave it out."
            )
        return None
    from batchcode.bulk.shard import Shard
    from batchcode.bulk.slurm import shard_of_job

    return shard_of_job(os.environ) if arguments.shard == SLURM else Shard.parse(arguments.shard)


def change_with_shard(arguments: Namespace) -> Change:
    change, shard = session_change(arguments), shard_of(arguments)
    return change.then(Change({"rate_shares": shard.of})) if shard and arguments.divide_limits else change


def _options_with_shard(arguments: Namespace) -> Options:
    options = options_of(arguments)
    if not (shard := shard_of(arguments)):
        return options
    if arguments.shard == SLURM:
        from batchcode.bulk.slurm import kept_apart

        options = kept_apart(options, os.environ)
    return shard.named(shard.with_its_budgets(options) if arguments.divide_limits else options)


def options_with_reduce(arguments: Namespace, change: Change) -> Options:
    if arguments.reduce is None:
        return _options_with_shard(arguments)
    if not arguments.reduce.strip():
        raise Failure("MISSING_CONTENT", "--reduce has no prompt.", "Give one: --reduce='Sum these up'.")
    reduce = TaskParser(for_a_reduce(change), AttachmentReader().read).task({"content": arguments.reduce})
    return _options_with_shard(arguments).replace(reduce=reduce)


def run_or_rehearse(stage: Stage, options: Options, arguments: Namespace) -> int:
    if not arguments.dry_run:
        return launch([stage], options, arguments)
    from batchcode.cli.render.dry_run import print_forecast

    Recipients(arguments)  # which checks them
    return print_forecast(dry_run(locate(), stage, options), options.reduce is not None, format_of(arguments))
