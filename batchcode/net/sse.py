"""Parses a stream of server-sent events."""

_BOM = b"\xef\xbb\xbf"


class EventStream:
    """An EventStream splits bytes into events before decoding, as a read can end inside a character."""

    def __init__(self, last_id: bytes = b"", retry_seconds: float = 1) -> None:
        """Takes what an earlier connection of the same stream left."""
        self.last_id, self.retry_seconds = last_id, retry_seconds
        self._id = last_id  # it counts only once its event is whole, or a resume would skip that event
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
            if not line:
                self.last_id = self._id
                if data:
                    events.append(b"\n".join(data))
                    data.clear()
            elif line[:6] == b"data: ":
                data.append(line[6:])
            elif not line.startswith(b"event:"):  # common, and of no use
                field, _, value = line.removeprefix(_BOM).partition(b":")
                if field == b"data":
                    data.append(value.removeprefix(b" "))
                elif field == b"id" and b"\0" not in value:
                    self._id = value.removeprefix(b" ")
                elif field == b"retry" and value.removeprefix(b" ").isdigit():
                    self.retry_seconds = float(value) / 1000
        return events

    def unfinished(self) -> bytes:
        """Returns the data of a last event that the stream ended without its blank line."""
        kept = self.last_id, self.retry_seconds  # the last line may be cut short
        data = b"".join(self.feed(b"\n\n"))
        self.last_id, self.retry_seconds = kept
        return data
