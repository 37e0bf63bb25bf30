"""`batchcode task`."""

from __future__ import annotations

from argparse import SUPPRESS, Namespace

from batchcode.cli.launch import launch
from batchcode.cli.parser import Command, Group, Parser
from batchcode.cli.run_flags import add_run_flags, session_change
from batchcode.cli.task_input import add_input_flags, read_input
from batchcode.runner.intake import Intake

_EXAMPLE = """batchcode task --name=pilot --workdir=. --content='Summarise README.md'
batchcode task pilot --content='What is missing from it?'
batchcode task --json --tasks-stdin <<'JSON'
[{"name":"pros","fork_from":"pilot","content":"Argue for it"},
 {"name":"cons","fork_from":"pilot","content":"Argue against it"}]
JSON"""


def _declare(parser: Parser) -> None:
    add_input_flags(parser)
    add_run_flags(parser)


def _task(arguments: Namespace) -> int:
    return launch(read_input(arguments, Intake(session_change(arguments))).tasks, arguments)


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
