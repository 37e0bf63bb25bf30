"""Repeats a request for as long as that may help."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from batchcode.net.fault import Fault, Remedy
from batchcode.net.gate import Gate
from batchcode.net.leash import Leash

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0


class Policy(NamedTuple):
    retries: int
    share_seconds: float = 0  # see Gate.pace
    on_wait: Callable[[Fault], None] | None = None


def persist(attempt: Callable[[], T], gate: Gate, leash: Leash, policy: Policy) -> T:
    attempts = spent = 0
    seen = gate.successes
    while True:
        leash.check()
        gate.pace(leash, policy.share_seconds)
        gate.enter(leash)
        attempts += 1
        try:
            result = attempt()
        except Fault as fault:
            pause = _pause(fault, attempts)
            free = _leave(gate, fault, pause, seen)
            seen, spent = gate.successes, spent + (not free)
            if spent > policy.retries or fault.remedy not in (
                Remedy.RETRY,
                Remedy.SLOW_DOWN,
                Remedy.RECONNECT,
            ):
                fault.where.update(retries=attempts - 1, attempts=attempts)
                if fault.remedy is Remedy.RECONNECT:
                    fault.remedy = Remedy.STOP_ENDPOINT  # it has never answered
                raise
            if policy.on_wait:
                policy.on_wait(fault)
            leash.sleep(
                pause + random.uniform(0, min(pause, _LONGEST_PAUSE) / 4)
            )  # so that retries fall out of step
        except BaseException:
            gate.leave(succeeded=False)
            raise
        else:
            gate.leave(succeeded=True)
            return result


def _pause(fault: Fault, attempts: int) -> float:
    backoff = min(_LONGEST_PAUSE, _FIRST_PAUSE * (1 << min(attempts - 1, 8)))
    return backoff if fault.wait is None else max(fault.wait, 0.02)


def _leave(gate: Gate, fault: Fault, pause: float, successes_seen: int) -> bool:
    """Returns whether the failure is no fault of this request's, and so does not use up a retry."""
    if fault.remedy is Remedy.SLOW_DOWN:
        return gate.leave_refused(pause) or gate.successes > successes_seen
    gate.leave(succeeded=False)
    return fault.remedy is Remedy.RECONNECT and gate.has_answered
