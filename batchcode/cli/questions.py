"""Asks the person at the terminal a question, for `onboard` and for a tool under `confirm`."""

import os
import termios
from collections.abc import Callable
from contextlib import suppress

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.piped_input import is_readable


class Keyboard:
    """Reads lines from the terminal, after a question on standard error."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def find(cls) -> "Keyboard | None":
        """Returns None unless a person would see the question and can answer it. Standard input may be a pipe."""
        with suppress(OSError):
            if os.isatty(2):
                return cls(0 if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY))
        return None

    def forget_typeahead(self) -> None:
        termios.tcflush(self._descriptor, termios.TCIFLUSH)

    def ask(self, question: str, is_moot: Callable[[], bool] = lambda: False) -> str | None:
        """Returns the line, or None after Ctrl-D or once the question is moot."""
        terminal.write_raw(2, codec.utf8(question))
        line = b""
        try:
            while not (is_readable(self._descriptor, 0.1) or is_moot()):
                pass
            line = b"" if is_moot() else os.read(self._descriptor, 65536)
        finally:
            if not line.endswith(b"\n"):
                terminal.err("")
        return line.decode(errors="replace").strip() if line else None

    def require(self, question: str) -> str:
        if (answer := self.ask(question)) is None:
            raise KeyboardInterrupt
        return answer

    def require_unseen(self, question: str) -> str:
        usual = termios.tcgetattr(self._descriptor)
        local_modes = usual[3] & ~termios.ECHO | termios.ECHONL
        try:
            termios.tcsetattr(self._descriptor, termios.TCSANOW, [*usual[:3], local_modes, *usual[4:]])
            return self.require(question)
        finally:
            termios.tcsetattr(self._descriptor, termios.TCSANOW, usual)
