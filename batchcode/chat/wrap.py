"""Measures and wraps styled text in terminal cells."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from batchcode import codec

_WORD = re.compile(r" +|[!-\u10ff]+|.")  # later scripts, CJK among them, may break anywhere


class Span(NamedTuple):
    """Holds text in one style. It has no control character."""

    text: str
    style: str = "plain"


Line = tuple[Span, ...]


@functools.cache
def _cells_of(char: str) -> int:
    if unicodedata.category(char) in ("Mn", "Me", "Cf") or "\u1160" <= char <= "\u11ff":
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1


def cells(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_cells_of, text))


def drawable(line: str) -> str:
    """Returns one line of anybody's text as it may be drawn: with its escape codes spelt out."""
    return codec.visible(line).replace("\t", "    ").replace("\n", " ")


def pieces(text: str, width: int) -> list[str]:
    """Cuts a text into rows of at most this width, anywhere but ahead of a combining mark."""
    if text.isascii():
        return [text[at : at + width] for at in range(0, len(text), width)] or [""]
    starts, used = [0], 0
    for at, size in enumerate(map(_cells_of, text)):
        if used and used + size > width:
            starts.append(at)
            used = 0
        used += size
    return [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]


def clipped(text: str, width: int) -> str:
    if cells(text) <= width:
        return text
    return f"{pieces(text, width - 1)[0]}…" if width > 2 else "…" * width


def padded(text: str, width: int) -> str:
    text = clipped(text, width)
    return text + " " * (width - cells(text))


def wrapped(spans: Iterable[Span], width: int, lead: Span) -> Iterator[Line]:
    """Breaks a line between words. `lead` opens its first row, and the others are indented as far."""
    lead = lead._replace(text=pieces(lead.text, max(1, width // 2))[0])
    room, row, used = max(2, width - cells(lead.text)), [lead], 0
    for text, style in spans:
        for word in (piece for whole in _WORD.findall(text) for piece in pieces(whole, room)):
            if used + (size := cells(word)) > room:
                yield tuple(row)
                row, used = [Span(" " * cells(lead.text))], 0
                if word.isspace():
                    continue
            used += size
            row[-1:] = (
                [Span(row[-1].text + word, style)] if row[-1].style == style else [row[-1], Span(word, style)]
            )
    yield tuple(row)
