"""Turns the bytes from a terminal into keys. It does no I/O, so a sequence may be cut anywhere."""

import codecs
import re

from batchcode.chat.messages import Key
from batchcode.documents.text import with_plain_line_ends

_PASTE, _PASTE_END = "\x1b[200~", "\x1b[201~"
_ESCAPE_SECONDS, _SEQUENCE_SECONDS = 0.05, 3
_TOKEN = re.compile(r"(?s)[^\x00-\x1f\x7f]+|\x1b\x1b?(?:\[[0-?]*[ -/]*[@-~]|O[@-~])|\x1b[^\x1b]?|.")
_UNFINISHED = re.compile(r"\x1b\x1b?(?:\[[0-?]*[ -/]*|O)?\Z")
_ARROWS = {"A": "up", "B": "down", "C": "right", "D": "left", "H": "home", "F": "end"}
_NUMBERED = {1: "home", 3: "delete", 4: "end", 5: "pageup", 6: "pagedown", 7: "home", 8: "end"}
_MODIFIERS = {2: "shift", 3: "alt", 5: "ctrl"}
_NAMES = {
    **{chr(code): f"ctrl+{chr(code + 96)}" for code in range(1, 27)},
    **{"\r": "enter", "\t": "tab", "\x7f": "backspace", "\b": "backspace", "\x1b": "escape"},
    **{"\x1b\r": "alt+enter", "\x1b\n": "alt+enter", "\x1b\x7f": "ctrl+w", "\x1bOM": "enter"},
    **{"\x1bb": "alt+left", "\x1bf": "alt+right"},
    **{f"\x1b{form}{letter}": name for letter, name in _ARROWS.items() for form in "[O"},
    **{f"\x1b[{number}~": name for number, name in _NUMBERED.items()},
    **{
        f"\x1b[1;{code}{key}": f"{held}+{name}"
        for key, name in _ARROWS.items()
        for code, held in _MODIFIERS.items()
    },
    **{
        form % code: f"{held}+enter"
        for form in ("\x1b[13;%du", "\x1b[27;%d;13~")
        for code, held in _MODIFIERS.items()
    },
}


class KeyDecoder:
    """Keeps what may be the start of a longer sequence until more comes, or `flush` says that none will."""

    def __init__(self) -> None:
        self._decode, self._pending = codecs.getincrementaldecoder("utf-8")("replace").decode, ""

    @property
    def patience(self) -> float:
        """Returns the seconds of silence after which `flush` is due."""
        return _SEQUENCE_SECONDS if self._pending.strip("\x1b") else _ESCAPE_SECONDS

    def feed(self, data: bytes) -> list[Key]:
        text, at, keys = self._pending + self._decode(data), 0, list[Key]()
        while not _UNFINISHED.match(text, at) and (token := _TOKEN.match(text, at)):
            if token[0] == _PASTE:
                if (end := text.find(_PASTE_END, at)) < 0:
                    break
                keys.append(Key("text", with_plain_line_ends(text[token.end() : end])))
                at = end + len(_PASTE_END)
                continue
            if token[0] in _NAMES:
                keys.append(Key(_NAMES[token[0]]))
            elif token[0][0] >= " ":
                keys.append(Key("text", token[0]))
            at = token.end()
        self._pending = text[at:]
        return keys

    def flush(self) -> list[Key]:
        """Takes an ESC for the Escape key, and a paste that has lost its end for whole."""
        pending, self._pending = self._pending, ""
        if pending.startswith(_PASTE):
            return self.feed(f"{pending}{_PASTE_END}".encode())
        return [Key("escape")] if pending and not pending.strip("\x1b") else []
