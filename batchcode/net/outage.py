"""Pauses the requests to an endpoint while all of them fail, and lets one at a time find out if it is back."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from batchcode.deadline import Deadline
from batchcode.net.fault import Fault, Remedy, backoff

_TASKS = 2  # different ones must fail
_FAILURES = 8  # in a row; fewer will do once a task has no retry left
_TRIAL_EVERY = 4  # of the failed probes
_NEVER = float("inf")


class Caller(NamedTuple):
    """Describes a task to the endpoint's outage."""

    outage: "Outage"
    deadline: Deadline  # also tells tasks apart
    on_pause: Callable[[], None]
    try_plain_request: Callable[[], bool]  # says whether a request with nothing of the task in it succeeds


class Outage:
    """Tracks one group of runs' failures at one endpoint. Time in a pause does not count against a task."""

    def __init__(self) -> None:
        self.paused_at: float | None = None
        self._lock = threading.Lock()
        self._failed: set[Deadline] = set()  # since the last success
        self._at_fault: set[Deadline] = set()  # their requests fail while others work
        self._failures = self._probes = 0
        self._first_failure = self._next_probe = 0.0
        self._waiting: deque[threading.Event] = deque()
        self._prober: Deadline | None = None
        self._stop: Fault | None = None

    @contextmanager
    def turn(self, caller: Caller) -> Iterator[None]:
        """Waits until the caller may send. Leaving it with no exception says that the request succeeded."""
        try:
            if self.paused_at is not None:
                caller.on_pause()
                with caller.deadline.paused() as endless:
                    self._wait(caller, endless)
            started = time.monotonic()
            yield
            self._at_fault.discard(caller.deadline)
            if self._failed and started > self._first_failure:  # an older one says nothing about now
                self._end()
        finally:
            if self._prober is caller.deadline:
                with self._lock:
                    self._prober = None
                    self._wake()

    def _wait(self, caller: Caller, endless: Deadline) -> None:
        self._waiting.append(turn := threading.Event())
        try:
            while True:
                with self._lock:
                    turn.clear()
                    if self._stop:
                        raise self._stop.copy()
                    if self.paused_at is None:
                        return
                    is_next = self._waiting[0] is turn and not self._prober
                    if (delay := self._next_probe - time.monotonic() if is_next else _NEVER) <= 0:
                        self._prober = caller.deadline
                        return
                endless.wait(turn, delay)
        finally:
            with self._lock:
                self._waiting.remove(turn)
                self._wake()

    def note_failure(self, caller: Caller, fault: Fault, is_last_try: bool) -> bool:
        """Returns whether the endpoint is paused, so that the failure costs no retry. Call it within `turn`."""
        if self._prober is caller.deadline:
            return self._probe_failed(caller, fault)
        with self._lock:
            if self.paused_at is None and caller.deadline not in self._at_fault:
                now = time.monotonic()
                self._first_failure = self._first_failure if self._failed else now
                self._failed.add(caller.deadline)
                self._failures += 1
                if len(self._failed) >= _TASKS and (is_last_try or self._failures >= _FAILURES):
                    self.paused_at, self._next_probe = now, now + backoff(fault, 1)
            elif self.paused_at is not None:
                self._failed.add(caller.deadline)
            return self.paused_at is not None

    def _probe_failed(self, caller: Caller, fault: Fault) -> bool:
        self._probes += 1
        # A few rows that always fail look just like an outage, once no other is being sent.
        is_due = self._probes % _TRIAL_EVERY == 2 and fault.remedy is not Remedy.RECONNECT
        if is_due and caller.try_plain_request():
            self._at_fault |= {caller.deadline, *self._failed}
            self._end()
            return False
        with self._lock:
            now, longest = time.monotonic(), caller.deadline.seconds
            give_up_at = (self.paused_at or now) + longest
            self._next_probe = min(now + backoff(fault, self._probes + 1), give_up_at)
            if now >= give_up_at:
                cause = f"Every request has failed for {longest:g} seconds, the task timeout. {fault.cause}"
                self._stop = Fault(
                    fault.code, cause, "Resume once the provider is back.", Remedy.STOP_ENDPOINT
                )
                self._stop.where.update(fault.where)
        return True

    def _end(self) -> None:
        with self._lock:
            self.paused_at, self._stop, self._failed, self._failures, self._probes = None, None, set(), 0, 0
            self._wake()

    def _wake(self) -> None:
        if self._waiting:  # each wakes the next as it leaves
            self._waiting[0].set()
