"""Lays out all that can be scrolled in a tab: its transcript, and after that what is still under way."""

from collections.abc import Iterator

from batchcode.chat.markdown import markdown
from batchcode.chat.tab import Tab
from batchcode.chat.transcript import detail_rows, text_rows
from batchcode.chat.wrap import Line

_WELCOME = "Type a message. @ attaches a file, /batch runs many agents, and /help lists the rest."
_EMPTY = {"running": "", "queued": "Its task has not begun. A message that you send now follows its prompt."}


def _under_way(tab: Tab, width: int) -> Iterator[list[Line]]:
    if tab.prompt:
        yield list(text_rows(tab.prompt, width, "user", "> "))
    if tab.reply.strip():
        yield list(markdown(tab.reply, width))
    waiting = (*(("steer: ", text) for text in tab.steers), *(("next: ", text) for text in tab.follow_ups))
    if rows := [row for lead, text in waiting for row in text_rows(text, width, "dim", lead)]:
        yield rows
    if tab.question:
        yield [
            *text_rows(f"Allow {tab.question.tool}?", width, "warning"),
            *detail_rows(tab.question.detail, width),
        ]


def content_of(tab: Tab, width: int, is_unfolded: bool) -> list[Line]:
    lines = tab.transcript.lines(width, is_unfolded)[:]
    for block in _under_way(tab, width):
        lines += [()] * bool(lines) + block
    return lines or list(text_rows(_EMPTY.get(tab.status, _WELCOME), width, "dim"))
