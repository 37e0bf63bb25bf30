"""Limits the rate and concurrency of the requests that share one endpoint and key."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from batchcode.deadline import Deadline
from batchcode.net.fault import Fault

_MAX_FAILED_RAISES = 4
_NEVER = float("inf")


class Ticket(NamedTuple):
    """A Ticket records how many requests were in flight, and had succeeded, when a request was admitted."""

    ahead: int
    successes: int


class RateLimiter:
    """A RateLimiter admits requests in arrival order, as many at a time as the server accepts.

    Throttling cuts the limit to the requests that the server did accept. Successes raise it again: slowly
    after a raise that was throttled, and faster while raises hold. Only the head of the queue watches the
    clock, so a pause or a per-minute limit applies to all requests and allows no bursts.
    """

    def __init__(self, ceiling: float = float("inf")) -> None:
        self.limit = self._ceiling = ceiling
        self.in_flight = 0
        self.successes = 0
        self.last_fault: Fault | None = None  # the last throttling or outage, until a request succeeds
        self._lock = threading.Lock()
        self._queue: deque[threading.Event] = deque()
        self._paused_until = self._next_start = 0.0
        self._successes_counted = self._successes_needed = 0  # towards the next raise of the limit
        self._raises = self._failed_raises = 0  # raises since throttling; raises throttled in a row

    def enter(self, deadline: Deadline, share_seconds: float = 0, stops: Sequence[Fault] = ()) -> Ticket:
        """Waits until the request may start, or `stops` has a fault. The next one waits `share_seconds`."""
        with self._lock:
            if not self._queue and self._delay() <= 0:
                return self._admit(share_seconds)
            turn = threading.Event()
            self._queue.append(turn)
        try:
            while True:
                with self._lock:
                    turn.clear()
                    if fault := stops[0] if stops else self._paused_until > deadline.at and self.last_fault:
                        raise fault.copy()
                    delay = self._delay() if self._queue[0] is turn else _NEVER
                    if delay <= 0:
                        return self._admit(share_seconds)
                deadline.wait(turn, delay)
        finally:
            with self._lock:
                self._queue.remove(turn)
                self._wake_head()

    def charge(self, seconds: float) -> None:
        """Delays the next request further, after one turned out to be larger than its estimate."""
        with self._lock:
            self._next_start += max(0, seconds)

    def wake(self) -> None:
        """Has the waiting requests look at their `stops`."""
        with self._lock:
            for turn in self._queue:
                turn.set()

    def leave(self, succeeded: bool) -> None:
        with self._lock:
            self.in_flight -= 1
            if succeeded:
                self.successes += 1
                self.last_fault = None
                self._grow()
            self._wake_head()

    def leave_throttled(self, ticket: Ticket, pause: float) -> bool:
        """Lowers the limit and returns whether others are in flight. If none is, all wait for `pause`."""
        with self._lock:
            self.in_flight -= 1
            # A 429 can be read late, after some of the requests that were accepted have finished.
            taken = min(ticket.ahead, self.in_flight + self.successes - ticket.successes)
            self.limit = max(1, min(self.limit, max(self.in_flight, taken)))
            if self._raises:
                self._failed_raises = min(self._failed_raises + 1, _MAX_FAILED_RAISES)
            self._successes_counted = self._raises = 0
            self._successes_needed = int(self.limit) * 4 << self._failed_raises
            if not self.in_flight:
                self._paused_until = max(self._paused_until, time.monotonic() + pause)
            self._wake_head()
            return self.in_flight > 0

    def _delay(self) -> float:
        if self.in_flight >= self.limit:
            return _NEVER
        return max(self._paused_until, self._next_start) - time.monotonic()

    def _admit(self, share_seconds: float) -> Ticket:
        self._next_start = time.monotonic() + share_seconds
        self.in_flight += 1
        return Ticket(self.in_flight - 1, self.successes)

    def _grow(self) -> None:
        self._successes_counted += 1
        if self._queue and self._successes_counted >= self._successes_needed and self.limit < self._ceiling:
            self.limit += 1
            self._successes_counted, self._successes_needed = 0, self._successes_needed // 2
            self._raises += 1
            if self._raises > 1:
                self._failed_raises = 0

    def _wake_head(self) -> None:
        if self._queue:
            self._queue[0].set()
