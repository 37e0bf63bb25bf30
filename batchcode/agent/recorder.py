"""A recorder keeps a run's steps. This has the interface, and a recorder that keeps them in memory."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple, Protocol

from batchcode.context.compile import Message
from batchcode.context.history import History, Turn
from batchcode.store.audit import Audit
from batchcode.store.inbox import Inbox

if TYPE_CHECKING:
    from batchcode.store.compaction import Saved


class Past(NamedTuple):
    """Holds the history that a run starts from, and the ID of the session that it was forked from."""

    history: History
    parent_id: str | None = None


class Recorder(Protocol):
    """Gives a run its past and keeps its steps. Methods that write may raise Failure or OSError."""

    inbox: Inbox | None  # if the run can be sent messages

    def take_messages(self, is_taking: bool) -> None:
        """Lets senders know whether the run will read its inbox again. From `begin` on, it will."""

    def locked(self) -> AbstractContextManager[Past]:
        """Keeps other writers out while the run lasts. It writes nothing."""

    def begin(self, history: History, audit: Audit, turns: Sequence[Turn]) -> None:
        """Keeps the history as the run's action left it, and the first turns. The run updates `audit`."""

    def append(self, turns: Sequence[Turn]) -> None:
        """Keeps one step, with the audit as it stands."""

    def end(self) -> None:
        """Keeps the final audit."""

    def load_compaction(self, messages: Sequence[Message]) -> "Saved | None":
        """Returns how earlier runs have shortened these messages, if they have."""

    def save_compaction(self, saved: "Saved", messages: Sequence[Message]) -> None:
        """Keeps how the messages are shortened now."""


class InMemoryRecorder:
    """Keeps a run's steps in `history` and writes no file. A later run with it goes on from there."""

    inbox: Inbox | None = None

    def __init__(self, history: History | None = None) -> None:
        self.history = history or History()

    def take_messages(self, is_taking: bool) -> None:
        """It has no inbox."""

    def locked(self) -> AbstractContextManager[Past]:
        return nullcontext(Past(self.history))

    def begin(self, history: History, audit: Audit, turns: Sequence[Turn]) -> None:
        self.history = history.extended(turns)

    def append(self, turns: Sequence[Turn]) -> None:
        self.history = self.history.extended(turns)

    def end(self) -> None:
        """The agent's result already says all that the audit does."""

    def load_compaction(self, messages: Sequence[Message]) -> "Saved | None":
        return None

    def save_compaction(self, saved: "Saved", messages: Sequence[Message]) -> None:
        """A later run works it out again."""
