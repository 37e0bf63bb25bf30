"""Lists the chat's slash commands and keys, and works out what each command does."""

import re
from collections.abc import Callable
from typing import NamedTuple

from batchcode.chat.messages import Effect
from batchcode.chat.tab import Tab
from batchcode.failure import Failure, did_you_mean

SKILL = "/skill:"
_KEYS = """Enter      send; during a run, steer it
Alt+Enter  queue a follow-up
Esc        stop the run
Ctrl+J     new line, as is \\ then Enter
Tab        complete an @file or /command
Up, Down   earlier messages
PgUp, PgDn scroll
Ctrl+O     unfold or fold tool calls
Ctrl+G     edit in $EDITOR
Ctrl+S     the list of sessions
Ctrl+D     quit"""


class SlashCommand(NamedTuple):
    """Describes a command. `run` takes the words after its name, and may raise Failure."""

    usage: str
    about: str
    run: Callable[[Tab, str], list[Effect]]
    needs_idle: bool = False


def _refused(cause: str, next_step: str) -> Failure:
    return Failure("INVALID_ARGUMENT", cause, next_step)


def _last_input(tab: Tab) -> int:
    if not (inputs := tab.transcript.said()):
        raise _refused("This session is empty.", "Send a message first.")
    return inputs[-1].msg_id


def _rerun(tab: Tab, _: str) -> list[Effect]:
    ids, msg_id = [turn.msg.id for turn in tab.transcript.turns], _last_input(tab)
    tab.transcript = tab.transcript.continued_as(tab.transcript.turns[: ids.index(msg_id) + 1])
    return tab.begin(Effect("rerun", tab.number, msg_id=msg_id))


def _compact(tab: Tab, _: str) -> list[Effect]:
    _last_input(tab)
    return tab.begin(Effect("compact", tab.number))


def _batch(tab: Tab, words: str) -> list[Effect]:
    if not words:
        raise _refused("No script is named.", "Try /batch review.py src tests")
    return [Effect("batch", tab.number, words)]


def _skill(tab: Tab, words: str) -> list[Effect]:
    return tab.submit(SKILL + words, is_follow_up=True)


def _cost(tab: Tab, _: str) -> list[Effect]:
    sent, cached, written, cost = tab.usage
    priced = "unknown: set --price-input and --price-output with `batchcode gconf set`"
    money = f"{cost:.6f}" if cost is not None else priced if sent or written else "0"
    tab.note(f"This session: {sent:,} tokens in ({cached:,} cached), {written:,} out. Cost {money}.")
    return []


def _help(tab: Tab, _: str) -> list[Effect]:
    rows = (f"{f'{name} {each.usage}'.replace(': ', ':'):17} {each.about}" for name, each in COMMANDS.items())
    tab.note("\n".join((_KEYS, "", *rows)))
    return []


COMMANDS = {
    "/new": SlashCommand("", "start a new session", lambda tab, _: [Effect("new", tab.number)]),
    "/sessions": SlashCommand(
        "[NAME]",
        "watch or continue one",
        lambda tab, name: [Effect("open" if name else "sessions", tab.number, name)],
    ),
    "/fork": SlashCommand(
        "[NAME]", "go on in a copy", lambda tab, name: [Effect("fork", tab.number, name)], True
    ),
    "/model": SlashCommand(
        "[NAME]", "change the profile", lambda tab, name: [Effect("model", tab.number, name)], True
    ),
    "/compact": SlashCommand("", "summarise the history", _compact, True),
    "/rerun": SlashCommand("", "answer again", _rerun, True),
    "/cost": SlashCommand("", "tokens and cost", _cost),
    "/batch": SlashCommand("FILE ARGS", "run a batch script", _batch),
    SKILL: SlashCommand("NAME TEXT", "send it with a skill", _skill),
    "/help": SlashCommand("", "this list", _help),
    "/quit": SlashCommand("", "leave the chat", lambda *_: [Effect("quit")]),
}


def is_command(text: str) -> bool:
    """A path such as /etc/hosts is none, nor is anything after a space."""
    return bool(re.match(rf"/[a-z-]*(\s|\Z)|{SKILL}", text))


def run_command(tab: Tab, text: str) -> list[Effect]:
    name, words = [*re.sub(rf"\A{SKILL}", f"{SKILL} ", text).strip().split(None, 1), ""][:2]
    if not (command := COMMANDS.get("/quit" if name == "/exit" else name)):
        hint = f"{did_you_mean(name, COMMANDS)}/help lists them. To send it as text, put a space before it."
        raise _refused(f"There is no command {name}.", hint)
    if words and not command.usage:
        raise _refused(f"{name} takes nothing after it.", "Give it alone.")
    if command.needs_idle and tab.is_busy:
        raise Failure("BUSY", f"{name} has to wait for the run.", "Escape stops that.")
    return command.run(tab, words)
