"""Tracks one tools/call request while it is in flight."""

import threading
import time
from collections.abc import Callable
from typing import Any

_HEARTBEAT_SECONDS = 10  # hosts may give up on a request that stays silent


class PendingCall:
    """Sends a call's progress and its answer, and passes its cancellation on to its batch."""

    def __init__(self, token: str | int | None, send: Callable[[dict[str, Any]], None]) -> None:
        self.cancelled = False
        self._token, self._send = token, send
        self._lock = threading.Lock()
        self._stop: Callable[[], None] | None = None
        self._done, self._beats, self._reported = -1, 0, 0.0

    def send(self, message: dict[str, Any]) -> None:
        """Sends a message about the request, unless that is cancelled."""
        with self._lock:
            if not self.cancelled:
                self._send(message)

    def stops_with(self, stop: Callable[[], None]) -> None:
        self._stop = stop
        if self.cancelled:
            stop()

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
        if self._stop:
            self._stop()

    def progress(self, done: int, total: int) -> None:
        """Reports progress. The figure must rise every time, so a heartbeat adds a growing fraction of a task."""
        if self._token is None:
            return
        if done > self._done:
            self._done, self._beats = done, 0
        elif self._done < total and time.monotonic() - self._reported >= _HEARTBEAT_SECONDS:
            self._beats += 1
        else:
            return
        self._reported = time.monotonic()
        figure = self._done + self._beats / (self._beats + 100) if self._beats else self._done
        text = f"{self._done} of {total} tasks have ended"
        params = {"progressToken": self._token, "progress": figure, "total": total, "message": text}
        self.send({"method": "notifications/progress", "params": params})
