"""Declares and reads the flags of every command that runs tasks or prints their results."""

from argparse import ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, NamedTuple

from batchcode.cli.parser import Parser
from batchcode.cli.setting_flags import add_settings, change_of
from batchcode.documents.text import Encoding
from batchcode.failure import Failure
from batchcode.settings.profiles import Change

if TYPE_CHECKING:
    from batchcode.tasks.options import Options
    from batchcode.tasks.view import View

_OPTIONS = ("budget_tokens", "budget_cost", "fail_fast", "redo_changed", "fresh", "limit", "out")


class OutputFormat(NamedTuple):
    """Says how results are printed."""

    json: bool = False
    jsonl: bool = False
    usage: bool = False

    @property
    def is_json(self) -> bool:
        return self.json or self.jsonl


def number(text: str) -> float:
    """Parses a flag's number, and leaves its range to whoever takes it."""
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ArgumentTypeError("give a number") from None


def add_budget_flags(parser: Parser, most: str) -> None:
    parser.flag("--budget-tokens", f"The most that {most}.", type=number, metavar="N")
    parser.flag("--budget-cost", "The same in money; the profile needs prices.", type=number, metavar="X")


def add_attach_encoding(parser: Parser) -> None:
    parser.flag("--attach-encoding", "The attachments' legacy encoding, such as cp1252.", metavar="NAME")


def attach_encoding_of(arguments: Namespace) -> Encoding:
    return Encoding(arguments.attach_encoding, "--attach-encoding=cp1252")


def add_output_flags(parser: Parser) -> None:
    parser.switch("--json", "Print one JSON document.")
    parser.switch("--jsonl", "Print each task's JSON object on a line, as it finishes.")
    parser.switch("--usage", "Add tokens and cost to the plain output.")
    table = "Write a table (.csv, .tsv, .xlsx, .jsonl, .json) and print only a summary."
    parser.flag("--out", table, metavar="FILE")
    add_table_flags(parser)


def add_fields(parser: Parser) -> None:
    about = "The table's columns, which may include model, tokens and cost. +A,B adds to the usual ones."
    parser.flag("--fields", about, action="append", metavar="A,B")


def add_gold(parser: Parser) -> None:
    about = "Score against the known answers in this column; repeatable as FIELD=COLUMN."
    parser.flag("--gold", about, action="append", metavar="COLUMN")


def add_where(parser: Parser) -> None:
    about = "Only the rows where this holds, such as 'label=other'; also != < > <= >= ~ !~. Repeatable."
    parser.flag("--where", about, action="append", default=[], metavar="CONDITION")


def view_of(arguments: Namespace) -> "View":
    from batchcode.tasks.view import View

    return View(
        **{key: value for key in View._fields if (value := getattr(arguments, key, None)) is not None}
    )


def add_table_flags(parser: Parser) -> None:
    add_fields(parser)
    parser.flag(
        "--explode", "Give the table a row for each item of this list in the answer.", metavar="FIELD"
    )


def add_deliver(parser: Parser) -> None:
    about = "Send the result to CHANNEL:CHAT, a webhook's URL, or env:VARIABLE that holds one; repeatable."
    parser.flag("--deliver", about, action="append", metavar="TARGET")


def add_batch_flags(parser: Parser) -> None:
    add_deliver(parser)
    parser.switch("--detach", "Print the batch's ID and go on in the background.")
    add_budget_flags(parser, "the batch may use, over all resumes")
    parser.switch("--fail-fast", "Start no further task after the first failure.")


def add_run_flags(parser: Parser, named: bool = True) -> None:
    add_output_flags(parser)
    if named:
        parser.flag("--batch", "Name the batch. Repeating the command then resumes it.", metavar="NAME")
    parser.switch("--redo-changed", "Accept that a named batch's tasks have changed, and run the new ones.")
    add_batch_flags(parser)
    on_a_repository = ("project", "worktree", "worktree_share", "check")
    add_settings(
        parser, ("parallel", "modelconf", "workdir", "tools", *on_a_repository, "answer", "granularity")
    )


def format_of(arguments: Namespace) -> OutputFormat:
    if arguments.json and arguments.jsonl:
        raise Failure("INPUT_CONFLICT", "--json cannot go with --jsonl.", "Choose one.")
    return OutputFormat(arguments.json, arguments.jsonl, arguments.usage)


def session_change(arguments: Namespace) -> Change:
    values, unset = change_of(arguments)
    return Change({name: value for name, value in values.items() if name != "parallel"}, unset)


def options_of(arguments: Namespace) -> "Options":
    """Returns the options among a command's flags, which need not have them all."""
    from batchcode.tasks.options import Options

    given = {key: getattr(arguments, key) for key in _OPTIONS if key in arguments}
    parallel = change_of(arguments).values.get("parallel")
    return Options(**given, view=view_of(arguments)).replace(
        name=getattr(arguments, "batch", None), parallel=parallel
    )
