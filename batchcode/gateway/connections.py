"""Keeps a connection open to each enabled channel, and replaces one that fails or goes silent."""

import random
import threading
import time
from collections.abc import Callable

from batchcode.channels.catalog import Channels, OpenChannel
from batchcode.channels.config import config_of, configured
from batchcode.failure import Diagnostic, Failure, as_failure, warning
from batchcode.gateway.log import Log
from batchcode.gateway.status import ChannelStatus
from batchcode.plugins import ChannelError, Incoming

_CONNECT_SECONDS = 150  # for a token, an address and the first answer
_FIRST_PAUSE, _LONGEST_PAUSE, _PAUSE_AFTER_A_REFUSAL = 0.5, 120, 300
_STABLE_SECONDS = 60

Receive = Callable[[str, Incoming], None]


class _Connection:
    """Listens to one channel on a thread of its own, until that fails or is given up."""

    def __init__(self, name: str, channel: OpenChannel, receive: Receive, log: Log) -> None:
        self._channel, self._name, self._receive, self._log = channel, name, receive, log
        self.is_wanted, self.live_since, self._due = True, 0.0, time.time() + _CONNECT_SECONDS
        self._error: ChannelError | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            self._channel.listen(self)
            self._error = ChannelError("The connection has ended.")
        except ChannelError as error:
            self._error = error

    def alive(self, seconds: float) -> None:
        self._due = time.time() + seconds
        if self.is_wanted and not self.live_since:
            self.live_since = time.time()
            self._log(Diagnostic("info", "CHANNEL_LIVE", "It is connected.", (("channel", self._name),)))

    def received(self, message: Incoming) -> None:
        if not self.is_wanted:
            raise Failure("INTERRUPTED", "The connection is no longer wanted.")
        try:
            self._receive(self._name, message)
        except (Failure, OSError) as error:
            self._log.trouble(
                as_failure(error).within("A message is left to be delivered again").diagnostic()
            )
            raise

    def unreadable(self) -> None:
        text = "A message is not answered, as the service has sent it in an unknown form."
        self._log(warning("MESSAGE_UNREADABLE", text, channel=self._name))

    @property
    def error(self) -> ChannelError | None:
        return self._error or (
            ChannelError("The connection has gone silent.") if time.time() > self._due else None
        )

    @property
    def live_until(self) -> float:
        return self._due if self.live_since and not self._error else 0


class _Link:
    """Holds one channel's connection, or knows when to try the next."""

    def __init__(self) -> None:
        self.connection: _Connection | None = None
        self.channel: OpenChannel | None = None
        self.failures, self.retry_at, self.error = 0, 0.0, ""

    def close(self) -> None:
        if self.connection:
            self.connection.is_wanted, self.connection = False, None

    def fail(self, error: ChannelError) -> None:
        since = self.connection.live_since if self.connection else 0
        self.failures = 0 if since and time.time() - since > _STABLE_SECONDS else self.failures + 1
        pause = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(self.failures, 10)) * random.uniform(0.5, 1)
        self.retry_at = time.monotonic() + max(pause, error.wait, _PAUSE_AFTER_A_REFUSAL * error.is_final)
        self.error = str(error)
        self.close()


class Connections:
    """Follows the channels' settings as they change. One thread calls it."""

    def __init__(self, channels: Channels, receive: Receive, log: Log) -> None:
        self._channels, self._receive, self._log = channels, receive, log
        self._links: dict[str, _Link] = {}

    def tend(self) -> dict[str, ChannelStatus]:
        """Opens, closes and replaces connections as needed, and returns how each stands."""
        names = configured(self._channels.home)
        for name in names:
            link = self._links.setdefault(name, _Link())
            known_error = link.error
            try:
                self._tend(name, link)
            except (Failure, OSError) as error:
                link.close()
                link.channel, link.error = None, as_failure(error).message
            if link.error not in ("", known_error):
                self._log(warning("CHANNEL_DOWN", link.error, channel=name))
        for gone in self._links.keys() - names:
            self._links.pop(gone).close()
        return {
            name: ChannelStatus(link.connection.live_until if link.connection else 0, link.error)
            for name, link in self._links.items()
        }

    def _tend(self, name: str, link: _Link) -> None:
        channel = self._channels.get(name) if config_of(self._channels.home, name).is_enabled else None
        if channel is not link.channel:
            link.close()
            link.channel, link.failures, link.retry_at, link.error = channel, 0, 0, ""
        if not link.connection:
            if channel and time.monotonic() >= link.retry_at:
                link.connection = _Connection(name, channel, self._receive, self._log)
        elif error := link.connection.error:
            link.fail(error)
        elif link.connection.live_since:
            link.error = ""

    def close(self) -> None:
        for link in list(self._links.values()):
            link.close()
