"""Runs TLS inside TLS, which `ssl` cannot do, for an https endpoint behind an https proxy."""

import io
import socket
import ssl
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_BLOCK = 65536


class NestedTls:
    """NestedTls runs one TLS connection over another, with the socket methods that http.client uses."""

    def __init__(self, outer: socket.socket, context: ssl.SSLContext, host: str) -> None:
        self.outer = outer
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)

    def _drive(self, step: Callable[[], T]) -> T:
        while True:
            try:
                result = step()
            except ssl.SSLWantReadError:
                self._flush()
                if block := self.outer.recv(_BLOCK):
                    self._incoming.write(block)
                else:
                    self._incoming.write_eof()
            else:
                self._flush()
                return result

    def _flush(self) -> None:
        if self._outgoing.pending:
            self.outer.sendall(self._outgoing.read())

    def do_handshake(self) -> None:
        self._drive(self._tls.do_handshake)

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._drive(lambda: self._tls.write(rest[:_BLOCK])) :]  # noqa: B023

    def recv(self, size: int) -> bytes:
        try:
            return self._drive(lambda: self._tls.read(size))
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError):
            return b""  # as on any TLS socket; HTTP's own framing tells whether the end came early

    def makefile(self, _mode: str, size: int = _BLOCK) -> io.BufferedReader:
        return io.BufferedReader(_Reader(self), size)

    def close(self) -> None:
        self.outer.close()


class _Reader(io.RawIOBase):
    def __init__(self, connection: NestedTls) -> None:
        self._connection = connection

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._connection.recv(len(buffer))
        buffer[: len(block)] = block
        return len(block)
