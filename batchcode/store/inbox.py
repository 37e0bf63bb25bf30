"""Keeps the messages that were sent to a session's agent, until a run has put them into its history.

A run locks its journal for as long as it will read them. It gives that lock up before it looks for the last
time, and a sender writes before it looks at the lock, so no message falls between the two.
"""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from batchcode import codec, files
from batchcode.failure import Failure
from batchcode.store.folder import Folder

_FORMAT = 1


class SentMessage(NamedTuple):
    """Holds one message to an agent."""

    id: str
    time: str
    text: str
    is_early: bool = False  # its run had not begun, so it belongs after that run's input


class Inbox:
    """Reads and writes one session's inbox.json."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._path = folder, folder.inbox

    def is_empty(self) -> bool:
        return not os.access(self._path, os.F_OK)  # every step asks, and this raises nothing

    def has_reader(self) -> bool:
        """Says whether a run is under way that will read it."""
        return files.is_locked(self._folder.journal)

    def messages(self) -> list[SentMessage]:
        if (data := files.read(self._path)) is None:
            return []
        try:
            document = codec.parse_stored(data)
            found = [SentMessage(**each) for each in document["messages"]]
            if document["format"] == _FORMAT and all(isinstance(it, str) for one in found for it in one[:3]):
                return found
        except (ValueError, LookupError, TypeError):
            pass
        hint = "Mend it, or delete it and send its messages again."
        raise Failure("SESSION_CORRUPT", f"{self._path} is damaged: it is not a list of messages.", hint)

    def offer(self, text: str, is_queued: Callable[[], bool], message_id: str = "") -> SentMessage | None:
        """Stores a message durably and returns it, unless no run is left to read it. No run reads one ID twice."""
        with self._locked():
            before, is_early = self.messages(), not self.has_reader()
            if is_early and not (is_queued() or self.has_reader()):
                return None
            if known := next((each for each in before if each.id == message_id), None):
                return known
            message = SentMessage(message_id or os.urandom(8).hex(), codec.timestamp(), text, is_early)
            self._save([*before, message])
            if self.has_reader() or is_queued() or self.has_reader():  # it may begin between the first two
                return message
            self._save(before)
            return None

    def withdraw(self, ids: Collection[str]) -> list[SentMessage]:
        """Takes back those of these messages that no run has read, and returns them."""
        with self._locked():
            found = self.messages()
            self._save([each for each in found if each.id not in ids])
        return [each for each in found if each.id in ids]

    @contextmanager
    def taken(self) -> Iterator[list[SentMessage]]:
        """Gives the messages, and removes them once the block has put them into the run's journal."""
        with self._locked():
            yield self.messages()
            files.sync([self._folder.journal, self._folder.path])
            self._save([])

    def _locked(self) -> AbstractContextManager[None]:
        return files.locked(self._folder.home.lock("inboxes"))

    def _save(self, messages: Sequence[SentMessage]) -> None:
        if not messages:
            return files.remove(self._path)
        data = codec.encode_line({"format": _FORMAT, "messages": [each._asdict() for each in messages]})
        return files.replace_all([(self._path, data)], also_sync=[self._folder.home.path("session")])
