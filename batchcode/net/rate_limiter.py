"""Rate control, shared by every task on one endpoint and key."""

from __future__ import annotations

import threading
import time
from collections import deque
from typing import NamedTuple

from batchcode.deadline import Deadline
from batchcode.net.fault import Fault

_MAX_STRIKES = 4
_NEVER = float("inf")


class Ticket(NamedTuple):
    """How things stood when a request was let in."""

    ahead: int
    successes: int


class RateLimiter:
    """Admits requests in the order that they came, as many at a time as the server is seen to take.

    A refusal cuts the limit to the requests that the server did take. Successes raise it again: slowly after
    a raise that was refused, and ever faster while raises hold. Only the head of the queue watches the clock,
    so a pause or a per-minute allowance holds for all, and nobody saves up a turn for later.
    """

    def __init__(self, ceiling: float = float("inf")) -> None:
        self.limit = self._ceiling = ceiling
        self.in_flight = 0
        self.successes = 0
        self.has_answered = False
        self.trouble: Fault | None = None  # the last refusal or outage, until a request succeeds
        self.stopped: Fault | None = None  # for a service whose callers give up together
        self._lock = threading.Lock()
        self._queue: deque[threading.Event] = deque()
        self._closed_until = self._next_start = 0.0
        self._credit = self._price = 0  # successes towards the next raise, and how many it takes
        self._raises = self._strikes = 0  # raises since the last refusal; raises refused in a row

    def enter(self, deadline: Deadline, share_seconds: float = 0) -> Ticket:
        """Waits for a place. The next request then waits out this one's share of a per-minute allowance."""
        with self._lock:
            if not self._queue and self._delay() <= 0:
                return self._admit(share_seconds)
            turn = threading.Event()
            self._queue.append(turn)
        try:
            while True:
                with self._lock:
                    turn.clear()
                    if hopeless := self.stopped or (self._closed_until > deadline.at and self.trouble):
                        raise hopeless.copy()
                    delay = self._delay() if self._queue[0] is turn else _NEVER
                    if delay <= 0:
                        return self._admit(share_seconds)
                deadline.wait(turn, delay)
        finally:
            with self._lock:
                self._queue.remove(turn)
                self._wake_head()

    def charge(self, seconds: float) -> None:
        """Adds to the last share, once a request is known to have been larger than its estimate."""
        with self._lock:
            self._next_start += max(0, seconds)

    def stop(self, fault: Fault) -> None:
        with self._lock:
            self.stopped = fault
            self._wake_head()

    def leave(self, succeeded: bool) -> None:
        with self._lock:
            self.in_flight -= 1
            if succeeded:
                self.successes += 1
                self.trouble = None
                self._grow()
            self._wake_head()

    def leave_refused(self, ticket: Ticket, pause: float) -> bool:
        """Returns whether other requests are in flight. With none, nobody starts until the pause is over."""
        with self._lock:
            self.in_flight -= 1
            # A refusal can be read late, when some of the requests that were taken instead have finished.
            taken = min(ticket.ahead, self.in_flight + self.successes - ticket.successes)
            self.limit = max(1, min(self.limit, max(self.in_flight, taken)))
            if self._raises:
                self._strikes = min(self._strikes + 1, _MAX_STRIKES)
            self._credit = self._raises = 0
            self._price = int(self.limit) * 4 << self._strikes
            if not self.in_flight:
                self._closed_until = max(self._closed_until, time.monotonic() + pause)
            self._wake_head()
            return self.in_flight > 0

    def _delay(self) -> float:
        if self.in_flight >= self.limit:
            return _NEVER
        return max(self._closed_until, self._next_start) - time.monotonic()

    def _admit(self, share_seconds: float) -> Ticket:
        self._next_start = time.monotonic() + share_seconds
        self.in_flight += 1
        return Ticket(self.in_flight - 1, self.successes)

    def _grow(self) -> None:
        self._credit += 1
        if self._queue and self._credit >= self._price and self.limit < self._ceiling:
            self.limit += 1
            self._credit, self._price = 0, self._price // 2
            self._raises += 1
            if self._raises > 1:
                self._strikes = 0

    def _wake_head(self) -> None:
        if self._queue:
            self._queue[0].set()
