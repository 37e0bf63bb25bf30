"""Keeps a session's steps and the chat's notices in order, and lays them out as lines."""

from collections.abc import Iterable, Iterator, Sequence

from batchcode import codec
from batchcode.chat.markdown import markdown, plain_rows
from batchcode.chat.messages import Notice
from batchcode.chat.wrap import Line, Span, clipped, drawable
from batchcode.context.history import Turn
from batchcode.context.steps import Step, call_line, fields_of, steps_of
from batchcode.context.tokens import estimate

_STYLES = {"notice": "dim", "warning": "warning", "error": "error"}


def text_rows(text: str, width: int, style: str, lead: str = "") -> Iterator[Line]:
    for number, line in enumerate(text.split("\n")):
        yield from plain_rows(line, width, style, " " * len(lead) if number else lead)


def _folded(text: str, width: int, style: str = "dim") -> Line:
    return (Span(clipped(drawable(text), width), style),)


def _unfolded(step: Step) -> str:
    fields = fields_of(step)
    return "\n".join(f"{key}: {codec.cell_text(value)}" for key, value in fields.items()) or step.text


def _tool_rows(step: Step, width: int, is_unfolded: bool) -> Iterator[Line]:
    if is_unfolded:
        if step.kind != "result":
            yield _folded(f"▾ {step.tool or step.kind}", width, "accent")
        yield from text_rows(_unfolded(step), width, "dim", "  ← " if step.kind == "result" else "    ")
    elif step.kind == "call":
        yield _folded(f"▸ {call_line(step)}", width, "accent")
    elif step.kind != "result":
        yield _folded(f"▸ {step.kind}, {len(step.text)} characters", width)
    elif "error" in (fields := fields_of(step)):
        yield _folded(f"  {fields['error']}: {fields.get('message')}", width, "warning")
    elif fields.get("exit_code"):
        yield _folded(f"  exit status {fields['exit_code']}", width, "warning")


def _rows(entry: Step | Notice, width: int, is_unfolded: bool) -> Iterator[Line]:
    if isinstance(entry, Notice):
        yield from text_rows(entry.text, width, _STYLES[entry.kind])
    elif entry.kind in ("input", "message"):
        yield from text_rows(entry.text, width, "user", "> " if entry.kind == "input" else "» ")
    elif entry.kind in ("text", "answer"):
        yield from markdown(entry.text, width) if entry.text.strip() else ()
        yield from text_rows("(cut off; the model will not see it)", width, "dim") if entry.is_cut else ()
    else:
        yield from _tool_rows(entry, width, is_unfolded)


def _stands_apart(entry: Step | Notice) -> bool:
    return isinstance(entry, Notice) or entry.kind in ("input", "message", "text", "answer")


def _identities(turns: Iterable[Turn]) -> list[object]:
    return [(event.id, event.timestamp) for turn in turns for event in turn.events]  # an edit renews the time


class Transcript:
    """Lays each entry out once, for as long as the width and the folding stay."""

    def __init__(self) -> None:
        self._entries: list[Step | Notice] = []
        self.turns: list[Turn] = []
        self.estimated_tokens = 0
        self._layout, self._lines, self._laid_out, self._wants_gap = (0, False), list[Line](), 0, False

    def add(self, turn: Turn) -> list[Step]:
        self.turns.append(turn)
        self._entries += (steps := list(steps_of(turn)))
        self.estimated_tokens += sum(estimate(step.text) for step in steps)
        return steps

    def note(self, notice: Notice) -> None:
        self._entries.append(notice)

    def continued_as(self, turns: Sequence[Turn]) -> "Transcript":
        """Returns a transcript of these turns: this one, with its notices, if they only add to it."""
        transcript = (
            self if _identities(turns[: len(self.turns)]) == _identities(self.turns) else Transcript()
        )
        for turn in turns[len(transcript.turns) :]:
            transcript.add(turn)
        return transcript

    def said(self) -> list[Step]:
        """Returns the person's own messages."""
        return [
            each for each in self._entries if isinstance(each, Step) and each.kind in ("input", "message")
        ]

    def lines(self, width: int, is_unfolded: bool) -> list[Line]:
        if self._layout != (width, is_unfolded):
            self._layout, self._lines, self._laid_out = (width, is_unfolded), [], 0
        for entry in self._entries[self._laid_out :]:
            if rows := list(_rows(entry, width, is_unfolded)):
                has_gap = self._lines and (self._wants_gap or _stands_apart(entry))
                self._lines += [(), *rows] if has_gap else rows
                self._wants_gap = _stands_apart(entry)
        self._laid_out = len(self._entries)
        return self._lines
