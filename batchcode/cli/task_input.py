"""The forms in which `task` takes its tasks."""

from __future__ import annotations

from argparse import Namespace
from typing import NamedTuple

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Parser
from batchcode.failure import Diagnostic, Failure
from batchcode.runner.intake import MAX_INPUT_BYTES, MAX_TASK_BYTES, Intake, text_of, too_large
from batchcode.runner.task import Task


class Input(NamedTuple):
    tasks: list[Task]
    columns: tuple[str, ...] = ()  # of the tasks' rows, as the caller wrote them
    delimiter: str = ","
    total: int | None = None  # with --shard: the tasks of all shards together
    paths: tuple[str, ...] = ()  # every file that was read or matched; --out may replace none of them
    warnings: tuple[Diagnostic, ...] = ()


def add_input_flags(parser: Parser) -> None:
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


def read_input(arguments: Namespace, intake: Intake) -> Input:
    intake.attach = tuple(arguments.attach)
    return Input(_tasks(arguments, intake), paths=tuple(arguments.attach))
