"""What every command that runs tasks shares: its flags, the run and the printing."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence

from batchcode.cli.parser import Parser
from batchcode.cli.results import print_outcome
from batchcode.cli.setting_flags import add_settings, change_of
from batchcode.runner.batch import Batch, Options
from batchcode.runner.task import Task
from batchcode.settings.profiles import Change
from batchcode.store.lifecycle import opened_home


def add_run_flags(parser: Parser) -> None:
    parser.switch("--json", "Print one JSON document.")
    add_settings(parser, ("parallel", "modelconf", "workdir", "answer", "granularity"))


def session_change(arguments: Namespace) -> Change:
    values, unset = change_of(arguments)
    return Change({name: value for name, value in values.items() if name != "parallel"}, unset)


def launch(tasks: Sequence[Task], arguments: Namespace) -> int:
    parallel = change_of(arguments).values.get("parallel")
    with (
        opened_home() as home,
        Batch(home, Options(parallel if isinstance(parallel, int) else None)) as batch,
    ):
        batch.admit(tasks)
        outcome = batch.run()
    return print_outcome(outcome, arguments.json)
