"""`batchcode task`."""

from __future__ import annotations

import os
from argparse import SUPPRESS, Namespace

from batchcode import codec
from batchcode.cli.launch import launch, options_of
from batchcode.cli.parser import Command, Group, Parser
from batchcode.cli.run_flags import add_run_flags, count, session_change, view_of
from batchcode.cli.task_input import add_input_flags, read_input
from batchcode.failure import Failure
from batchcode.runner.intake import MAX_TASK_BYTES, Intake, checked_schema, too_large

_EXAMPLE = """batchcode task --name=pilot --workdir=. --content='Summarise README.md'
batchcode task pilot --content='What is missing from it?'
batchcode task --rows=tickets.csv --content='Classify: {text}' --out=labelled.csv --batch=tickets
batchcode task --json --tasks-stdin <<'JSON'
[{"name":"pros","fork_from":"pilot","content":"Argue for it"},
 {"name":"cons","fork_from":"pilot","content":"Argue against it"}]
JSON"""


def _declare(parser: Parser) -> None:
    add_input_flags(parser)
    parser.flag("--answer-schema", "A JSON Schema that each answer must fit.", metavar="FILE|JSON")
    parser.flag("--reduce", "Add a last task, with this prompt, over all the answers.", metavar="TEXT")
    parser.switch("--dry-run", "Check everything, show the first prompts and an estimate; write nothing.")
    parser.flag(
        "--limit", "Run only the first N tasks, and project the cost of all.", type=count, metavar="N"
    )
    add_run_flags(parser)


def _schema(given: str) -> str:
    if given.lstrip().startswith(("{", "[")) or given in ("true", "false"):
        return checked_schema(codec.parse_input(given, "--answer-schema"))
    from batchcode.bulk.decoding import decode

    with open(os.path.expanduser(given), "rb") as file:
        data = file.read(MAX_TASK_BYTES + 1)
    if len(data) > MAX_TASK_BYTES:
        raise too_large(given, "16 MiB")
    return checked_schema(codec.parse_input(decode(data, given), given))


def _task(arguments: Namespace) -> int:
    intake, options = Intake(session_change(arguments)), options_of(arguments)
    if arguments.reduce is not None and not arguments.reduce.strip():
        raise Failure("MISSING_CONTENT", "--reduce has no prompt.", "Give one: --reduce='Sum these up'.")
    reduce = None if arguments.reduce is None else intake.task({"content": arguments.reduce})
    if arguments.answer_schema is not None:
        intake.answer_schema = _schema(arguments.answer_schema)
    given, notes, inputs = read_input(arguments, intake), {}, []
    if arguments.out or given.columns or given.paths or given.total is not None or arguments.answer_schema:
        from batchcode.bulk.target import Layout, could_be_replaced

        inputs = could_be_replaced((*given.paths, *filter(None, [arguments.answer_schema])))
        notes["layout"] = Layout(given.columns, given.delimiter, given.total, inputs)
    view = view_of(arguments, inputs)._replace(warnings=given.warnings)
    options = options._replace(limit=arguments.limit, reduce=reduce, notes={**notes, "out": view.out})
    if arguments.dry_run:
        from batchcode.cli.dry_run import print_dry_run

        return print_dry_run(given.tasks, options, view)
    return launch(given.tasks, arguments, options, view)


def _declare_rerun(parser: Parser) -> None:
    parser.session()
    parser.flag("--evt_id", "An evt of the user message to run again.", type=int, metavar="N")
    parser.flag("--msg_id", "The user message to run again.", type=int, metavar="N")
    parser.flag("--name", "Rename the session.")
    parser.flag("--content", SUPPRESS)  # to be refused with the reason
    add_run_flags(parser)


def _rerun(arguments: Namespace) -> int:
    selector = {
        key: number for key in ("evt_id", "msg_id") if (number := getattr(arguments, key)) is not None
    }
    record = {key: getattr(arguments, key) for key in ("session", "name", "content")}
    return launch([Intake(session_change(arguments)).task({**record, "rerun": selector})], arguments)


_RERUN = Command(
    "Run an earlier user message again. All that follows it is discarded; fork first to keep it.",
    "batchcode task rerun pilot --msg_id=1",
    _declare_rerun,
    _rerun,
)
_SUMMARY = """Run agents in parallel, each in its own session, and print their answers.
`batchcode task rerun` runs an earlier input again."""
COMMANDS = {
    "task": Group(_SUMMARY, _EXAMPLE, {"rerun": _RERUN}, Command(_SUMMARY, _EXAMPLE, _declare, _task))
}
