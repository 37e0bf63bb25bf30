"""Declares and runs `batchcode evolve`."""

from argparse import Namespace
from collections.abc import Iterable
from functools import partial

from batchcode import codec
from batchcode.bulk.target import checked_page
from batchcode.cli import terminal
from batchcode.cli.commands.answer_flags import add_answer_flags, answer_form
from batchcode.cli.commands.row_input import file_table
from batchcode.cli.launch import Console
from batchcode.cli.parser import Command, Group, Parser
from batchcode.cli.render.evolution import checked_lines, round_line, status_lines
from batchcode.cli.run_flags import (
    OutputFormat,
    add_attach_encoding,
    add_budget_flags,
    add_gold,
    options_of,
    session_change,
)
from batchcode.cli.setting_flags import add_settings
from batchcode.evals.evolution import activation, commands, summary
from batchcode.evals.evolution.state import Evolution, Round, Setup
from batchcode.failure import warning
from batchcode.home import locate
from batchcode.store.evolutions import EvolutionFolder
from batchcode.store.lifecycle import opened_home

_SETUP = "tickets.csv --content-file=prompt.txt --labels=bug,request,other --gold=category --reflect=big"
_SIZES = {
    "--validation": "Examples that rank the candidates (default: a third, up to 100).",
    "--test": "Sealed examples (default: a third, up to 300).",
}


def _declare_run(parser: Parser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="Rows as for `map`; - is stdin.")
    parser.flag("--content-file", "The file with the prompt to improve.", required=True, metavar="FILE")
    add_gold(parser)
    parser.flag(
        "--suite", "Instead of rows: an eval suite, with the file as its system prompt.", metavar="FILE"
    )
    parser.flag("--reflect", "The profile that rewrites the prompt.", required=True, metavar="PROFILE")
    add_budget_flags(parser, "the evolution may use, over all resumes and with its test")
    parser.flag("--name", "Name the evolution (default: after the prompt's file).")
    rounds = f"The most rewrites, over all resumes (default: {commands.USUAL_ROUNDS})."
    parser.flag("--rounds", rounds, type=int, default=commands.USUAL_ROUNDS, metavar="N")
    parser.flag("--minibatch", "Examples behind each rewrite (default: 3).", type=int, default=3, metavar="N")
    for flag, about in _SIZES.items():
        parser.flag(flag, about, type=int, metavar="N")
    parser.flag("--seed", "Chooses the sets and the rounds (default: 0).", type=int, default=0, metavar="N")
    add_answer_flags(parser)
    parser.flag("--answer-schema", "A JSON Schema that each answer must fit.", metavar="FILE|JSON")
    parser.flag("--attach", "As for `map`; repeatable.", action="append", default=[], metavar="FILE")
    parser.flag("--encoding", "The rows' legacy encoding, such as cp1252.", metavar="NAME")
    parser.flag("--sheet", "Which sheet of an .xlsx workbook has the rows.", metavar="NAME")
    add_attach_encoding(parser)
    parser.switch("--json", "Print one JSON document.")
    add_settings(parser, ("parallel", "modelconf"))


def _request(arguments: Namespace) -> commands.Request:
    given = {key: getattr(arguments, key) for key in Setup._fields if key in arguments}
    given |= {"gold": arguments.gold or (), **answer_form(arguments)._asdict()}
    setup = Setup(arguments.content_file, change=session_change(arguments), **given)
    read_table = None if arguments.file is None else partial(file_table, locate(), arguments)
    return commands.Request(setup, read_table, options_of(arguments), arguments.name, arguments.rounds)


def _print(arguments: Namespace, document: dict[str, object], lines: Iterable[str]) -> None:
    terminal.out(*([codec.compact(document | {"exit": 0})] if arguments.json else lines))


def _check(arguments: Namespace) -> None:
    checked = commands.check(locate(), _request(arguments))
    _print(arguments, summary.checked_document(checked), checked_lines(checked))
    terminal.report(checked.warnings)


def _run(arguments: Namespace) -> None:
    def on_round(number: int, ended: Round) -> None:
        if not arguments.json and ended.verdict != "skipped":
            terminal.out(round_line(number, ended))

    with opened_home() as home:
        _, state, _, _, warnings = commands.run(
            home, _request(arguments), Console(OutputFormat()).follow, on_round
        )
    _print(arguments, summary.document(state), status_lines(state))
    if not state.rounds:
        warnings.append(warning("NO_ROUNDS", f"Nothing was tried, as {state.stop}."))
    terminal.report(warnings)


def _declare_name(parser: Parser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="The evolution; by default the latest.")
    parser.switch("--json", "Print one JSON document.")


def _declare_status(parser: Parser) -> None:
    _declare_name(parser)
    parser.flag(
        "--out",
        "Also write the candidates and their evidence as a page (.html).",
        dest="page",
        metavar="FILE",
    )


def _show(arguments: Namespace, folder: EvolutionFolder, state: Evolution) -> None:
    if arguments.page is not None:
        summary.write_page(folder, state, arguments.page)
    is_live, written = folder.is_live(), [f"[out {terminal.flat(arguments.page)}]"] if arguments.page else []
    _print(arguments, summary.document(state, is_live), [*status_lines(state, is_live), *written])


def _status(arguments: Namespace) -> None:
    with opened_home() as home:
        _show(arguments, folder := EvolutionFolder.find(home, arguments.name), Evolution.load(folder))


def _declare_finalize(parser: Parser) -> None:
    _declare_status(parser)
    add_budget_flags(parser, "the evolution may use, if it is to be more than for `run`")
    add_settings(parser, ("parallel",))


def _finalize(arguments: Namespace) -> None:
    if arguments.page is not None:
        checked_page(arguments.page)
    options, change, follow = options_of(arguments), session_change(arguments), Console(OutputFormat()).follow
    with opened_home() as home:
        folder = EvolutionFolder.find(home, arguments.name)
        _show(arguments, folder, commands.finalize(folder, options, change, follow))


def _declare_activate(parser: Parser) -> None:
    _declare_name(parser)
    parser.flag("--candidate", "Another one than the best; needs --force.", type=int, metavar="N")
    parser.switch("--force", "Also without an accepted test, or over an edit to the file.")


def _activate(arguments: Namespace) -> None:
    with opened_home() as home, (folder := EvolutionFolder.find(home, arguments.name)).locked():
        activation.activate(folder, state := Evolution.load(folder), arguments.candidate, arguments.force)
    said = (
        f"{state.name}/activate: candidate {state.active} is now in {terminal.flat(state.setup.prompt_file)}"
    )
    _print(arguments, summary.document(state), [said])


def _rollback(arguments: Namespace) -> None:
    with opened_home() as home, (folder := EvolutionFolder.find(home, arguments.name)).locked():
        activation.rollback(folder, state := Evolution.load(folder))
    said = f"{state.name}/rollback: {terminal.flat(state.setup.prompt_file)} is as it was before"
    _print(arguments, summary.document(state), [said])


_RUN = f"batchcode evolve run {_SETUP} --budget-tokens=500000"
_MEMBERS: dict[str, Command | Group] = {
    "check": Command(
        "Check the setup and split the examples, without asking a model.",
        f"batchcode evolve check {_SETUP}",
        _declare_run,
        _check,
    ),
    "run": Command(
        "Rewrite the prompt from its mistakes, within a budget. Repeat it to resume.",
        _RUN,
        _declare_run,
        _run,
    ),
    "status": Command(
        "Print the candidates and their evidence.",
        "batchcode evolve status --out=evolution.html",
        _declare_status,
        _status,
    ),
    "finalize": Command(
        "Test the best candidate on the sealed examples. That ends the evolution.",
        "batchcode evolve finalize prompt",
        _declare_finalize,
        _finalize,
    ),
    "activate": Command(
        "Write the accepted candidate to the prompt's file.",
        "batchcode evolve activate prompt",
        _declare_activate,
        _activate,
    ),
    "rollback": Command(
        "Put back what the prompt's file held before.",
        "batchcode evolve rollback prompt",
        _declare_name,
        _rollback,
    ),
}
COMMANDS = {
    "evolve": Group("Improve a prompt against known answers. See `batchcode help evolve`.", _RUN, _MEMBERS)
}
