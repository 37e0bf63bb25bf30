"""Defines what the chat's model is told, and what it asks to have done."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from batchcode.failure import Diagnostic
from batchcode.tasks.events import Event, Verdict
from batchcode.tasks.steering import SessionView


class Key(NamedTuple):
    """Stands for a key by its name, or for typed or pasted text."""

    name: str  # such as enter, alt+enter, ctrl+c or pageup; `text` if it has text
    text: str = ""


class Resized(NamedTuple):
    """Gives the terminal's size in cells."""

    width: int
    height: int


class Described(NamedTuple):
    """Says which session and model a tab has."""

    name: str  # empty until its first turn
    model: str
    window: int  # the tokens that a request may hold; 0 if unknown


class Shown(NamedTuple):
    """Brings a tab to the front."""

    described: Described


class TurnEnded(NamedTuple):
    """Ends a turn that this chat has started, also one that could not begin."""

    status: str
    problems: Sequence[Diagnostic] = ()


class Undelivered(NamedTuple):
    """Gives back a steering message that no run has taken."""

    text: str
    problem: Diagnostic | None = None  # unless the chat has taken it back


class Notice(NamedTuple):
    """Adds a line to the transcript that is no part of the session."""

    text: str
    kind: str = "notice"  # or warning or error

    @classmethod
    def of(cls, problem: Diagnostic) -> "Notice":
        if problem.code == "INTERRUPTED":
            return cls("Stopped.")
        return cls(f"{problem.code}: {problem.text}", "error" if problem.level == "critical" else "warning")


News = Event | SessionView | Described | Shown | TurnEnded | Undelivered | Notice


class ForTab(NamedTuple):
    """Addresses news to one of the sessions that the chat has open."""

    tab: int
    news: News


class Item(NamedTuple):
    """Holds one row of a list."""

    name: str
    key: str  # a session's ID, or a profile's name
    status: str
    about: str


class Listed(NamedTuple):
    """Fills the list of sessions or of models."""

    kind: str
    items: Sequence[Item]


class BatchesCounted(NamedTuple):
    """Sums up the tasks of the batches that are running in the home."""

    done: int = 0
    failed: int = 0
    total: int = 0


class Completions(NamedTuple):
    """Lists the paths that begin like the word at the cursor."""

    paths: Sequence[str]


class Edited(NamedTuple):
    """Holds the text that an outside editor has saved."""

    text: str


Message = Key | Resized | ForTab | Notice | Listed | BatchesCounted | Completions | Edited


class Effect(NamedTuple):
    """Asks for something that needs more than the model: a file, a process or an agent."""

    kind: Literal[
        "start", "rerun", "compact", "send", "stop", "answer", "new", "open", "fork", "model", "sessions",
        "batch", "complete", "edit", "suspend", "redraw", "quit",
    ]  # fmt: skip
    tab: int = 0
    text: str = ""  # a message, or the words after a command
    msg_id: int = 0  # to rerun
    verdict: Verdict = Verdict(False)  # to answer with
