"""`batchcode task`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Group, Parser
from batchcode.cli.results import print_outcome
from batchcode.cli.setting_flags import add_settings, change_of
from batchcode.failure import Failure
from batchcode.runner.batch import Batch, Options
from batchcode.runner.intake import MAX_INPUT_BYTES, MAX_TASK_BYTES, Intake, text_of, too_large
from batchcode.runner.task import Task
from batchcode.settings.profiles import Change
from batchcode.store.lifecycle import opened_home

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
    parser.switch("--json", "Print one JSON document.")
    add_settings(parser, ("parallel", "modelconf", "workdir", "answer", "granularity"))


def _tasks(arguments: Namespace, intake: Intake) -> list[Task]:
    single = arguments.content is not None, arguments.content_stdin
    many = bool(arguments.task), arguments.tasks_stdin
    if sum((*single, *many)) > 1 or (
        any(many) and (arguments.session is not None or arguments.name is not None)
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
    return [intake.task({"content": content, "session": arguments.session, "name": arguments.name})]


def run_tasks(tasks: Sequence[Task], options: Options, as_json: bool) -> int:
    with opened_home() as home, Batch(home, options) as batch:
        batch.admit(tasks)
        outcome = batch.run()
    return print_outcome(outcome, as_json)


def _task(arguments: Namespace) -> int:
    values, unset = change_of(arguments)
    overrides = {name: value for name, value in values.items() if name != "parallel"}
    parallel = values.get("parallel")
    tasks = _tasks(arguments, Intake(Change(overrides, unset), arguments.attach))
    return run_tasks(tasks, Options(parallel if isinstance(parallel, int) else None), arguments.json)


_SUMMARY = "Run agents in parallel, each in its own session, and print their answers."
COMMANDS = {"task": Group(_SUMMARY, _EXAMPLE, {}, Command(_SUMMARY, _EXAMPLE, _declare, _task))}
