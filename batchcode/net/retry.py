"""Repeats a request for as long as that may help."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import TypeVar

from batchcode.failure import Failure
from batchcode.net.fault import Fault, Remedy
from batchcode.net.gate import Gate, Ticket
from batchcode.net.leash import Leash
from batchcode.values import NamedTuple

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0
_PASSING = (Remedy.RETRY, Remedy.SLOW_DOWN, Remedy.RECONNECT)


class Policy(NamedTuple):
    retries: int
    share_seconds: float = 0  # see Gate.enter
    on_wait: Callable[[Fault], None] | None = None


def persist(attempt: Callable[[], T], gate: Gate, leash: Leash, policy: Policy) -> T:
    try:
        return _persist(attempt, gate, leash, policy)
    except Failure as failure:
        if failure.code != "TASK_TIMEOUT" or not (trouble := gate.trouble):
            raise
        raise Failure(
            failure.code, f"{failure.cause} Last seen: {trouble.cause}", trouble.next_step
        ) from None


def _persist(attempt: Callable[[], T], gate: Gate, leash: Leash, policy: Policy) -> T:
    attempts = spent = 0
    seen = gate.successes
    while True:
        leash.check()
        if gate.stopped:
            raise gate.stopped.copy()
        ticket = gate.enter(leash, policy.share_seconds)
        attempts += 1
        try:
            result = attempt()
        except Fault as fault:
            pause = _pause(fault, attempts)
            if fault.remedy in (Remedy.SLOW_DOWN, Remedy.RECONNECT):
                gate.trouble = fault.copy()
            free = _leave(gate, ticket, fault, pause, seen)
            seen, spent = gate.successes, spent + (not free)
            too_late = fault.wait is not None and time.monotonic() + fault.wait > leash.deadline
            if too_late or spent > policy.retries or fault.remedy not in _PASSING:
                fault.where.update(retries=attempts - 1, attempts=attempts)
                if not gate.has_answered and _shows_absence(fault, attempts):
                    fault.remedy = Remedy.STOP_ENDPOINT
                raise
            if policy.on_wait:
                policy.on_wait(fault)
            leash.sleep(pause + _jitter(pause))
        except BaseException:
            gate.leave(succeeded=False)
            raise
        else:
            gate.leave(succeeded=True)
            return result


def _shows_absence(fault: Fault, attempts: int) -> bool:
    """A forwarded port with nothing behind it takes connections, so repeated silence counts too."""
    return fault.remedy is Remedy.RECONNECT or (fault.code == "API_NETWORK_ERROR" and attempts > 1)


def _jitter(pause: float) -> float:
    """So that retries fall out of step."""
    return os.urandom(1)[0] / 255 * min(pause, _LONGEST_PAUSE) / 4


def _pause(fault: Fault, attempts: int) -> float:
    backoff = min(_LONGEST_PAUSE, _FIRST_PAUSE * (1 << min(attempts - 1, 8)))
    return backoff if fault.wait is None else max(fault.wait, 0.02)


def _leave(gate: Gate, ticket: Ticket, fault: Fault, pause: float, successes_seen: int) -> bool:
    """Returns whether the failure is no fault of this request's, and so does not use up a retry."""
    if fault.remedy is Remedy.SLOW_DOWN:
        return gate.leave_refused(ticket, pause) or gate.successes > successes_seen
    gate.leave(succeeded=False)
    return fault.remedy is Remedy.RECONNECT and gate.has_answered
