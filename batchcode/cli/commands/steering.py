"""Declares and runs the `batchcode session` commands that act on a running agent: send, cancel and follow."""

from argparse import Namespace

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.cli.render.history import turn_lines
from batchcode.failure import Failure
from batchcode.store.lifecycle import opened_home


def _declare_cancel(parser: Parser) -> None:
    parser.session()
    parser.switch("--json", "Print a JSON object.")


def _declare_send(parser: Parser) -> None:
    _declare_cancel(parser)
    parser.add_argument("text", metavar="TEXT", help="The message; - reads it from standard input.")


def _send(arguments: Namespace) -> None:
    from batchcode.api.steering import send
    from batchcode.documents.text import MAX_TASK_BYTES, decode, read_stream

    if (text := arguments.text) == "-":
        stdin = terminal.piped_stdin("`-`", f"echo 'Be brief' | batchcode session send {arguments.session} -")
        text = decode(read_stream(stdin, "Standard input", MAX_TASK_BYTES), "Standard input")
    with opened_home() as home:
        sent = send(home, arguments.session, text)
    line = f"{sent.name}/send: accepted, sessionid={sent.sessionid}, status={sent.status}"
    terminal.out(codec.compact(sent._asdict()) if arguments.json else line)


def _cancel(arguments: Namespace) -> None:
    from batchcode.api.steering import cancel

    with opened_home() as home:
        stopped = cancel(home, arguments.session)
    done = "cancelled" if stopped.cancelled else "not running"
    line = f"{stopped.name}/cancel: {done}, sessionid={stopped.sessionid}, status={stopped.status}"
    terminal.out(codec.compact(stopped._asdict()) if arguments.json else line)


def _declare_follow(parser: Parser) -> None:
    parser.session()
    parser.switch("--full", "Unfold reasoning, notes, and long calls and results.")
    parser.timeout()


def _follow(arguments: Namespace) -> int:
    from batchcode.api.watching import SessionWatcher

    with opened_home() as home:
        for view, turns in SessionWatcher(home, arguments.session).follow(arguments.timeout):
            width = max(3, len(str(view.history.evt_high)))
            lines = [line for turn in turns for line in turn_lines(turn, width, arguments.full)]
            if lines and not terminal.write("\n".join([*lines, ""])):
                return 0  # its reader has gone
    if view.status == "inactive":
        raise Failure(
            "NOT_FOUND", f"{view.ref.name} has had no run to follow.", "`session show` prints its history."
        )
    terminal.out("", f"{view.ref.name}/status: {view.status}, sessionid={view.ref.id}")
    terminal.report(filter(None, [view.error]))
    return view.exit_status


_SEND = """Give a running or queued agent a message, which it reads before its next request.
If it has ended by then, nothing is kept, and the error is TOO_LATE."""
_FOLLOW = "Print a run's steps as they happen. The exit status is the run's."
SEND = Command(_SEND, "batchcode session send pilot 'Leave out the tests'", _declare_send, _send)
CANCEL = Command(
    "Stop one agent, while its batch goes on.", "batchcode session cancel pilot", _declare_cancel, _cancel
)
FOLLOW = Command(_FOLLOW, "batchcode session follow pilot", _declare_follow, _follow)
