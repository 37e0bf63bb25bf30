"""Edits a text of several lines, with a history of earlier ones."""

import re
from typing import NamedTuple

from batchcode.chat.messages import Key
from batchcode.chat.wrap import cells, drawable, pieces

_JOINER = "\u200d"
_ALIASES = {
    **{"ctrl+a": "home", "ctrl+e": "end", "ctrl+b": "left", "ctrl+f": "right", "ctrl+d": "delete"},
    **{"ctrl+p": "up", "ctrl+n": "down", "ctrl+left": "alt+left", "ctrl+right": "alt+right"},
    **{"ctrl+j": "shift+enter", "ctrl+enter": "shift+enter"},
}
_ERASES_TO = {"backspace": "left", "delete": "right", "ctrl+w": "alt+left", "ctrl+u": "home", "ctrl+k": "end"}


class EditorView(NamedTuple):
    """Holds the rows around the cursor, and where the cursor is in them."""

    rows: list[str]
    row: int
    column: int


class Editor:
    """Holds a text and a cursor, which moves over a character together with its combining marks."""

    def __init__(self, history: list[str] | None = None) -> None:
        self.text, self.cursor, self.history = "", 0, [] if history is None else history
        self._back, self._draft = 0, ""  # how far it has gone into the history, and the text before that
        self._erased = ""  # for Ctrl+Y

    def set(self, text: str) -> None:
        self.text, self.cursor = text, len(text)

    def take(self) -> str:
        """Empties the editor, and returns its text, which the history keeps."""
        text, self._back = self.text, 0
        if text.strip() and self.history[-1:] != [text]:
            self.history.append(text)
        self.set("")
        return text

    def replace(self, start: int, end: int, text: str) -> None:
        self.text, self.cursor = self.text[:start] + text + self.text[end:], start + len(text)

    def press(self, key: Key) -> None:
        name = _ALIASES.get(key.name, key.name)
        if name in ("text", "shift+enter"):
            self.replace(self.cursor, self.cursor, key.text if name == "text" else "\n")
        elif name in ("up", "down"):
            self._move_vertically(name == "up")
        elif name in _ERASES_TO:
            start, end = sorted((self.cursor, self._place(_ERASES_TO[name])))
            self._erased = self.text[start:end] if name.startswith("ctrl") else self._erased
            self.replace(start, end, "")
        elif name == "ctrl+y":
            self.replace(self.cursor, self.cursor, self._erased)
        else:
            self.cursor = self._place(name)

    def _place(self, motion: str) -> int:
        text, at = self.text, self.cursor
        if motion in ("left", "right"):
            at += (step := 1 if motion == "right" else -1)
            while 0 < at < len(text) and (not cells(drawable(text[at])) or text[at - 1] == _JOINER):
                at += step
            return max(0, min(at, len(text)))
        if motion == "home":
            return text.rfind("\n", 0, at) + 1
        if motion == "end":
            return f"{text}\n".index("\n", at)
        if motion in ("alt+left", "alt+right"):
            is_back = motion == "alt+left"
            size = len(re.findall(r"^\s*\S*", text[:at][::-1] if is_back else text[at:])[0])
            return at - size if is_back else at + size
        return at

    def _move_vertically(self, is_up: bool) -> None:
        start, end = self._place("home"), self._place("end")
        if start == 0 if is_up else end == len(self.text):
            return self._recall(self._back + (1 if is_up else -1))
        column, self.cursor = cells(self.text[start : self.cursor]), start - 1 if is_up else end + 1
        start, end = self._place("home"), self._place("end")
        self.cursor = start + (len(pieces(self.text[start:end], column)[0]) if column else 0)
        return None

    def _recall(self, back: int) -> None:
        if 0 <= back <= len(self.history):
            self._draft = self._draft if self._back else self.text
            self._back = back
            self.set(self.history[-back] if back else self._draft)

    def view(self, width: int, most_rows: int) -> EditorView:
        start, end = self._place("home"), self._place("end")
        above = self.text[:start].rsplit("\n", most_rows + 1)[-most_rows - 1 : -1]
        below = self.text[end:].split("\n", most_rows + 1)[1 : most_rows + 1]
        before, own, after = (
            [row for line in lines for row in pieces(drawable(line), width)]
            for lines in (above, [self.text[start:end] + " "], below)  # the cursor needs a cell at the end
        )
        row, offset = 0, len(drawable(self.text[start : self.cursor]))
        while offset >= len(own[row]):
            row, offset = row + 1, offset - len(own[row])
        rows, column, row = [*before, *own, *after], cells(own[row][:offset]), row + len(before)
        first = max(0, row + 1 - most_rows, min(row - most_rows // 2, len(rows) - most_rows))
        return EditorView(rows[first : first + most_rows], row - first, column)
