"""Gives every wait a deadline and a way to be cancelled.

Sockets stay blocking. Whoever waits registers a way to be woken, and one watchdog thread uses it when
the time is up, so a trickling server is caught as surely as a silent one.
"""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from batchcode.failure import Failure

_CHECK_SECONDS = 0.05
_waits: set[Wait] = set()


class Cancellation:
    """Stops some work, and all the work of its children."""

    def __init__(self, parent: Cancellation | None = None) -> None:
        self._parent = parent
        self._reasons: list[Failure] = []

    @property
    def reason(self) -> Failure | None:
        """The first reason given here or to a parent; None while the work may go on."""
        return self._reasons[0] if self._reasons else self._parent.reason if self._parent else None

    def cancel(self, reason: Failure) -> None:
        """Ends the work's waits at once. Any thread may call it."""
        self._reasons.append(reason)
        for wait in list(_waits):
            if wait.deadline.cancellation.reason:
                wait.expire()


class Deadline:
    """Holds the time that a piece of work may take, and the cancellation that can end it sooner."""

    def __init__(self, seconds: float, cancellation: Cancellation | None = None) -> None:
        self.seconds, self.at = seconds, time.monotonic() + seconds
        self.cancellation = cancellation or Cancellation()

    def check(self) -> None:
        """Raises if the work is cancelled or out of time."""
        if reason := self.cancellation.reason:
            raise Failure(reason.code, reason.cause, reason.next_step)
        if time.monotonic() >= self.at:
            hint = "Raise --task-timeout-seconds if it needs longer."
            raise Failure("TASK_TIMEOUT", f"The task ran for its {self.seconds:g} seconds.", hint)

    def wait(self, event: threading.Event, seconds: float = float("inf")) -> bool:
        """Returns whether the event came in time. A cancellation sets it too, so no one else may wait on it."""
        with Wait(self, float("inf"), event.set) as wait:
            came = event.wait(max(0, min(seconds, self.at - time.monotonic(), threading.TIMEOUT_MAX)))
        self.check()
        return came and not wait.expired

    def sleep(self, seconds: float) -> None:
        if seconds > 0:
            self.wait(threading.Event(), seconds)

    @contextmanager
    def holding(self, lock: threading.Lock | threading.Semaphore) -> Iterator[None]:
        """Holds the lock, and raises if the work is cancelled or out of time while it waits for it."""
        while not lock.acquire(timeout=0.1):
            self.check()
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def paused(self) -> Iterator[Deadline]:
        """Stops the clock, and gives a deadline that only the cancellation ends."""
        start = time.monotonic()
        try:
            yield Deadline(float("inf"), self.cancellation)
        finally:
            self.at += time.monotonic() - start


class Wait:
    """Guards a blocking call with a timeout of its own. Another thread ends it by calling `abort`."""

    def __init__(self, deadline: Deadline, seconds: float, abort: Callable[[], object] | None = None) -> None:
        self.deadline, self.seconds, self._abort = deadline, seconds, abort
        self.expired = False
        self._guard = threading.Lock()  # so that no abort reaches a descriptor that was closed and reused
        self.extend()

    def extend(self, seconds: float | None = None) -> None:
        self.due = min(self.deadline.at, time.monotonic() + (self.seconds if seconds is None else seconds))

    def aborts_with(self, abort: Callable[[], object] | None) -> None:
        with self._guard:
            self._abort = abort
        if self.expired:
            self.expire()

    def expire(self) -> None:
        with self._guard:
            self.expired = True
            abort, self._abort = self._abort, None
            try:
                if abort:
                    abort()
            except OSError:
                pass  # it had ended by itself

    def __enter__(self) -> Wait:
        has_work = start_watchdog()
        _waits.add(self)
        if not has_work.is_set():
            has_work.set()
        if self.deadline.cancellation.reason:
            self.expire()
        return self

    def __exit__(self, *_: object) -> None:
        _waits.discard(self)
        with self._guard:
            self._abort = None


class Latch:
    """Marks something that happens once and that many tasks wait for, each under its own deadline."""

    def __init__(self) -> None:
        self.is_open = False
        self._waiters: list[threading.Event] = []

    def open(self) -> None:
        self.is_open = True
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            waiter.set()

    def wait(self, deadline: Deadline, seconds: float = float("inf")) -> bool:
        if not self.is_open:
            waiter = threading.Event()
            self._waiters.append(waiter)
            if not self.is_open:
                deadline.wait(waiter, seconds)
        return self.is_open


@functools.cache
def start_watchdog() -> threading.Event:
    """Starts the thread that ends overdue waits, once. It sleeps until the returned event is set."""
    has_work = threading.Event()
    threading.Thread(target=_expire_overdue, args=(has_work,), daemon=True).start()
    return has_work


def _expire_overdue(has_work: threading.Event) -> None:
    while has_work.wait():
        time.sleep(_CHECK_SECONDS)
        now = time.monotonic()
        for wait in list(_waits):
            if now >= wait.due:
                wait.expire()
        if not _waits:
            has_work.clear()
            if _waits:  # one began in between, and saw the event still set
                has_work.set()


# A forked child has neither the thread nor the waits, whose sockets it must leave to its parent.
os.register_at_fork(after_in_child=start_watchdog.cache_clear)
os.register_at_fork(after_in_child=_waits.clear)
