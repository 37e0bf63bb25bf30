"""Keeps each incoming message on disk until it is answered, and then a mark by which a redelivery is known."""

import os
import threading
import time
from typing import NamedTuple

from batchcode import codec, files
from batchcode.api.remote_chat import TurnRecord
from batchcode.channels.outbox import Draft
from batchcode.channels.target import Target
from batchcode.failure import Diagnostic, Failure, as_failure
from batchcode.home import Home
from batchcode.plugins import Incoming
from batchcode.store.value_file import ValueFile, stems_in

_KEPT_SECONDS = 7 * 86400  # Feishu delivers again for 7 hours, and Telegram for a day
COMMANDS = STOP, NEW, STATUS, HELP, START = "/stop", "/new", "/status", "/help", "/start"


class Received(NamedTuple):
    """Holds a message that is yet to be answered."""

    channel: str
    message: Incoming
    order: int

    @property
    def key(self) -> str:
        return codec.digest(codec.encode([self.channel, self.message.id]))[:32]

    @property
    def chat(self) -> Target:
        return Target(self.channel, self.message.chat)

    @property
    def command(self) -> str | None:
        word = self.message.text.lower()
        return word if word in COMMANDS and not self.message.files else None

    @property
    def is_plain_text(self) -> bool:
        return bool(self.message.text) and not (self.message.files or self.command)

    def reply(self, text: str, part: str = "") -> Draft:
        """Returns its answer, or with `part` something that goes before that. Each is sent only once."""
        return Draft(self.key + part, "reply", text, self.message.id * self.message.is_group)


_FILE = ValueFile(Received, "GATEWAY_CORRUPT", "That message is not answered. Mend the file, or delete it.")


class Inbox:
    """Reads and writes the incoming messages of a home. Only its gateway writes them."""

    def __init__(self, home: Home) -> None:
        self._home, self._lock, self._order = home, threading.Lock(), 0
        self._open, self._seen = home.path("state", "gateway", "inbox"), home.path("state", "gateway", "seen")

    def add(self, channel: str, message: Incoming) -> Received | None:
        """Returns once the message is on disk, or None if it has come before."""
        with self._lock:
            self._order = max(self._order + 1, time.time_ns())
            key = (received := Received(channel, message, self._order)).key
            if os.path.lexists(path := f"{self._open}/{key}.json") or os.path.lexists(f"{self._seen}/{key}"):
                return None
            try:
                _FILE.write(path, received)
            except OSError:
                files.remove(path)  # or its redelivery would pass for one that is being answered
                raise
        return received

    def finish(self, received: Received, keeps_record: bool = False) -> None:
        """Forgets a message whose answer is in the outbox."""
        files.write(mark := f"{self._seen}/{received.key}", b"")
        files.sync([mark, self._seen])
        if not keeps_record:
            TurnRecord(self._home, received.key).forget()
        files.remove(f"{self._open}/{received.key}.json")

    def read_all(self) -> tuple[list[Received], list[Diagnostic]]:
        """Returns the stored messages in order, and an error for each that cannot be read. Any process may call it."""
        found, problems = list[Received](), list[Diagnostic]()
        for key in stems_in(self._open):
            try:
                found += filter(None, [_FILE.read(f"{self._open}/{key}.json")])
            except (Failure, OSError) as error:
                problems.append(as_failure(error).diagnostic())
        return sorted(found, key=lambda each: each.order), problems

    def recover(self) -> tuple[list[Received], list[Diagnostic]]:
        """Returns what the last gateway has left unanswered, and forgets what it had all but forgotten."""
        found, problems = self.read_all()
        self._order = max((each.order for each in found), default=0)  # the clock may have been set back
        for each in (answered := [it for it in found if os.path.lexists(f"{self._seen}/{it.key}")]):
            try:
                self.finish(each)
            except (Failure, OSError) as error:
                problems.append(as_failure(error).diagnostic())
        return [each for each in found if each not in answered], problems

    def prune(self) -> None:
        files.remove_older(self._seen, time.time() - _KEPT_SECONDS)
