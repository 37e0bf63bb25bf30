"""Limits that hold across all the batches of one long-lived process."""

from __future__ import annotations

import threading
from collections.abc import Iterable

from batchcode.context.exchange import Usage
from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.net.http import Network
from batchcode.net.rate_limiter import RateLimiter
from batchcode.runner.budget import Budget, Reservation
from batchcode.settings.merge import Effective


class _Pool(Budget):
    def reserve(self, effective: Effective, size: int, deadline: Deadline) -> Reservation:
        least = self.estimate(effective, size).least
        too_many = self.tokens is not None and self.spent.total + least.total > self.tokens
        if too_many or (self.cost is not None and self._spent_cost + (least.cost or 0) > self.cost):
            raise self._refusal(least)  # without closing the pool: another batch's smaller request may fit
        return super().reserve(effective, size, deadline)

    def _refusal(self, wanted: Usage) -> Failure:
        failure = super()._refusal(wanted)
        cause = failure.cause.replace("The batch", "The server")
        return Failure(failure.code, cause, "Only its operator can grant more.")


class _Share(Budget):
    """A batch's own budget, whose every request must fit the pool too."""

    def __init__(self, pool: _Pool, tokens: int | None, cost: float | None, earlier: Iterable[Usage]) -> None:
        super().__init__(tokens, cost)
        self.is_set, self._pool = self.is_set or pool.is_set, pool
        self._pooled: dict[int, Reservation] = {}  # by the identity of the batch's own reservation
        for usage in earlier:
            super().add(usage)

    def add(self, usage: Usage) -> None:
        super().add(usage)
        self._pool.add(usage)

    def learn(self, effective: Effective, size: int, usage: Usage) -> None:
        super().learn(effective, size, usage)
        self._pool.learn(effective, size, usage)

    def reserve(self, effective: Effective, size: int, deadline: Deadline) -> Reservation:
        own = super().reserve(effective, size, deadline)
        try:
            self._pooled[id(own)] = self._pool.reserve(effective, size, deadline)
        except Failure as failure:
            if failure.code == "BUDGET_EXCEEDED":
                self.exceeded = self.exceeded or Failure(failure.code, failure.cause, failure.next_step)
            self.release(own)
            raise
        return own

    def release(self, reservation: Reservation | None) -> None:
        self._pool.release(self._pooled.pop(id(reservation), None))
        super().release(reservation)


class _JointNetwork(Network):
    """Its connections are one batch's, and its gates everyone's."""

    def __init__(self, gates: dict[tuple[str, str], RateLimiter], most: int) -> None:
        super().__init__()
        self._limiters, self._most = gates, most

    def limiter(self, url: str, key: str) -> RateLimiter:
        return self._limiters.get((url, key)) or self._limiters.setdefault(
            (url, key), RateLimiter(self._most)
        )


class Commons:
    """One budget, one rate control and at most `parallel` requests in flight to an endpoint."""

    def __init__(self, parallel: int, budget_tokens: int | None, budget_cost: float | None) -> None:
        self.parallel = parallel
        self.pool = _Pool(budget_tokens, budget_cost)
        self._limiters: dict[tuple[str, str], RateLimiter] = {}
        self._members = 0
        self._lock = threading.Lock()

    def join(self) -> Network:
        with self._lock:
            self._members += 1
            return _JointNetwork(self._limiters, self.parallel)

    def leave(self) -> None:
        with self._lock:
            self._members -= 1
            if not self._members:
                self._limiters = {}  # what they knew of an outage must not outlast it

    def share(self, tokens: int | None, cost: float | None, earlier: Iterable[Usage]) -> Budget:
        """`earlier` is what the batch spent before now, which counts against its own limits only."""
        return _Share(self.pool, tokens, cost, earlier)
