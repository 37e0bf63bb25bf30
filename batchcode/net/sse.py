"""Parses a stream of server-sent events."""

_BOM = b"\xef\xbb\xbf"


class EventStream:
    """An EventStream splits bytes into events before decoding, as a read can end inside a character."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, block: bytes) -> list[bytes]:
        if not block:
            return []
        if self._after_cr:
            block = block.removeprefix(b"\n")
        self._after_cr = block.endswith(b"\r")
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = block.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        events, data = [], self._data
        for line in lines:
            if line.startswith(b"data: "):
                data.append(line[6:])
            elif not line:
                if data:
                    events.append(b"\n".join(data))
                    data.clear()
            else:
                field, _, value = line.removeprefix(_BOM).partition(b":")
                if field == b"data":
                    data.append(value.removeprefix(b" "))
        return events

    def unfinished(self) -> bytes:
        """Returns the data of a last event that the stream ended without its blank line."""
        return b"".join(self.feed(b"\n\n"))
