"""`batchcode script`."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.launch import conduct, options_of
from batchcode.cli.parser import Command, Parser
from batchcode.cli.run_flags import View, add_run_flags, session_change, view_of
from batchcode.failure import Failure
from batchcode.home import locate
from batchcode.runner.batch import Batch, Options
from batchcode.runner.result import Outcome
from batchcode.scripting.script import STUBS, DryRun, ScriptRun, dry_run, script_at
from batchcode.settings.profiles import Change

if TYPE_CHECKING:
    from batchcode.scripting.script_api import Script

_EXAMPLE = """batchcode script review.py --dry-run -- packages/core packages/cli
batchcode script review.lua --batch=review --parallel=4"""
_SUMMARY = """Run a batch script in Python, Lua, JavaScript or TypeScript. Scripts are trusted code.
Words after -- are the script's. --workdir is where it and its relative paths start."""


def _declare(parser: Parser) -> None:
    parser.add_argument("path", nargs="?", metavar="FILE", help="A .py, .lua, .js, .mjs, .ts or .mts file.")
    parser.switch("--dry-run", "Run the script and print its plan; run no task and write nothing.")
    parser.switch("--stubs", "Print the paths of the type stubs for TypeScript and Lua editors.")
    parser.passes_on = True
    add_run_flags(parser)


def _plan_lines(plan: DryRun) -> Iterator[str]:
    yield f"Batch dry-run: {len(plan.requests)} request(s)"
    for number, request in enumerate(plan.requests, 1):
        fields = {
            key: getattr(request, key)
            for key in ("name", "mode", "model", "thinking", "context_limit", "workdir")
        }
        fields["system_prompt"] = None if request.system_prompt is None else "yes"
        yield f"{number}. " + " ".join(f"{key}={value}" for key, value in fields.items() if value is not None)
        if request.prompts:
            yield f"   prompts: {len(request.prompts)} exclusive round(s)"
            yield from (f"     {step}. {text}" for step, text in enumerate(request.prompts, 1))
        else:
            yield f"   prompt: {request.prompt if request.inputs else '(none)'}"
    if plan.stopped:
        yield "The dry-run stops at the script's first run(): what follows depends on the answers."


def run_script(script: Script, change: Change, options: Options, view: View, detach: bool) -> int:
    def work(batch: Batch, admitted: Callable[[], None]) -> Outcome:
        def leave_if_detached() -> None:
            try:
                admitted()
            except SystemExit:
                os._exit(0)  # the script goes on in the other process, so its clean-ups must not run here

        return ScriptRun(batch, script, change, leave_if_detached).outcome()

    return conduct(work, options, view, detach)


def _script(arguments: Namespace) -> int:
    if arguments.stubs:
        terminal.out(*STUBS)
        return 0
    if arguments.path is None:
        raise Failure(
            "INVALID_ARGUMENT", "No script is named.", "Give its FILE; see `batchcode help scripts`."
        )
    values, unset = session_change(arguments)
    script = script_at(arguments.path, arguments.passed_on, str(values.get("workdir") or os.getcwd()))
    change = Change({name: value for name, value in values.items() if name != "workdir"}, unset)
    view = view_of(arguments)
    options = options_of(arguments)._replace(notes={"out": view.out})
    if not arguments.dry_run:
        return run_script(script, change, options, view, arguments.detach)
    with Batch(locate(), options) as batch:
        plan = dry_run(batch, script, change)
    requests = [
        {key: value for key, value in each._asdict().items() if value is not None} for each in plan.requests
    ]
    document = {"dry_run": True, "requests": requests, "stopped_at_run": plan.stopped, "exit": 0}
    terminal.out(*([codec.compact(document)] if view.json or view.jsonl else _plan_lines(plan)))
    terminal.report(plan.warnings)
    return 0


COMMANDS = {"script": Command(_SUMMARY, _EXAMPLE, _declare, _script)}
