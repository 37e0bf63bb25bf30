"""Keeps a budget that begins anew each day, outlasts a restart, and is shared by the processes of a home."""

import time
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from batchcode import files
from batchcode.agent.budget import Budget, Limits
from batchcode.agent.reservation import Demand
from batchcode.context.exchange import Usage
from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.store.value_file import ValueFile


class _Spent(NamedTuple):
    day: str
    tokens: int = 0
    cost: float = 0.0

    def plus(self, tokens: int, cost: float) -> "_Spent":
        return _Spent(self.day, self.tokens + tokens, round(self.cost + cost, 12))


_FILE = ValueFile(_Spent, "GATEWAY_CORRUPT", "Delete it, which starts today's count at zero.")


class DailyBudget(Budget):
    """Counts from local midnight. Making it raises Failure if the count is damaged."""

    _next_step_if_shared = "The count begins anew at its midnight."

    def __init__(self, home: Home, limits: Limits) -> None:
        super().__init__(limits, is_shared=True)
        self._path, self._file_lock = home.path("state", "daily-budget.json"), home.lock("daily-budget")
        self._unsaved = Usage(cost=0.0)
        self._settle()

    def _settle(self) -> None:
        """Adds what is not saved yet to the file's count, and takes that as what is spent."""
        with self._lock, files.locked(self._file_lock):
            known, today = _FILE.read(self._path), time.strftime("%Y-%m-%d")
            spent = known if known and known.day == today else _Spent(today)
            spent = spent.plus(self._unsaved.total, self._unsaved.cost or 0)
            if self._unsaved.total:
                _FILE.write(self._path, spent)
            self._unsaved, self.spent, self._spent_cost = Usage(cost=0.0), Usage(spent.tokens), spent.cost

    def add(self, usage: Usage) -> None:
        with self._lock:
            self._unsaved = self._unsaved.plus(usage._replace(cost=usage.cost or 0.0))
        # A reply that is paid for must not be lost to this. The next request fails instead.
        with suppress(Failure, OSError):
            self._settle()

    def reserved(self, demand: Demand, deadline: Deadline) -> AbstractContextManager[int]:
        self._settle()
        return super().reserved(demand, deadline)
