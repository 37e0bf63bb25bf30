"""Limits how many runs work at a time, over a batch and the tasks that it delegates."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from batchcode.deadline import Cancellation

_CHECK_SECONDS = 0.1


class Slots:
    """Lets `width` runs work. One that is cancelled waits for no slot, as it only has its end to record."""

    def __init__(self, width: int) -> None:
        self.width, self._used, self._freed = width, 0, threading.Condition()

    def _take(self, cancellation: Cancellation) -> None:
        with self._freed:
            while self._used >= self.width and not cancellation.reason:
                self._freed.wait(_CHECK_SECONDS)
            self._used += 1

    def _free(self) -> None:
        with self._freed:
            self._used -= 1
            self._freed.notify()

    @contextmanager
    def held(self, cancellation: Cancellation) -> Iterator[None]:
        self._take(cancellation)
        try:
            yield
        finally:
            self._free()

    @contextmanager
    def given_up(self, cancellation: Cancellation) -> Iterator[None]:
        """Frees a run's slot while it waits for others."""
        self._free()
        try:
            yield
        finally:
            self._take(cancellation)
