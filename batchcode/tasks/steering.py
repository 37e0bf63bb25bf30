"""Defines what a caller is told when it sends to, stops or watches one session's agent."""

from collections.abc import Iterator
from typing import NamedTuple

from batchcode.context.exchange import Usage
from batchcode.context.history import History, Turn
from batchcode.failure import Diagnostic, exit_status_of
from batchcode.store.index import SessionRef

RUNNING, QUEUED = "running", "queued"


class Accepted(NamedTuple):
    """Says that a message is on disk, for a run that will read it."""

    name: str
    sessionid: str
    status: str  # running or queued
    message_id: str


class Stopped(NamedTuple):
    """Says what became of a session that was told to stop."""

    name: str
    sessionid: str
    status: str
    cancelled: bool  # or else it had ended by itself


class SessionView(NamedTuple):
    """Holds a session as it stands, also while another process runs it."""

    ref: SessionRef
    status: str  # running, queued, inactive, or how its last run ended
    history: History
    input_msg_id: int = 0  # of its last run
    error: Diagnostic | None = None  # likewise
    context_tokens: int = 0  # likewise; 0 if unknown
    usage: Usage = Usage()  # of all its runs
    unread: tuple[str, ...] = ()  # the messages in its inbox

    @property
    def is_live(self) -> bool:
        return self.status in (RUNNING, QUEUED)

    @property
    def exit_status(self) -> int:
        """Returns what a command that waited for the run ends with."""
        if self.is_live:
            return exit_status_of("BUSY")
        return exit_status_of(self.error.code) if self.error else 0

    @property
    def before_last_run(self) -> int:
        """Returns the msg ID after which the steps of the run at hand begin."""
        return self.history.msg_high if self.status == QUEUED else max(0, self.input_msg_id - 1)

    def turns_after(self, msg_id: int) -> Iterator[Turn]:
        return (self.history.turn(msg) for msg in self.history.msgs if msg.id > msg_id)


class Member(NamedTuple):
    """Says how far one session of a list is."""

    name: str
    sessionid: str
    status: str  # running, queued, pending (held by --limit), inactive, or how its last task ended
    about: str = ""  # its batch, or the start of its first input
