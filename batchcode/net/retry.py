"""Repeats a request for as long as that may help."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.net.fault import Fault, Remedy
from batchcode.net.rate_limiter import RateLimiter, Ticket

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0
_PASSING = (Remedy.RETRY, Remedy.SLOW_DOWN, Remedy.RECONNECT)


class RetryPolicy(NamedTuple):
    retries: int
    share_seconds: float = 0  # see RateLimiter.enter
    on_wait: Callable[[Fault], None] | None = None


def with_retries(
    attempt: Callable[[], T], limiter: RateLimiter, deadline: Deadline, policy: RetryPolicy
) -> T:
    try:
        return _retry(attempt, limiter, deadline, policy)
    except Failure as failure:
        if failure.code != "TASK_TIMEOUT" or not (trouble := limiter.trouble):
            raise
        raise Failure(
            failure.code, f"{failure.cause} Last seen: {trouble.cause}", trouble.next_step
        ) from None


def _retry(attempt: Callable[[], T], limiter: RateLimiter, deadline: Deadline, policy: RetryPolicy) -> T:
    attempts = spent = 0
    seen = limiter.successes
    while True:
        deadline.check()
        if limiter.stopped:
            raise limiter.stopped.copy()
        ticket = limiter.enter(deadline, policy.share_seconds)
        attempts += 1
        try:
            result = attempt()
        except Fault as fault:
            pause = _pause(fault, attempts)
            if fault.remedy in (Remedy.SLOW_DOWN, Remedy.RECONNECT):
                limiter.trouble = fault.copy()
            free = _leave(limiter, ticket, fault, pause, seen)
            seen, spent = limiter.successes, spent + (not free)
            too_late = fault.wait is not None and time.monotonic() + fault.wait > deadline.at
            if too_late or spent > policy.retries or fault.remedy not in _PASSING:
                fault.where.update(retries=attempts - 1, attempts=attempts)
                if not limiter.has_answered and _shows_absence(fault, attempts):
                    fault.remedy = Remedy.STOP_ENDPOINT
                raise
            if policy.on_wait:
                policy.on_wait(fault)
            deadline.sleep(pause + _jitter(pause))
        except BaseException:
            limiter.leave(succeeded=False)
            raise
        else:
            limiter.leave(succeeded=True)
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


def _leave(limiter: RateLimiter, ticket: Ticket, fault: Fault, pause: float, successes_seen: int) -> bool:
    """Returns whether the failure is no fault of this request's, and so does not use up a retry."""
    if fault.remedy is Remedy.SLOW_DOWN:
        return limiter.leave_refused(ticket, pause) or limiter.successes > successes_seen
    limiter.leave(succeeded=False)
    return fault.remedy is Remedy.RECONNECT and limiter.has_answered
