"""`batchcode task`."""

from __future__ import annotations

from argparse import SUPPRESS, Namespace

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.launch import launch
from batchcode.cli.parser import Command, Group, Parser
from batchcode.cli.run_flags import add_run_flags, session_change
from batchcode.failure import Failure
from batchcode.runner.intake import MAX_INPUT_BYTES, MAX_TASK_BYTES, Intake, text_of, too_large
from batchcode.runner.task import Task

_EXAMPLE = """batchcode task --name=pilot --workdir=. --content='Summarise README.md'
batchcode task pilot --content='What is missing from it?'
batchcode task --json --tasks-stdin <<'JSON'
[{"name":"pros","fork_from":"pilot","content":"Argue for it"},
 {"name":"cons","fork_from":"pilot","content":"Argue against it"}]
JSON"""


def _declare(parser: Parser) -> None:
    parser.add_argument("session", nargs="?", metavar="SESSION", help="An existing session to continue.")
    parser.flag("--content", "The task's text.", metavar="TEXT")
    parser.switch("--content-stdin", "Read the task's text from standard input.")
    parser.flag("--name", "Name the new session, or rename SESSION.")
    parser.flag("--task", "One task as a JSON object; repeatable.", action="append", metavar="JSON")
    parser.switch("--tasks-stdin", "Read a JSON array of tasks from standard input.")
    parser.flag(
        "--attach",
        "Put a file's text ahead of the content; repeatable.",
        action="append",
        default=[],
        metavar="FILE",
    )
    parser.switch("--resume", "Go on with SESSION's interrupted or failed run.")
    add_run_flags(parser)


def _tasks(arguments: Namespace, intake: Intake) -> list[Task]:
    single = arguments.content is not None, arguments.content_stdin
    many = bool(arguments.task), arguments.tasks_stdin
    if sum((*single, *many)) > 1 or (
        any(many) and (arguments.session is not None or arguments.name is not None or arguments.resume)
    ):
        hint = "Use one of --content, --content-stdin, --task and --tasks-stdin. In JSON, each task has its own name."
        raise Failure("INPUT_CONFLICT", "The call mixes forms of input.", hint)
    if arguments.task:
        return intake.tasks(
            [codec.parse_input(text, f"--task {at}") for at, text in enumerate(arguments.task, 1)]
        )
    if arguments.tasks_stdin:
        example = """echo '[{"content":"Hello"}]' | batchcode task --tasks-stdin"""
        data = terminal.read_stdin("--tasks-stdin", example, MAX_INPUT_BYTES)
        if len(data) > MAX_INPUT_BYTES:
            raise too_large("Standard input", "1 GiB")
        return intake.tasks(codec.parse_input(data, "Standard input"))
    content = arguments.content
    if arguments.content_stdin:
        data = terminal.read_stdin(
            "--content-stdin", "echo Hello | batchcode task --content-stdin", MAX_TASK_BYTES
        )
        if len(data) > MAX_TASK_BYTES:
            raise too_large("Standard input", "16 MiB")
        content = text_of(data, "Standard input")
    return [
        intake.task(
            {
                "content": content,
                "session": arguments.session,
                "name": arguments.name,
                "resume": arguments.resume,
            }
        )
    ]


def _task(arguments: Namespace) -> int:
    return launch(_tasks(arguments, Intake(session_change(arguments), arguments.attach)), arguments)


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
