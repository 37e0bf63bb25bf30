"""Declares and runs `batchcode session show`, which prints a conversation for a person to read."""

from argparse import Namespace

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.cli.render.history import turn_lines
from batchcode.context.history import History
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.store.inbox import Inbox
from batchcode.store.lifecycle import opened_home, opened_store
from batchcode.store.whole_history import with_attachments


def _declare(parser: Parser) -> None:
    parser.session()
    parser.switch("--full", "Unfold reasoning, notes, and long calls and results.")


def _unread(inbox: Inbox) -> list[Diagnostic]:
    try:
        return [
            warning("MESSAGE_UNREAD", f"Not read yet: {codec.one_line(each.text, 200)}")
            for each in inbox.messages()
        ]
    except Failure as failure:
        return [warning(failure.code, failure.message)]


def _of_session(ref: str) -> tuple[str, History]:
    with opened_store(lenient=True) as store:
        session = store.look(store.index.require(ref))
        info, history = session.stored()
        history = with_attachments(store.home, history)
        status = "interrupted" if info.status == "running" and not session.is_busy() else info.status
        terminal.hold(_unread(Inbox(session.folder)))
    return f"{session.ref.name}/status: {status}, sessionid={info.id}", history


def _of_row(ref: str) -> tuple[str, History]:
    from batchcode.api.row_sessions import RowFinder

    with opened_home() as home:
        result, history, *_ = RowFinder(home).find(ref)
        history = with_attachments(home, history)
    terminal.hold(problem._replace(level="warning") for problem in result.problems())
    return f"{result.name}/status: {result.status}", history


def _show(arguments: Namespace) -> None:
    heading, history = (_of_row if "/" in arguments.session else _of_session)(arguments.session)
    width = len(str(history.evt_high))
    terminal.out(
        heading, *(line for turn in history.turns() for line in turn_lines(turn, width, arguments.full))
    )


_SUMMARY = "Print a conversation with its evt and msg IDs. BATCH/N is row N of a map, from 0."
SHOW = Command(_SUMMARY, "batchcode session show pilot", _declare, _show)
