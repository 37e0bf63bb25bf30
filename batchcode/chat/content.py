"""Lays out all that can be scrolled in a tab: its transcript, and after that what is still under way."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from batchcode.chat.markdown import markdown, plain_rows
from batchcode.chat.tab import Tab
from batchcode.chat.transcript import text_rows
from batchcode.chat.wrap import Line

_WELCOME = "Type a message. @ attaches a file, /batch runs many agents, and /help lists the rest."
_EMPTY = {"running": "", "queued": "Its task has not begun. A message that you send now follows its prompt."}
_DIFF_STYLES = {"+": "added", "-": "removed", "@": "dim"}


class Content(NamedTuple):
    """Holds a tab's lines, and which of them are in view."""

    lines: list[Line]
    top: int
    below: int  # how many are hidden after those in view


def _under_way(tab: Tab, width: int) -> Iterator[list[Line]]:
    if tab.prompt:
        yield list(text_rows(tab.prompt, width, "user", "> "))
    if tab.reply.strip():
        yield list(markdown(tab.reply, width))
    waiting = (*(("steer: ", text) for text in tab.steers), *(("next: ", text) for text in tab.follow_ups))
    if rows := [row for lead, text in waiting for row in text_rows(text, width, "dim", lead)]:
        yield rows


@functools.lru_cache(maxsize=2)
def _question_rows(tool: str, detail: str, width: int) -> list[Line]:
    styles = _DIFF_STYLES if detail.startswith("--- ") else {}
    rows = list(plain_rows(f"Allow {tool}?", width, "warning"))
    for line in detail.split("\n"):
        rows += plain_rows(line, width, styles.get(line[:1], "plain"), "  ")
    return rows


def content_of(tab: Tab, width: int, room: int, is_unfolded: bool) -> Content:
    """Unless it was scrolled, the view follows the end; but a question is shown from its start."""
    lines = tab.transcript.lines(width, is_unfolded)[:]
    question = _question_rows(tab.question.tool, tab.question.detail, width) if tab.question else []
    for block in filter(None, (*_under_way(tab, width), question)):
        lines += [(), *block] if lines else block
    lines = lines or list(text_rows(_EMPTY.get(tab.status, _WELCOME), width, "dim"))
    last = max(0, len(lines) - room)
    top = min(last, len(lines) - len(question) if tab.top is None else tab.top)
    return Content(lines, top, last - top)
