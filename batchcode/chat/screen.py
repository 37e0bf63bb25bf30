"""Draws frames with curses, and leaves the terminal as it found it."""

import curses
import locale
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from batchcode.chat.messages import Resized
from batchcode.chat.view import Frame
from batchcode.failure import Failure

_PASTE_MODE_ON, _PASTE_MODE_OFF = b"\x1b[?2004h", b"\x1b[?2004l"
_STYLES = {  # each with its colour, and what it looks like apart from that
    "plain": (None, curses.A_NORMAL),
    "bold": (None, curses.A_BOLD),
    "italic": (None, curses.A_UNDERLINE),
    "dim": (None, curses.A_DIM),
    "marked": (None, curses.A_REVERSE),
    "heading": (curses.COLOR_MAGENTA, curses.A_BOLD),
    "user": (curses.COLOR_BLUE, curses.A_BOLD),
    "code": (curses.COLOR_GREEN, curses.A_NORMAL),
    "accent": (curses.COLOR_CYAN, curses.A_NORMAL),
    "added": (curses.COLOR_GREEN, curses.A_NORMAL),
    "removed": (curses.COLOR_RED, curses.A_NORMAL),
    "warning": (curses.COLOR_YELLOW, curses.A_BOLD),
    "error": (curses.COLOR_RED, curses.A_BOLD),
}


def _require_cursor_control() -> None:
    with suppress(curses.error):
        curses.setupterm()
        if curses.tigetstr("cup"):
            return
    cause = f"The chat cannot draw on a terminal of the type {os.environ.get('TERM', '')!a}."
    raise Failure("TERMINAL_REQUIRED", cause, "Set TERM=xterm-256color, or use `batchcode ask`.")


def _attributes() -> dict[str, int]:
    attributes = {name: attribute for name, (_, attribute) in _STYLES.items()}
    if curses.has_colors() and not os.environ.get("NO_COLOR"):
        with suppress(curses.error):  # without a default background, colours would paint their own
            curses.start_color()
            curses.use_default_colors()
            for pair, (name, (colour, _)) in enumerate(_STYLES.items(), 1):
                if colour is not None:
                    curses.init_pair(pair, colour, -1)
                    attributes[name] |= curses.color_pair(pair)
    return attributes


class Screen:
    """Has the terminal in raw mode within its `with` block. Keys are read apart from it, as plain bytes."""

    def __init__(self) -> None:
        self.is_suspended = False

    def __enter__(self) -> "Screen":
        with suppress(locale.Error):  # curses goes by the locale, and all our text is UTF-8
            locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
        _require_cursor_control()
        try:
            self._window = curses.initscr()
            curses.raw()
            curses.noecho()
            curses.nonl()  # so that Enter and Ctrl+J differ
            curses.typeahead(-1)
            self._attributes = _attributes()
            os.write(1, _PASTE_MODE_ON)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError, curses.error):  # the terminal may be gone
            os.write(1, _PASTE_MODE_OFF)
            curses.endwin()

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Lends the terminal to another program."""
        self.is_suspended = True
        self.__exit__()
        try:
            yield
        finally:
            os.write(1, _PASTE_MODE_ON)
            self.redraw()
            self._window.refresh()
            self.is_suspended = False

    def redraw(self) -> None:
        self._window.clearok(True)

    def size(self) -> Resized:
        """Returns the terminal's size now, and fits curses to it."""
        columns, lines = os.get_terminal_size(1)
        size = Resized(columns or 80, lines or 24)
        if self._window.getmaxyx() != size[::-1]:
            curses.resizeterm(size.height, size.width)
            self.redraw()
        return size

    def draw(self, frame: Frame) -> None:
        window = self._window
        for number, line in enumerate(frame.rows):
            # It reports writing the last cell, and a screen that has just shrunk.
            with suppress(curses.error):
                window.move(number, 0)
                window.clrtoeol()
                for text, style in line:
                    window.addstr(text, self._attributes[style])
        with suppress(curses.error):
            window.move(*frame.cursor)
        window.refresh()
