"""Retries a failed request, with backoff, while the error may be temporary."""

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
_RETRYABLE = (Remedy.RETRY, Remedy.SLOW_DOWN, Remedy.RECONNECT)


class Endpoint:
    """An Endpoint holds what one group of runs has learnt of a server, and the process's limiter for it."""

    def __init__(self, limiter: RateLimiter) -> None:
        self.limiter, self.has_answered = limiter, False
        self.stops: list[Fault] = []

    def stop(self, fault: Fault) -> None:
        """Makes the group's waiting and later requests raise the fault."""
        self.stops.append(fault)
        self.limiter.wake()


class RetryPolicy(NamedTuple):
    """A RetryPolicy sets how often a request is retried, how it is paced, and who is told of each wait."""

    retries: int
    share_seconds: float = 0  # see RateLimiter.enter
    on_wait: Callable[[Fault], None] | None = None


def with_retries(attempt: Callable[[], T], endpoint: Endpoint, deadline: Deadline, policy: RetryPolicy) -> T:
    try:
        return _retry(attempt, endpoint, deadline, policy)
    except Failure as failure:
        if failure.code != "TASK_TIMEOUT" or not (last_fault := endpoint.limiter.last_fault):
            raise
        cause = f"{failure.cause} Last seen: {last_fault.cause}"
        raise Failure(failure.code, cause, last_fault.next_step) from None


def _retry(attempt: Callable[[], T], endpoint: Endpoint, deadline: Deadline, policy: RetryPolicy) -> T:
    limiter, attempts, spent = endpoint.limiter, 0, 0
    seen = limiter.successes
    while True:
        deadline.check()
        if endpoint.stops:
            raise endpoint.stops[0].copy()
        ticket = limiter.enter(deadline, policy.share_seconds, endpoint.stops)
        attempts += 1
        try:
            result = attempt()
        except Fault as fault:
            pause = _pause(fault, attempts)
            if fault.remedy in (Remedy.SLOW_DOWN, Remedy.RECONNECT):
                limiter.last_fault = fault.copy()
            free = _leave(endpoint, ticket, fault, pause, seen)
            seen, spent = limiter.successes, spent + (not free)
            too_late = fault.wait is not None and time.monotonic() + fault.wait > deadline.at
            if too_late or spent > policy.retries or fault.remedy not in _RETRYABLE:
                fault.where.update(retries=attempts - 1, attempts=attempts)
                if not endpoint.has_answered and _is_unreachable(fault, attempts):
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


def _is_unreachable(fault: Fault, attempts: int) -> bool:
    """Returns whether the server seems down. Repeated errors count: a dead forwarded port still connects."""
    return fault.remedy is Remedy.RECONNECT or (fault.code == "API_NETWORK_ERROR" and attempts > 1)


def _jitter(pause: float) -> float:
    """Returns a random extra pause, so that clients do not all retry at once."""
    return os.urandom(1)[0] / 255 * min(pause, _LONGEST_PAUSE) / 4


def _pause(fault: Fault, attempts: int) -> float:
    backoff = min(_LONGEST_PAUSE, _FIRST_PAUSE * (1 << min(attempts - 1, 8)))
    return backoff if fault.wait is None else max(fault.wait, 0.02)


def _leave(endpoint: Endpoint, ticket: Ticket, fault: Fault, pause: float, successes_seen: int) -> bool:
    """Leaves the limiter, and returns whether load or an outage caused the failure, which spends no retry."""
    limiter = endpoint.limiter
    if fault.remedy is Remedy.SLOW_DOWN:
        return limiter.leave_throttled(ticket, pause) or limiter.successes > successes_seen
    limiter.leave(succeeded=False)
    return fault.remedy is Remedy.RECONNECT and endpoint.has_answered
