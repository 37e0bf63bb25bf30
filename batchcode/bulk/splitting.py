"""Cuts a long text where a reader would pause, and puts consecutive parts together up to a size."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from batchcode.context.tokens import fitting_start

T = TypeVar("T")
# Best first: a page's end, a heading, a paragraph, a line, a sentence, a word.
_BREAKS = (r"\f", r"\n(?=#{1,6} )", r"\n[ \t]*\n", r"\n", r"[.!?]\s|[。！？]", r"\s")


def split_text(text: str, tokens: int) -> Iterator[str]:
    """Yields parts of at most so many tokens, which together are the whole text."""
    start = 0
    while start < len(text):
        part = fitting_start(text[start : start + 4 * tokens], tokens)
        if start + len(part) < len(text):
            part = part[: _last_break(part)]
        start += len(part)
        yield part


def _last_break(text: str) -> int:
    """Looks only beyond the first third, as a break before that would leave a part too small to be worth a request."""
    for pattern in _BREAKS:
        if ends := [found.end() for found in re.compile(pattern).finditer(text, len(text) // 3)]:
            return ends[-1]
    return len(text)


def grouped(items: Iterable[T], size_of: Callable[[T], int], most: int, least: int = 1) -> list[list[T]]:
    """Returns runs of items whose sizes add up to `most`, or more where a run would not have `least` items."""
    groups, used = list[list[T]](), 0
    for item in items:
        size = size_of(item)
        if not groups or (used + size > most and len(groups[-1]) >= least):
            groups.append([])
            used = 0
        groups[-1].append(item)
        used += size
    return groups
