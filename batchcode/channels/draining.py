"""Drains the outbox all the time, with a thread for each target that has pending messages."""

import threading
from collections.abc import Callable

from batchcode.channels.catalog import Channels
from batchcode.channels.outbox import PENDING, Delivery, Draft
from batchcode.channels.sender import ENDLESS, Sender
from batchcode.channels.target import Target
from batchcode.failure import Diagnostic, as_failure

Report = Callable[[Diagnostic], None]


class Drainer:
    """Sends for a long-lived process, so that a slow or throttled target holds up no other."""

    def __init__(self, channels: Channels, report: Report, on_error: Report) -> None:
        """`report` is told of messages that fail, and `on_error` of what keeps a whole target from being sent to."""
        self._sender, self._on_error = Sender(channels, ENDLESS, report), on_error
        self.outbox, self._changed = self._sender.outbox, threading.Condition()
        self._has_news: dict[str, bool] = {}  # for each target that has a thread

    def send(self, target: Target, draft: Draft) -> Delivery:
        if (delivery := self.outbox.add(target, draft)).state == PENDING:
            self._wake(target.key)
        return delivery

    def look(self) -> None:
        """Finds what other processes have added, and what an error has left."""
        for key in self._sender.targets():
            self._wake(key)

    def _wake(self, key: str) -> None:
        with self._changed:
            if key not in self._has_news:
                threading.Thread(target=self._drain, args=(key,), daemon=True).start()
            self._has_news[key] = True

    def _takes_news(self, key: str) -> bool:
        with self._changed:
            if has_news := self._has_news.pop(key):
                self._has_news[key] = False
            self._changed.notify_all()
        return has_news

    def _drain(self, key: str) -> None:
        while self._takes_news(key):
            try:
                self._sender.drain(key)
            except Exception as error:
                self._on_error(as_failure(error).within("The outbox waits").diagnostic())

    def stop(self, seconds: float) -> None:
        """Waits for the sends in flight, which would otherwise be left in doubt."""
        self._sender.stop()
        with self._changed:
            self._changed.wait_for(lambda: not self._has_news, seconds)
