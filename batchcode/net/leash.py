"""Deadlines and cancellation for every wait.

Sockets stay blocking. Whoever waits registers a way to be woken, and one watchdog thread uses it when
the time is up, so a trickling server is caught as surely as a silent one.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from batchcode.failure import Failure

_PATROL_SECONDS = 0.05


class Watchdog:
    """One per batch."""

    def __init__(self) -> None:
        self.reason: Failure | None = None  # set once the batch is cancelled
        self._watches: set[Watch] = set()
        self._turn = threading.Lock()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._patrol, daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closed.set()

    def cancel(self, reason: Failure) -> None:
        self.reason = self.reason or reason
        for watch in list(self._watches):
            watch.expire()

    def _patrol(self) -> None:
        while not self._closed.wait(_PATROL_SECONDS):
            now = time.monotonic()
            for watch in list(self._watches):
                if now >= watch.due:
                    watch.expire()


class Leash:
    """One task's deadline, and its tie to the batch."""

    def __init__(self, watchdog: Watchdog, seconds: float) -> None:
        self.watchdog, self.seconds = watchdog, seconds
        self.deadline = time.monotonic() + seconds
        self._has_turn = False

    def take_turn(self) -> None:
        """Tasks do their short stretches of work between two waits one at a time.

        Otherwise each small system call hands the GIL to another thread, at a fifth of a batch's time. Nothing
        depends on it for correctness. Call it only with no other lock held.
        """
        if not self._has_turn:
            self.watchdog._turn.acquire()
            self._has_turn = True

    def end_turn(self) -> None:
        """Before anything that may take long. Every Watch does it."""
        if self._has_turn:
            self._has_turn = False
            self.watchdog._turn.release()

    def check(self) -> None:
        if reason := self.watchdog.reason:
            raise Failure(reason.code, reason.cause, reason.next_step)
        if time.monotonic() >= self.deadline:
            hint = "Raise --task-timeout-seconds if it needs longer."
            raise Failure("TASK_TIMEOUT", f"The task ran for its {self.seconds:g} seconds.", hint)

    def wait(self, event: threading.Event, seconds: float = float("inf")) -> bool:
        """Whether the event came in time. It must be this caller's own, as the watchdog sets it too."""
        with Watch(self, float("inf"), event.set) as watch:
            came = event.wait(max(0, min(seconds, self.deadline - time.monotonic(), threading.TIMEOUT_MAX)))
        self.check()
        return came and not watch.expired

    def sleep(self, seconds: float) -> None:
        if seconds > 0:
            self.wait(threading.Event(), seconds)


class Watch:
    """A wait that `abort` can end from another thread."""

    def __init__(self, leash: Leash, seconds: float, abort: Callable[[], object] | None = None) -> None:
        self.leash, self.seconds, self._abort = leash, seconds, abort
        self.expired = False
        self._guard = threading.Lock()  # so that no abort reaches a descriptor that was closed and reused
        self.extend()

    def extend(self, seconds: float | None = None) -> None:
        self.due = min(self.leash.deadline, time.monotonic() + (self.seconds if seconds is None else seconds))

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

    def __enter__(self) -> Watch:
        self.leash.end_turn()
        self.leash.watchdog._watches.add(self)
        if self.leash.watchdog.reason:
            self.expire()
        return self

    def __exit__(self, *_: object) -> None:
        self.leash.watchdog._watches.discard(self)
        with self._guard:
            self._abort = None


class Latch:
    """Something that happens once and that many tasks wait for, each on its own leash."""

    def __init__(self) -> None:
        self.is_open = False
        self._waiters: list[threading.Event] = []

    def open(self) -> None:
        self.is_open = True
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            waiter.set()

    def wait(self, leash: Leash, seconds: float = float("inf")) -> bool:
        if not self.is_open:
            waiter = threading.Event()
            self._waiters.append(waiter)
            if not self.is_open:
                leash.wait(waiter, seconds)
        return self.is_open
