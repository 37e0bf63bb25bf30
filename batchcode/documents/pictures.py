"""Reads a picture's size from its header, and refuses one that no model can take. Nothing is decoded."""

import struct

from batchcode.documents.kinds import GIF, JPEG, PNG, WEBP
from batchcode.failure import Failure

MAX_PIXELS = 250_000_000
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class _AnimationError(Exception):
    pass


def _png(data: bytes) -> tuple[int, ...]:
    data.rindex(b"IEND")
    return struct.unpack_from(">II", data, data.index(b"IHDR", 12, 16) + 4)


def _jpeg(data: bytes) -> tuple[int, ...]:
    at = 2
    # Segment by segment, as a thumbnail among the metadata has a frame of its own.
    while (marker := data[(at := data.index(b"\xff", at)) + 1]) not in _JPEG_FRAMES:
        at += 1 if marker == 0xFF else 2 + struct.unpack_from(">H", data, at + 2)[0]
    data.index(b"\xff\xd9", at)
    return struct.unpack_from(">HH", data, at + 5)[::-1]


def _palette_bytes(flags: int) -> int:
    return 3 << (flags & 7) + 1 if flags & 0x80 else 0


def _gif(data: bytes) -> tuple[int, ...]:
    at, frames = 13 + _palette_bytes(data[10]), 0
    while (mark := data[at : at + 1]) in (b",", b"!"):
        if (frames := frames + (mark == b",")) > 1:
            raise _AnimationError
        at += 11 + _palette_bytes(data[at + 9]) if mark == b"," else 2
        while length := data[at]:
            at += length + 1
        at += 1
    return struct.unpack_from("<HH", data, 6) if frames else (0, 0)


def _webp(data: bytes) -> tuple[int, ...]:
    if len(data) < struct.unpack_from("<I", data, 4)[0] + 8:
        return 0, 0
    if (form := data[12:16]) == b"VP8 ":
        return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    if form == b"VP8L":
        bits = struct.unpack_from("<I", data, 21)[0]
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if form == b"VP8X" and data[20] & 2:
        raise _AnimationError
    return tuple(int.from_bytes(data[at : at + 3], "little") + 1 if form == b"VP8X" else 0 for at in (24, 27))


def picture_size(data: bytes, kind: str, origin: str) -> tuple[int, int]:
    """Returns the width and the height in pixels."""
    try:
        width, height = {PNG: _png, JPEG: _jpeg, GIF: _gif, WEBP: _webp}[kind](data)
    except _AnimationError:
        cause = f"{origin} is an animation, of which a model would see one frame at most."
        raise Failure("UNSUPPORTED_FILE", cause, "Save the frames that matter as PNG.") from None
    except (ValueError, IndexError, struct.error):
        width = height = 0
    if not (width and height):
        cause = f"{origin} starts like a picture, but is damaged or cut short."
        raise Failure("UNSUPPORTED_FILE", cause, "Copy or save it again.")
    if width * height > MAX_PIXELS:
        cause = f"{origin} has {width}x{height} pixels, over the limit of {MAX_PIXELS // 10**6} million."
        raise Failure("INPUT_TOO_LARGE", cause, "Scale it down.")
    return width, height
