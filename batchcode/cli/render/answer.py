"""Prints an answer on standard output while it arrives."""

import os
import re

from batchcode.cli import terminal

_UNFINISHED_ESCAPE = r"(?:(?:\x1b\[|\x9b)[0-?]*[ -/]*|\x1b[\]PX^_][^\x07\x1b\n]*\x1b?|\x1b[ -/]*)\Z"


def _printable(text: str) -> str:
    """For a terminal, takes escape codes out of the whole text, as one may be spread over several pieces."""
    return (terminal.without_escapes(re.sub(_UNFINISHED_ESCAPE, "", text)) if os.isatty(1) else text).strip()


class AnswerPrinter:
    """Holds back white space at both ends, so that all it prints for a reply equals the stored answer."""

    def __init__(self) -> None:
        self.has_reader = True
        self._printed = ""  # of the reply at hand
        self._last = ""  # what was printed of the one before

    @property
    def is_mid_line(self) -> bool:
        return bool(self._printed)

    def show(self, text: str) -> None:
        """Takes all that the reply at hand has so far."""
        text = _printable(text)
        if not text.startswith(self._printed):  # what came first has turned out to be thinking
            self.end_reply()
        if new := text[len(self._printed) :]:
            gap = "\n" if self._last and not self._printed else ""
            self._printed = text  # first, as Ctrl-C may come the moment that it is seen
            self._write(gap + new)

    def end_reply(self) -> None:
        if self._printed:
            self._write("\n")
            self._last, self._printed = self._printed, ""

    def finish(self, answer: str) -> None:
        """Ends the line, and prints the answer unless it is what was printed last."""
        self.end_reply()
        if _printable(answer) != self._last:
            self._write("\n" * bool(self._last) + answer + "\n")

    def _write(self, text: str) -> None:
        self.has_reader = self.has_reader and terminal.write(text)
