"""Holds Feishu's long connection: pings it, and acknowledges each event once it is kept."""

import time
from contextlib import closing, suppress
from typing import Any
from urllib.parse import parse_qs, urlsplit

from batchcode import codec
from batchcode.channels.feishu_frames import CONTROL, Frame, Joiner, ping
from batchcode.channels.feishu_text import message_in
from batchcode.channels.transport import SECONDS
from batchcode.failure import Failure
from batchcode.net.websocket import Refused, WebSocket, as_http
from batchcode.plugins import ChannelError, Listener
from batchcode.settings.merge import endpoint_host

_USUAL_PING_SECONDS, _PONG_SECONDS, _LOOK_SECONDS = 120, 15, 1
_TOO_MANY_CONNECTIONS = "1000040350"


class Connection:
    """Uses the address and the settings that Feishu has handed out for one connection."""

    def __init__(self, endpoint: dict[str, Any], bot: str, listener: Listener) -> None:
        self._url, self._bot, self._listener = str(endpoint.get("URL")), bot, listener
        self._ping_seconds: float = _USUAL_PING_SECONDS
        self._joiner = Joiner()
        self._configure(endpoint.get("ClientConfig"))

    def _configure(self, config: Any) -> None:
        with suppress(LookupError, TypeError):
            self._ping_seconds = min(max(0.1, config["PingInterval"]), 600)

    @property
    def _patience(self) -> float:
        """Returns how long a ping may go unanswered."""
        return min(_PONG_SECONDS, 3 * self._ping_seconds)

    def hold(self) -> None:
        """Returns once it is no longer wanted, and raises ChannelError if it fails."""
        endpoint_host(as_http(self._url), allow_http=False)
        try:
            with closing(WebSocket(self._url, SECONDS)) as socket:
                self._exchange(socket, int(parse_qs(urlsplit(self._url).query).get("service_id", "0")[0]))
        except Refused as refusal:
            status, reason = (refusal.headers.get(f"handshake-{name}") for name in ("status", "msg"))
            is_final = (
                status == "403" or refusal.headers.get("handshake-autherrcode") == _TOO_MANY_CONNECTIONS
            )
            text = f"Feishu refused the connection with {status or refusal.status}: {reason or 'no reason'}."
            raise ChannelError(text, is_final=is_final) from None
        except (OSError, ValueError) as error:
            raise ChannelError(
                f"The connection failed: {getattr(error, 'strerror', None) or error}."
            ) from None

    def _exchange(self, socket: WebSocket, service: int) -> None:
        pinged, is_answered = float("-inf"), True
        while self._listener.is_wanted:
            if is_answered and time.monotonic() >= pinged + self._ping_seconds:
                socket.send(ping(service))
                pinged, is_answered = time.monotonic(), False
            left = pinged + (self._ping_seconds if is_answered else self._patience) - time.monotonic()
            if message := socket.receive(max(0.01, min(left, _LOOK_SECONDS))):
                self._take(socket, Frame.parse(message.data))
                self._listener.alive(self._ping_seconds + self._patience + _LOOK_SECONDS)
                is_answered = True
            elif not is_answered and left <= 0:
                raise ChannelError(f"Feishu did not answer a ping within {self._patience:g} seconds.")

    def _take(self, socket: WebSocket, frame: Frame) -> None:
        start = time.monotonic()
        if frame.method == CONTROL:
            with suppress(ValueError):
                self._configure(codec.parse_tolerantly(frame.payload))
        elif (payload := self._joiner.whole(frame)) is not None:
            status = self._handle(payload) if frame.headers.get("type") == "event" else 200
            socket.send(frame.acknowledgement(status, round(1000 * (time.monotonic() - start))))

    def _handle(self, payload: bytes) -> int:
        """Returns the acknowledgement's status. After a 500, Feishu delivers the event again."""
        try:
            if message := message_in(payload, self._bot):
                self._listener.received(message)
            return 200
        except ValueError:
            self._listener.unreadable()
        except (Failure, OSError):
            pass  # which the listener has reported
        return 500
