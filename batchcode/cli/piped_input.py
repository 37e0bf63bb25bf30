"""Reads the standard input of `ask`, which a calling program may have left open with nothing to send."""

import os
import select
import sys
from contextlib import suppress

from batchcode.documents.reading import MAX_FILE_BYTES
from batchcode.documents.text import read_stream
from batchcode.failure import Failure

PATIENCE_SECONDS = 3


def is_readable(descriptor: int, seconds: float) -> bool:
    """Says whether a read would not block, after waiting up to so long for that."""
    waiter = select.poll()
    waiter.register(descriptor, select.POLLIN)
    return bool(waiter.poll(seconds * 1000))


class PipedInput:
    """Holds what standard input had, or knows that it stayed silent."""

    def __init__(self, is_awaited: bool) -> None:
        """Unless it `is_awaited`, a terminal is not read, and a silent pipe is given up."""
        self.data, self.is_given_up = b"", False
        if sys.stdin is None or (sys.stdin.isatty() and not is_awaited):
            return
        if is_awaited or is_readable(0, PATIENCE_SECONDS):
            self.data = read_stream(sys.stdin.buffer, "Standard input", MAX_FILE_BYTES)
        else:
            self.is_given_up = True

    def lateness(self) -> Failure | None:
        """Returns the failure if input has come after it was given up."""
        if self.is_given_up and not self.data and is_readable(0, 0):
            with suppress(OSError):  # a caller that has closed its socket sends nothing
                self.data = os.read(0, 1)
        if not (self.is_given_up and self.data):
            return None
        cause = (
            f"Standard input came after more than {PATIENCE_SECONDS} seconds, so the model did not get it."
        )
        return Failure("STDIN_LATE", cause, "Ask again with - after the prompt, which waits for it.")
