"""Declares and runs `batchcode script`."""

import os
from argparse import Namespace

from batchcode.api.start import StagedBatch
from batchcode.cli import terminal
from batchcode.cli.delivery import Recipients
from batchcode.cli.launch import Console
from batchcode.cli.parser import Command, Parser
from batchcode.cli.render.dry_run import print_script_plan
from batchcode.cli.render.results import print_outcome
from batchcode.cli.run_flags import add_run_flags, format_of, options_of, session_change
from batchcode.failure import Failure
from batchcode.home import locate
from batchcode.scripting.script import STUBS, ScriptRun, dry_run, script_at
from batchcode.settings.profiles import Change
from batchcode.store.lifecycle import opened_home
from batchcode.tasks.options import Options
from batchcode.tasks.stage import ScriptCall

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


def run_script(call: ScriptCall, options: Options, arguments: Namespace) -> int:
    script, output = script_at(*call[:3]), format_of(arguments)
    console, recipients = Console(output, arguments.detach), Recipients(arguments)
    with console, opened_home() as home, StagedBatch(home, options) as batch:
        outcome = ScriptRun(batch, script, call.change, console.follow).outcome()
    return print_outcome(recipients.told(outcome), output, streamed=True)


def _check(arguments: Namespace) -> None:
    if arguments.path is None:
        hint = "Give its FILE; see `batchcode help scripts`."
        raise Failure("INVALID_ARGUMENT", "No script is named.", hint)
    format_of(arguments)


def _script(arguments: Namespace) -> int:
    if arguments.stubs:
        terminal.out(*STUBS)
        return 0
    _check(arguments)
    (values, unset), options = session_change(arguments), options_of(arguments)
    change = Change({name: value for name, value in values.items() if name != "workdir"}, unset)
    call = ScriptCall(arguments.path, arguments.passed_on, str(values.get("workdir") or os.getcwd()), change)
    if not arguments.dry_run:
        return run_script(call, options, arguments)
    script, output = script_at(*call[:3]), format_of(arguments)
    with StagedBatch(locate(), options) as batch:
        print_script_plan(dry_run(batch, script, change), output)
    return 0


COMMANDS = {"script": Command(_SUMMARY, _EXAMPLE, _declare, _script, _check)}
