"""Passes the gateway's diagnostics on with their time, and holds back one that keeps coming."""

import threading
import time
from collections.abc import Callable

from batchcode import codec
from batchcode.failure import Diagnostic

_QUIET_SECONDS, _MOST_KNOWN = 60, 1000
_STANDING_SECONDS = 3  # longer than the pause before any failed step is tried again


class Log:
    """Writes one line at a time, for any thread."""

    def __init__(self, write: Callable[[Diagnostic], None]) -> None:
        self._write, self._lock = write, threading.Lock()
        self._last: dict[Diagnostic, float] = {}
        self._troubles: dict[Diagnostic, float] = {}

    def trouble(self, entry: Diagnostic) -> None:
        """Logs an error that keeps some work from being done, and that comes again for as long as it does."""
        self(entry)
        with self._lock:
            self._troubles[entry] = time.monotonic()

    def standing(self) -> tuple[str, ...]:
        """Returns the texts of the first few troubles that have not passed."""
        with self._lock:
            since = time.monotonic() - _STANDING_SECONDS
            self._troubles = {entry: last for entry, last in self._troubles.items() if last > since}
            return tuple(f"{entry.code}: {entry.text}" for entry in self._troubles)[:5]

    def __call__(self, entry: Diagnostic) -> None:
        with self._lock:
            if entry.level != "info":  # a damaged job would otherwise be reported at every tick
                if time.monotonic() - self._last.get(entry, float("-inf")) < _QUIET_SECONDS:
                    return
                if len(self._last) >= _MOST_KNOWN:
                    self._last.clear()
                self._last[entry] = time.monotonic()
            self._write(entry._replace(where=(("time", codec.timestamp()), *entry.where)))
