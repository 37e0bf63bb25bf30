"""Opens a WebSocket through the same proxies and TLS as HTTP, and exchanges messages with time limits."""

import base64
import hashlib
import http.client
import io
import os
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from batchcode import __version__
from batchcode.deadline import Deadline, Wait
from batchcode.net.connect import open_route, route_to
from batchcode.net.websocket_frames import BINARY, CLOSE, PING, PONG, FrameParser, Message, encode

_ACCEPT_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_BLOCK = _MOST_IN_HEAD = 65536
_MOST_IN_MESSAGE = 16 << 20
_SEND_SECONDS = 15
_NORMAL_CLOSURE = (1000).to_bytes(2, "big")


class Refused(ConnectionError):
    """Holds the HTTP response with which a server has refused the upgrade."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(0, f"the server answered {status} to the upgrade")
        self.status, self.headers = status, headers


def as_http(url: str) -> str:
    return url.replace("ws", "http", 1) if url.startswith("ws") else url


class WebSocket:
    """Holds one connection, for one thread. A broken one raises OSError, or FrameError for bad frames."""

    def __init__(self, url: str, seconds: float) -> None:
        self._parser = FrameParser(_MOST_IN_MESSAGE)
        with Wait(Deadline(float("inf")), seconds) as wait:
            self._socket = open_route(route_to(as_http(url)), wait)
            try:
                self._parser.feed(_upgrade(self._socket, url))
            except BaseException:
                wait.aborts_with(None)
                self._socket.close()
                raise

    def _limit(self, seconds: float) -> None:
        getattr(self._socket, "outer", self._socket).settimeout(seconds)  # as in `guard`

    def send(self, data: bytes, opcode: int = BINARY) -> None:
        self._limit(_SEND_SECONDS)
        self._socket.sendall(encode(Message(opcode, data), os.urandom(4)))

    def receive(self, seconds: float) -> Message | None:
        """Returns the next data message, or None if none is whole in time. It answers pings meanwhile."""
        due = time.monotonic() + seconds
        while True:
            for message in self._parser.messages():
                if message.opcode == CLOSE:
                    raise ConnectionError(0, "the server closed the connection")
                if message.opcode == PING:
                    self.send(message.data, PONG)
                elif message.opcode != PONG:
                    return message
            if (left := due - time.monotonic()) <= 0:
                return None
            self._limit(left)
            with suppress(TimeoutError):
                self._parser.feed(_some(self._socket))

    def close(self) -> None:
        with suppress(OSError):
            self.send(_NORMAL_CLOSURE, CLOSE)
        self._socket.close()


def _some(sock: socket.socket) -> bytes:
    if not (block := sock.recv(_BLOCK)):
        raise ConnectionError(0, "the connection was cut")
    return block


def _upgrade(sock: socket.socket, url: str) -> bytes:
    """Carries out the handshake, and returns the bytes that came after it."""
    parts, key = urlsplit(url), base64.b64encode(os.urandom(16)).decode()
    headers = {"Host": parts.netloc, "Upgrade": "websocket", "Connection": "Upgrade"}
    headers |= {
        "Sec-WebSocket-Key": key,
        "Sec-WebSocket-Version": "13",
        "User-Agent": f"batchcode/{__version__}",
    }
    lines = [f"GET {parts.path or '/'}{'?' * bool(parts.query)}{parts.query} HTTP/1.1"]
    sock.sendall("\r\n".join([*lines, *map(": ".join, headers.items()), "", ""]).encode())
    received = b""
    while b"\r\n\r\n" not in received and len(received) < _MOST_IN_HEAD:
        received += _some(sock)
    # From memory, as a reader on the socket would keep the first frames in its own buffer.
    stream = io.BytesIO(received)
    source: Any = SimpleNamespace(makefile=lambda _mode: stream)
    try:
        (response := http.client.HTTPResponse(source)).begin()
    except http.client.HTTPException:
        raise ConnectionError(0, "the server's answer is not HTTP") from None
    found = {name.lower(): value for name, value in response.getheaders()}
    if response.status != 101:
        raise Refused(response.status, found)
    proof = hashlib.sha1((key + _ACCEPT_SUFFIX).encode(), usedforsecurity=False).digest()
    if found.get("sec-websocket-accept") != base64.b64encode(proof).decode():
        raise ConnectionError(0, "the server's answer is not that of a WebSocket")
    return stream.read()
