"""Reads and writes the protobuf frames of Feishu's long connection, and joins split ones. It does no I/O."""

from collections.abc import Iterator
from typing import NamedTuple

CONTROL = 0  # the method of pings and pongs
_NUMBER, _BYTES = 0, 2  # wire types
_FIXED_SIZES = {1: 8, 5: 4}
_SERVICE, _METHOD, _HEADER, _PAYLOAD = 3, 4, 5, 8
_MOST_PARTS, _MOST_SPLIT = 1000, 16

Field = tuple[int, int | bytes]


def _varint(number: int) -> bytes:
    groups = [(number >> shift) & 127 for shift in range(0, max(1, number.bit_length()), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """Returns the number, and where it ends."""
    number = 0
    for count, byte in enumerate(data[start : start + 10]):
        number |= (byte & 127) << 7 * count
        if byte < 128:
            return number, start + count + 1
    raise ValueError("a number does not end")


def _fields(data: bytes) -> Iterator[Field]:
    """Leaves out fields of a fixed size, of which a frame has none that we know."""
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        if (kind := tag & 7) in _FIXED_SIZES:
            at += _FIXED_SIZES[kind]
        elif kind in (_NUMBER, _BYTES):
            number, start = _read_varint(data, at)
            at = start + number * (kind == _BYTES)
            yield tag >> 3, number if kind == _NUMBER else data[start:at]
        else:
            raise ValueError("a field has an unknown type")
    if at > len(data):
        raise ValueError("a field is cut short")


def _encoded(*fields: Field) -> bytes:
    return b"".join(
        _varint(number << 3 | _NUMBER) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | _BYTES) + _varint(len(value)) + value
        for number, value in fields
    )


def _header(name: str, value: str) -> Field:
    return _HEADER, _encoded((1, name.encode()), (2, value.encode()))


def _bytes(value: int | bytes) -> bytes:
    if isinstance(value, int):
        raise ValueError("a number stands where text should")
    return value


class Frame(NamedTuple):
    """Holds one frame. It keeps all its fields, as an acknowledgement must repeat them."""

    fields: tuple[Field, ...]
    method: int
    headers: dict[str, str]
    payload: bytes

    @classmethod
    def parse(cls, data: bytes) -> "Frame":
        """Raises ValueError if it is malformed."""
        last = dict(fields := tuple(_fields(data)))
        if not isinstance(method := last.get(_METHOD), int):
            raise ValueError("a frame has no method")
        pairs = (dict(_fields(_bytes(value))) for number, value in fields if number == _HEADER)
        headers = {_bytes(each.get(1, b"")).decode(): _bytes(each.get(2, b"")).decode() for each in pairs}
        return cls(fields, method, headers, _bytes(last.get(_PAYLOAD, b"")))

    def acknowledgement(self, status: int, milliseconds: int) -> bytes:
        kept = (field for field in self.fields if field[0] != _PAYLOAD)
        return _encoded(*kept, _header("biz_rt", str(milliseconds)), (_PAYLOAD, b'{"code":%d}' % status))


def ping(service: int) -> bytes:
    return _encoded((1, 0), (2, 0), (_SERVICE, service), (_METHOD, CONTROL), _header("type", "ping"))


class Joiner:
    """Collects the parts of split payloads. It forgets the oldest unfinished ones, which Feishu sends again."""

    def __init__(self) -> None:
        self._parts: dict[tuple[str, int], dict[int, bytes]] = {}

    def whole(self, frame: Frame) -> bytes | None:
        """Returns the payload that this frame completes, if any. Raises ValueError for an impossible part."""
        count, position = int(frame.headers.get("sum", 1)), int(frame.headers.get("seq", 0))
        if count <= 1:
            return frame.payload
        if not 0 <= position < count <= _MOST_PARTS:
            raise ValueError("a part lies outside its message")
        parts = self._parts.setdefault(key := (frame.headers.get("message_id", ""), count), {})
        parts[position] = frame.payload
        if len(parts) == count:
            return b"".join(part for _, part in sorted(self._parts.pop(key).items()))
        if len(self._parts) > _MOST_SPLIT:
            del self._parts[next(iter(self._parts))]
        return None
