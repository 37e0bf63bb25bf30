"""Rate control, shared by every task on one endpoint and key."""

from __future__ import annotations

import threading
import time
from collections import deque

from batchcode.net.fault import Fault
from batchcode.net.leash import Leash

_MAX_STRIKES = 4


class Gate:
    """Admits requests in the order that they came, as many at a time as the server is seen to take.

    A refusal cuts the limit to the requests still in flight, which the server did take. Successes raise it
    again: slowly after a raise that was refused, and ever faster while raises hold.
    """

    def __init__(self) -> None:
        self.limit = float("inf")
        self.in_flight = 0
        self.successes = 0
        self.has_answered = False
        self.trouble: Fault | None = None  # the last refusal or outage, until a request succeeds
        self.stopped: Fault | None = None  # for a service whose callers give up together
        self._lock = threading.Lock()
        self._queue: deque[threading.Event] = deque()
        self._closed_until = 0.0
        self._next_start = 0.0
        self._credit = self._price = 0  # successes towards the next raise, and how many it takes
        self._raises = self._strikes = 0  # raises since the last refusal; raises refused in a row

    def pace(self, leash: Leash, share_seconds: float) -> None:
        """Spaces requests evenly under a per-minute allowance, of which this one takes the given share."""
        if share_seconds:
            with self._lock:
                start = max(self._next_start, time.monotonic())
                self._next_start = start + share_seconds
            leash.sleep(start - time.monotonic())

    def charge(self, seconds: float) -> None:
        """Adds to the last share, once a request is known to have been larger than its estimate."""
        with self._lock:
            self._next_start += max(0, seconds)

    def enter(self, leash: Leash) -> None:
        with self._lock:
            turn = threading.Event() if self._queue or self.in_flight >= self.limit else None
            if turn:
                self._queue.append(turn)
            else:
                self.in_flight += 1
        try:
            if turn:
                leash.wait(turn)
            while (pause := self._closed_until - time.monotonic()) > 0:
                if self.trouble and self._closed_until > leash.deadline:
                    raise self.trouble.copy()
                leash.sleep(pause)
        except BaseException:
            with self._lock:
                if turn and turn in self._queue:
                    self._queue.remove(turn)
                else:
                    self._release()
            raise

    def leave(self, succeeded: bool) -> None:
        with self._lock:
            if succeeded:
                self.successes += 1
                self.trouble = None
                self._grow()
            self._release()

    def leave_refused(self, pause: float) -> bool:
        """Returns whether other requests are in flight. With none, nobody starts until the pause is over."""
        with self._lock:
            others = self.in_flight - 1
            self.limit = max(1, min(self.limit, others))
            if self._raises:
                self._strikes = min(self._strikes + 1, _MAX_STRIKES)
            self._credit = self._raises = 0
            self._price = int(self.limit) * 4 << self._strikes
            if not others:
                self._closed_until = max(self._closed_until, time.monotonic() + pause)
            self._release()
            return others > 0

    def _grow(self) -> None:
        self._credit += 1
        if self._queue and self._credit >= self._price:
            self.limit += 1
            self._credit, self._price = 0, self._price // 2
            self._raises += 1
            if self._raises > 1:
                self._strikes = 0

    def _release(self) -> None:
        self.in_flight -= 1
        while self._queue and self.in_flight < self.limit:
            self.in_flight += 1
            self._queue.popleft().set()
