"""An HTTP/1.1 response: bytes in, its head and body out.

http.client reads a stream one chunk a call and its head through the email package. For model replies, which
are mostly tiny chunks, that cost more than all that we do with them.
"""

from __future__ import annotations

import re

_HEAD_BYTES = 1 << 18
_HEAD_END = re.compile(rb"\n\r?\n")


class Framing:
    """Raises ValueError for a head that is not HTTP's. A body that is not framed rightly is `broken`."""

    def __init__(self) -> None:
        self.status = 0  # until the head is whole
        self.headers: dict[str, str] = {}
        self.done = self.broken = self.keeps_alive = False
        self._rest = b""
        self._chunked = self._in_trailer = False
        self._left: int | None = None  # of the body or the chunk; None if only the connection's end tells

    def feed(self, data: bytes) -> bytes:
        """No data means that the connection has ended."""
        if not data:
            self.done = bool(self.status) and (self._left is None or self._in_trailer)
            self.broken, self.keeps_alive = not self.done, False
            return b""
        data, self._rest = self._rest + data, b""
        while not self.status:
            data = data.lstrip(b"\r\n")  # some servers send a line end after the previous body
            if not (end := _HEAD_END.search(data)):
                if len(data) > _HEAD_BYTES or not b"HTTP/".startswith(data[:5]):
                    raise ValueError
                self._rest = data
                return b""
            self._read_head(data[: end.start()].decode("latin-1"))
            data = data[end.end() :]
        if self._left is None:
            return data
        if self._chunked:
            return self._unchunk(data, self._left)
        self.keeps_alive &= len(data) <= self._left
        data = data[: self._left]
        self._left -= len(data)
        self.done = not self._left
        return data

    def _read_head(self, head: str) -> None:
        first, *lines = head.split("\n")
        version, code, *_ = first.split(None, 2)
        if not version.startswith("HTTP/1.") or not 100 <= int(code) <= 999:
            raise ValueError
        if int(code) < 200:
            return  # an interim response: the real one follows
        fields = (line.partition(":") for line in lines)
        self.status, self.headers = int(code), {name.lower(): value.strip() for name, _, value in fields}
        length = self.headers.get("content-length", "")
        if self.status in (204, 304):
            self._left = 0
        elif "chunked" in self.headers.get("transfer-encoding", "").lower():
            self._left, self._chunked = 0, True
        elif length.isdecimal():
            self._left = int(length)
        wish = self.headers.get("connection", "").lower()
        self.keeps_alive = "close" not in wish and (version != "HTTP/1.0" or "keep-alive" in wish)

    def _unchunk(self, data: bytes, left: int) -> bytes:
        pieces, position = [], 0
        while True:
            if left:
                pieces.append(data[position : position + left])
                position, left = position + left, left - len(pieces[-1])
            if (end := data.find(b"\n", position)) < 0:
                break
            line, position = data[position:end], end + 1
            if line == b"\r" or not line:  # after a chunk's data, or after the trailer
                if self._in_trailer:
                    self.done, self.keeps_alive = True, self.keeps_alive and position == len(data)
                    break
            elif not self._in_trailer:
                try:
                    left = int(line.partition(b";")[0], 16)
                except ValueError:
                    left = -1
                if left < 0:
                    self.broken = True
                    break
                self._in_trailer = not left
        self._left, self._rest = left, data[position:]
        self.broken |= len(self._rest) > _HEAD_BYTES
        return b"".join(pieces)
