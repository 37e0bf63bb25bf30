"""The flags of every command that runs tasks or prints their results."""

from __future__ import annotations

from argparse import ArgumentTypeError, Namespace
from collections.abc import Sequence
from typing import NamedTuple

from batchcode.cli.parser import Parser
from batchcode.cli.setting_flags import add_settings, change_of
from batchcode.failure import Diagnostic, Failure
from batchcode.settings.profiles import Change


class View(NamedTuple):
    """How results are shown."""

    json: bool = False
    jsonl: bool = False
    usage: bool = False
    out: str | None = None  # the table's absolute path; then the streams hold only a summary
    warnings: tuple[Diagnostic, ...] = ()  # about the input, to go with the batch's own


def count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < len(text) < 16 and int(text)):
        raise ArgumentTypeError("give a whole number from 1")
    return int(text)


def amount(text: str) -> float:
    try:
        if 0 <= float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError("give a number that is not negative")


def add_view_flags(parser: Parser) -> None:
    parser.switch("--json", "Print one JSON document.")
    parser.switch("--jsonl", "Print each task's JSON object on a line, as it finishes.")
    parser.switch("--usage", "Add tokens and cost to the plain output.")
    parser.flag(
        "--out", "Write a table (.csv, .tsv, .jsonl, .json) and print only a summary.", metavar="FILE"
    )


def add_run_flags(parser: Parser, named: bool = True) -> None:
    add_view_flags(parser)
    if named:
        parser.flag("--batch", "Name the batch. Repeating the command then resumes it.", metavar="NAME")
    parser.switch("--redo-changed", "Accept that a named batch's tasks have changed, and run the new ones.")
    parser.switch("--detach", "Print the batch's ID and go on in the background.")
    parser.flag(
        "--budget-tokens", "The most that the batch may use, over all resumes.", type=count, metavar="N"
    )
    parser.flag("--budget-cost", "The same in money; the profile needs prices.", type=amount, metavar="X")
    parser.switch("--fail-fast", "Start no further task after the first failure.")
    add_settings(parser, ("parallel", "modelconf", "workdir", "tools", "answer", "granularity"))


def view_of(arguments: Namespace, inputs: Sequence[str] = ()) -> View:
    if arguments.json and arguments.jsonl:
        raise Failure("INPUT_CONFLICT", "--json cannot go with --jsonl.", "Choose one.")
    view = View(arguments.json, arguments.jsonl, arguments.usage)
    if arguments.out is None:
        return view
    from batchcode.bulk.target import checked_target

    return view._replace(out=checked_target(arguments.out, inputs))


def session_change(arguments: Namespace) -> Change:
    values, unset = change_of(arguments)
    return Change({name: value for name, value in values.items() if name != "parallel"}, unset)


def parallel_of(arguments: Namespace) -> int | None:
    parallel = change_of(arguments).values.get("parallel")
    return parallel if isinstance(parallel, int) else None
