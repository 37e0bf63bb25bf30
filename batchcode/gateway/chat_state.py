"""Holds what the chats of a gateway share, and one chat's queue of messages and its session."""

import re
import threading
from collections.abc import Callable
from typing import NamedTuple

from batchcode import files
from batchcode.api.remote import RemoteAccess
from batchcode.channels.catalog import Channels
from batchcode.channels.config import config_of
from batchcode.channels.outbox import Delivery, Draft
from batchcode.channels.target import Target
from batchcode.failure import as_failure
from batchcode.gateway.inbox import STOP, Inbox, Received
from batchcode.gateway.log import Log
from batchcode.home import Home
from batchcode.store.value_file import ValueFile

_PAUSE_SECONDS = 1


class Services(NamedTuple):
    """Holds what every chat uses."""

    home: Home
    access: Callable[[], RemoteAccess]
    channels: Channels
    inbox: Inbox
    send: Callable[[Target, Draft], Delivery]  # adds to the outbox
    log: Log
    stopping: threading.Event
    confirm_seconds: float


class SessionLink(NamedTuple):
    """Says which session a chat has, and what its agent could reach when that began."""

    chat: Target
    session: str
    reach: str


_FILE = ValueFile(SessionLink, "GATEWAY_CORRUPT", "Send /new, or delete the file.")


class ChatState:
    """Holds a chat's unanswered messages, in order. Any thread appends, and only the chat's own removes."""

    def __init__(self, services: Services, target: Target) -> None:
        self.services, self.target = services, target
        self.waiting: list[Received] = []
        self.has_thread = False
        self.changed = threading.Event()  # set for whatever the chat's thread should look at
        self._link = services.home.path("state", "gateway", "chats", f"{target.key}.json")

    @property
    def stop_request(self) -> Received | None:
        return next((each for each in self.waiting[:] if each.command == STOP), None)

    def link(self) -> SessionLink | None:
        return _FILE.read(self._link)

    def open_session(self, first: Received, reach: str) -> str:
        """Names the session that this message begins."""
        name = (
            re.sub(r"[^\w]+", "-", f"{self.target.channel}-{self.target.chat}")[:100]
            + f"-{first.key[:6]}{reach[:4]}"
        )
        _FILE.write(self._link, SessionLink(self.target, name, reach))
        return name

    def close_session(self) -> None:
        files.remove(self._link)
        files.sync([self._link.rpartition("/")[0]])

    def denied(self, start: int) -> list[Received]:
        """Returns the messages from this place on whose senders have been taken off the allow-list since."""
        later = self.waiting[start:]
        allowed = config_of(self.services.home, self.target.channel).allow if later else ()
        return [each for each in later if each.message.sender not in allowed]

    def pause_after(self, error: Exception) -> bool:
        """Reports an error such as a full disk, and waits a moment. Returns False if the gateway is stopping."""
        self.services.log.trouble(
            as_failure(error).within(f"The chat {self.target.label} waits").diagnostic()
        )
        return not self.services.stopping.wait(_PAUSE_SECONDS)

    def say(self, draft: Draft) -> Delivery:
        return self.services.send(self.target, draft)

    def finish(self, received: Received, reply: str = "", keeps_record: bool = False) -> None:
        """Answers a message, if there is anything to say, and forgets it."""
        if reply:
            self.say(received.reply(reply))
        self.services.inbox.finish(received, keeps_record)
        self.waiting.remove(received)
