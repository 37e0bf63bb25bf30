"""Passes the gateway's diagnostics on with their time, and holds back one that keeps coming."""

import threading
import time
from collections.abc import Callable

from batchcode import codec
from batchcode.failure import Diagnostic

_QUIET_SECONDS, _MOST_KNOWN = 60, 1000


class Log:
    """Writes one line at a time, for any thread."""

    def __init__(self, write: Callable[[Diagnostic], None]) -> None:
        self._write, self._lock = write, threading.Lock()
        self._last: dict[Diagnostic, float] = {}

    def __call__(self, entry: Diagnostic) -> None:
        with self._lock:
            if entry.level != "info":  # a damaged job would otherwise be reported at every tick
                if time.monotonic() - self._last.get(entry, float("-inf")) < _QUIET_SECONDS:
                    return
                if len(self._last) >= _MOST_KNOWN:
                    self._last.clear()
                self._last[entry] = time.monotonic()
            self._write(entry._replace(where=(("time", codec.timestamp()), *entry.where)))
