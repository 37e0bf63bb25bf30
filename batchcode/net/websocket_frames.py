"""Turns bytes into WebSocket messages and back, as a client under RFC 6455. It does no I/O."""

from collections.abc import Iterator
from typing import NamedTuple

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
_FINAL, _RESERVED, _MASKED = 0x80, 0x70, 0x80
_LENGTH_BYTES = {126: 2, 127: 8}
_MOST_IN_CONTROL = 125


class FrameError(ValueError):
    """Says how the other end has broken the protocol."""


class Message(NamedTuple):
    """Holds a whole data message, or a control frame."""

    opcode: int
    data: bytes


def encode(message: Message, mask: bytes) -> bytes:
    """Returns the message as one frame. `mask` is four random bytes."""
    size = len(message.data)
    mark = size if size < 126 else 126 if size < 1 << 16 else 127
    length = size.to_bytes(_LENGTH_BYTES[mark], "big") if mark in _LENGTH_BYTES else b""
    masked = int.from_bytes(message.data, "big") ^ int.from_bytes((mask * (size // 4 + 1))[:size], "big")
    return bytes([_FINAL | message.opcode, _MASKED | mark]) + length + mask + masked.to_bytes(size, "big")


class FrameParser:
    """Joins a server's frames into messages of up to `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._buffer = max_bytes, bytearray()
        self._opcode, self._parts = CONTINUATION, bytearray()  # of a message that has begun

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def messages(self) -> Iterator[Message]:
        """Yields those that are whole by now, and raises FrameError at the first bad frame."""
        while (span := self._payload_span()) and len(self._buffer) >= span.stop:
            is_final, opcode, payload = self._buffer[0] & _FINAL, self._buffer[0] & 15, self._buffer[span]
            del self._buffer[: span.stop]
            if opcode >= CLOSE:
                yield Message(opcode, bytes(payload))
                continue
            self._opcode = opcode or self._opcode
            self._parts += payload
            if is_final:
                whole = Message(self._opcode, bytes(self._parts))
                self._opcode, self._parts = CONTINUATION, bytearray()
                yield whole

    def _payload_span(self) -> slice | None:
        """Checks the next frame's head, before any of its payload is kept."""
        if len(self._buffer) < 2:
            return None
        first, second = self._buffer[:2]
        opcode, mark = first & 15, second & 127
        if (
            first & _RESERVED
            or second & _MASKED
            or opcode not in (CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG)
        ):
            raise FrameError("a frame has a mask, a reserved bit or an unknown type")
        if opcode >= CLOSE and (mark > _MOST_IN_CONTROL or not first & _FINAL):
            raise FrameError("a control frame is long or split")
        if opcode < CLOSE and bool(opcode) == bool(self._opcode):
            raise FrameError("the parts of a message are out of order")
        if len(self._buffer) < (start := 2 + _LENGTH_BYTES.get(mark, 0)):
            return None
        size = int.from_bytes(self._buffer[2:start], "big") if mark in _LENGTH_BYTES else mark
        if opcode < CLOSE and len(self._parts) + size > self._max_bytes:
            raise FrameError(f"a message has more than {self._max_bytes} bytes")
        return slice(start, start + size)
