"""Lays out light Markdown: headings, lists, quotes, fenced code, and bold, italic and code within a line."""

import functools
import re
from collections.abc import Iterator

from batchcode.chat.wrap import Line, Span, drawable, wrapped

_FENCE = re.compile(r" *(`{3,}|~{3,})([^`]*)")
_BLOCK = re.compile(r"(?P<heading>#{1,6} +)|(?P<quote>> ?)|(?P<bullet> *[-*+] +)|(?P<number> *[0-9]+[.)] +)")
_INLINE = re.compile(
    r"`(?P<code>[^`]+)`|(?<![\w*])\*\*(?P<bold>[^\s*](?:[^*]*[^\s*])?)\*\*|(?<![\w*])\*(?P<italic>[^\W\d](?:[^*`]*\w)?)\*(?![\w*])"
)


def markdown(text: str, width: int) -> Iterator[Line]:
    fence = ""
    for line in text.strip("\n").replace("\r\n", "\n").split("\n"):
        found = _FENCE.fullmatch(line)
        if found and (not fence or (found[1].startswith(fence) and not found[2].strip())):
            fence = "" if fence else found[1]
            yield from plain_rows(line, width, "dim")
        else:
            yield from plain_rows(line, width, "code") if fence else _prose_rows(line, width)


@functools.lru_cache(maxsize=1 << 15)  # a reply is laid out again as each piece of it arrives
def plain_rows(line: str, width: int, style: str, lead: str = "") -> tuple[Line, ...]:
    return tuple(wrapped([Span(drawable(line), style)], width, Span(lead, style)))


@functools.lru_cache(maxsize=1 << 15)
def _prose_rows(line: str, width: int) -> tuple[Line, ...]:
    line, lead, style = drawable(line), "", "plain"
    if block := _BLOCK.match(line):
        line, style = line[block.end() :], "heading" if block["heading"] else "plain"
        lead = "│ " if block["quote"] else block["number"] or re.sub(r"[-*+] +", "• ", block["bullet"] or "")
    return tuple(wrapped(_spans(line, style), width, Span(lead, "dim")))


def _spans(line: str, style: str) -> Iterator[Span]:
    at = 0
    for found in _INLINE.finditer(line):
        yield Span(line[at : found.start()], style)
        yield Span(found[kind := str(found.lastgroup)], kind)
        at = found.end()
    yield Span(line[at:], style)
