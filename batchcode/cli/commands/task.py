"""Declares and runs `batchcode task`."""

from argparse import SUPPRESS, Namespace

from batchcode.api.attachments import AttachmentReader
from batchcode.cli.commands.answer_flags import schema_in
from batchcode.cli.commands.bulk_flags import (
    add_bulk_flags,
    change_with_shard,
    options_with_reduce,
    run_or_rehearse,
)
from batchcode.cli.commands.task_input import add_input_flags, check_input_flags, read_stage
from batchcode.cli.launch import launch
from batchcode.cli.parser import Command, Group, Parser
from batchcode.cli.run_flags import add_run_flags, attach_encoding_of, format_of, options_of, session_change
from batchcode.failure import Failure
from batchcode.tasks.parse import TaskParser, checked_schema
from batchcode.tasks.stage import Stage

_EXAMPLE = """batchcode task --name=pilot --workdir=. --content='Summarise README.md'
batchcode task pilot --content='What is missing from it?'
batchcode task --rows=tickets.csv --content='Classify: {text}' --out=labelled.csv --batch=tickets
batchcode task --json --tasks-stdin <<'JSON'
[{"name":"pros","fork_from":"pilot","content":"Argue for it"},
 {"name":"cons","fork_from":"pilot","content":"Argue against it"}]
JSON"""


def _declare(parser: Parser) -> None:
    add_input_flags(parser)
    add_bulk_flags(parser, "task")
    parser.switch("--skip-unreadable", "Skip a task whose attachment cannot be read, and run the others.")
    parser.flag("--chunk", SUPPRESS)  # to be refused with the reason, like the next
    parser.switch("--defer", SUPPRESS)
    add_run_flags(parser)


def _refuse_map_flags(arguments: Namespace) -> None:
    if arguments.chunk is not None:
        hint = "Use `batchcode map --each=FILE --attach='{path}' PROMPT --chunk=TOKENS`, also for one file."
        raise Failure("INVALID_ARGUMENT", "A task's session needs its attachment whole.", hint)
    if arguments.defer:
        hint = "Use `batchcode map --defer`, or --service-tier=flex."
        raise Failure("INVALID_ARGUMENT", "An agent's steps would each wait for the batch API.", hint)


def _check(arguments: Namespace) -> None:
    _refuse_map_flags(arguments)
    options_with_reduce(arguments, change_with_shard(arguments))
    format_of(arguments)
    check_input_flags(arguments)


def _task(arguments: Namespace) -> int:
    _refuse_map_flags(arguments)
    change, reader = change_with_shard(arguments), AttachmentReader(attach_encoding_of(arguments))
    read = reader.read_or_report if arguments.skip_unreadable else reader.read
    options = options_with_reduce(arguments, change)
    format_of(arguments)
    schema = None if arguments.answer_schema is None else checked_schema(schema_in(arguments.answer_schema))
    return run_or_rehearse(
        read_stage(arguments, TaskParser(change, read, schema), options), options, arguments
    )


def _declare_rerun(parser: Parser) -> None:
    parser.session()
    parser.flag("--evt_id", "An evt of the user message to run again.", type=int, metavar="N")
    parser.flag("--msg_id", "The user message to run again.", type=int, metavar="N")
    parser.flag("--name", "Rename the session.")
    parser.flag("--content", SUPPRESS)  # to be refused with the reason
    add_run_flags(parser)


def _rerun(arguments: Namespace) -> int:
    selector = {key: vars(arguments)[key] for key in ("evt_id", "msg_id") if vars(arguments)[key] is not None}
    record = {key: getattr(arguments, key) for key in ("session", "name", "content")}
    task = TaskParser(session_change(arguments), AttachmentReader().read).task({**record, "rerun": selector})
    return launch([Stage([task])], options_of(arguments), arguments)


_RERUN_SUMMARY = "Run an earlier user message again. All that follows it is discarded; fork first to keep it."
_RERUN = Command(_RERUN_SUMMARY, "batchcode task rerun pilot --msg_id=1", _declare_rerun, _rerun)
_SUMMARY = """Run agents in parallel, each in its own session, and print their answers.
`batchcode task rerun` runs an earlier input again."""
_TASK = Command(_SUMMARY, _EXAMPLE, _declare, _task, _check)
COMMANDS = {"task": Group(_SUMMARY, _EXAMPLE, {"rerun": _RERUN}, _TASK)}
