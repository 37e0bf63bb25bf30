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
        self._turn_tokens: set[object] = set()  # of the turn that is on; whoever removes it ends the turn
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

    def _end_turn(self, token: object) -> None:
        try:
            self._turn_tokens.remove(token)
        except KeyError:
            return
        self._turn.release()

    def _patrol(self) -> None:
        seen: set[object] = set()
        while not self._closed.wait(_PATROL_SECONDS):
            for token in seen:  # still on since the last round, it is stuck and must not hold up the batch
                self._end_turn(token)
            seen = self._turn_tokens.copy()
            now = time.monotonic()
            for watch in list(self._watches):
                if now >= watch.due:
                    watch.expire()


class Leash:
    """One task's deadline, and its tie to the batch."""

    def __init__(self, watchdog: Watchdog, seconds: float) -> None:
        self.watchdog, self.seconds = watchdog, seconds
        self.deadline = time.monotonic() + seconds
        self._turn_token: object = None

    def take_turn(self) -> None:
        """Tasks do their short stretches of work between two waits one at a time.

        Otherwise each small system call hands the GIL to another thread, at a fifth of a batch's time. Nothing
        depends on it for correctness. The watchdog ends a turn that lasts.
        """
        if self._turn_token is None:
            self.watchdog._turn.acquire()
            self._turn_token = object()
            self.watchdog._turn_tokens.add(self._turn_token)

    def end_turn(self) -> None:
        """Before anything that may take long. Every Watch does it."""
        if self._turn_token is not None:
            self.watchdog._end_turn(self._turn_token)
            self._turn_token = None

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

    def take_turn(self) -> None:
        """The clock stands still meanwhile: waiting for other tasks is no silence of the server's."""
        left, self.due = self.due - time.monotonic(), self.leash.deadline
        self.leash.take_turn()
        self.extend(left)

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
