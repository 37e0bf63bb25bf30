"""Declares and runs `batchcode chat`."""

import os
import shlex
import signal
import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from batchcode import codec
from batchcode.api.conversation import kept_open
from batchcode.cli import terminal
from batchcode.cli.commands.conversation_flags import add_conversation_flags, conversation_of
from batchcode.cli.parser import Command, Parser
from batchcode.cli.questions import Keyboard
from batchcode.cli.run_flags import attach_encoding_of
from batchcode.failure import Failure
from batchcode.store.lifecycle import opened_home

if TYPE_CHECKING:
    from batchcode.chat.app import App

_EXAMPLE = """batchcode chat
batchcode chat --workdir=. --write-roots='["/srv/app"]' --tools=+edit_file --confirm=edit_file,write_file
batchcode chat pilot"""
_SUMMARY = (
    "Chat on a full screen, and launch, watch and steer agents from there. /help lists its keys and commands."
)
# This very package, and nothing from the current folder.
_START = "import sys; sys.path[:] = sys.argv.pop(1), *filter(None, sys.path); from batchcode.cli.main import run; run()"
_PACKAGE_PARENT = os.path.abspath(os.path.join(__file__, "..", "..", "..", ".."))


def _declare(parser: Parser) -> None:
    parser.add_argument("session", nargs="?", metavar="SESSION", help="A session to continue, or to watch.")
    add_conversation_flags(parser)


def _is_trusted(folder: str) -> bool:
    keyboard = Keyboard(0)
    keyboard.forget_typeahead()
    question = (
        f"{codec.visible(folder)} has instructions or skills, which the agent would follow. Trust it? [y/N] "
    )
    return keyboard.require(question).lower() in ("y", "yes")


def _handle_signals(app: "App") -> None:
    usual = signal.getsignal(signal.SIGTERM)
    assert callable(usual)
    # A Ctrl-C that is typed in an outside editor reaches this process too.
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda *caught: None if app.screen.is_suspended else usual(*caught))


def _print_farewell(app: "App") -> None:
    for text in (text for tab in app.chat.tabs.values() for text in tab.unsent):
        terminal.err(f"Not sent: {text}")
    if name := app.chat.tab.described.name:
        terminal.err(f"To go on: {terminal.program()} chat {shlex.quote(name)}")


def _chat(arguments: Namespace) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        hint = "For a pipe or a program, use `batchcode ask`, whose -c goes on with a conversation."
        raise Failure("TERMINAL_REQUIRED", "The chat needs a terminal for its input and its output.", hint)
    try:
        from batchcode.chat.app import App
        from batchcode.chat.backend import Backend
    except ModuleNotFoundError as error:
        hint = "Use a Python that was built with ncurses, or `batchcode ask`."
        raise Failure("MISSING_PROGRAM", f"The chat needs Python's module {error.name}.", hint) from None
    with opened_home() as home, kept_open(home):
        conversation = conversation_of(home, arguments)
        if not conversation.ref:  # one that exists keeps its settings, and can be watched without a key
            conversation.settle_trust(_is_trusted)
            conversation.address_a_person()
        program = (sys.executable, *["-S"] * sys.flags.no_site, "-c", _START, _PACKAGE_PARENT)
        _handle_signals(app := App(Backend(conversation, attach_encoding_of(arguments).checked(), program)))
        try:
            app.run()
        finally:
            _print_farewell(app)


COMMANDS = {"chat": Command(_SUMMARY, _EXAMPLE, _declare, _chat)}
