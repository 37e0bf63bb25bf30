"""Counts what a group of runs has spent, and lets no request start beyond its limits."""

import threading
from bisect import insort
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple
from weakref import WeakSet

from batchcode.context.exchange import Usage, total_of
from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.settings.merge import Effective

_TOKENS_PER_BYTE = 0.25
_FIRST_OUTPUT = 16384  # expected of a reply with no cap, until the model has sent one
# A run begins only while this many times what is reserved would fit, and older runs go first.
# Otherwise a wide batch spends its budget on first steps and finishes nothing.
_ROOM_TO_BEGIN = 3


class Limits(NamedTuple):
    """The most tokens and money that may be spent; None is no limit."""

    tokens: float | None = None
    cost: float | None = None


NO_LIMITS = Limits()


class Reservation(NamedTuple):
    """The least and the most that one request is expected to use."""

    least: Usage  # the input
    most: Usage  # and the expected output


class _Habit(NamedTuple):
    """The most that one model was seen to use."""

    tokens_per_byte: float
    output: int


class _Waiter:
    def __init__(self, effective: Effective, size: int, deadline: Deadline) -> None:
        self.effective, self.size, self.deadline = effective, size, deadline
        self.woken = threading.Event()
        self.granted: Reservation | None = None
        self.refusal: Failure | None = None


class Budget:
    """Makes each request wait until its reservation fits beside those in flight, here and in the parent.

    With none in flight only its input has to fit, so that a budget can be used up. If that does not fit, the
    budget is exceeded and refuses all that follow, unless it is shared: another group's request may be smaller.
    """

    def __init__(self, limits: Limits = NO_LIMITS, parent: "Budget | None" = None, is_shared: bool = False):
        self._parent, self._is_shared = parent, is_shared
        self._lock = threading.Lock()
        self._in_flight, self._held_tokens, self._held_cost = 0, 0, 0.0
        self._queue: list[_Waiter] = []
        self._begun: WeakSet[Deadline] = WeakSet()  # a run is known by its deadline
        self._habits: dict[str, _Habit] = {}
        self.start_from(limits, ())

    def start_from(self, limits: Limits, earlier: Sequence[Usage]) -> None:
        """Starts the count at what was spent before, which the parent is not charged for."""
        self._limits, self.spent = limits, total_of(earlier)
        self._spent_cost = sum(usage.cost or 0.0 for usage in earlier)  # even if some tokens had no price
        self.exceeded: Failure | None = None

    @property
    def is_set(self) -> bool:
        return self._limits != NO_LIMITS or (self._parent is not None and self._parent.is_set)

    def add(self, usage: Usage) -> None:
        with self._lock:
            self.spent = self.spent.plus(usage)
            self._spent_cost += usage.cost or 0
        if self._parent and self._parent.is_set:
            self._parent.add(usage)

    def estimate(self, effective: Effective, size: int) -> Reservation:
        """Returns the expected usage of a request whose body has this many bytes."""
        habit = self._habits.get(effective.settings.model) or _Habit(_TOKENS_PER_BYTE, _FIRST_OUTPUT)
        least = Usage(round(size * habit.tokens_per_byte))
        most = least._replace(output_tokens=effective.settings.max_output_tokens or habit.output)
        return Reservation(least.priced(effective.prices), most.priced(effective.prices))

    def learn(self, effective: Effective, size: int, usage: Usage) -> None:
        known = self._habits.get(effective.settings.model) or _Habit(0, 0)
        ratio = max(known.tokens_per_byte, usage.input_tokens / size)
        self._habits[effective.settings.model] = _Habit(ratio, max(known.output, usage.output_tokens))
        if self._parent and self._parent.is_set:
            self._parent.learn(effective, size, usage)

    @contextmanager
    def reserved(self, effective: Effective, size: int, deadline: Deadline) -> Iterator[None]:
        """Waits for room for a request of this many bytes. Add what it really used before leaving."""
        if not self.is_set:
            yield
            return
        waiter = _Waiter(effective, size, deadline)
        with self._lock:
            insort(self._queue, waiter, key=lambda each: each.deadline.at)
            self._grant()
        try:
            deadline.wait(waiter.woken)
            if refusal := waiter.refusal:
                raise Failure(refusal.code, refusal.cause, refusal.next_step)
            with self._parent.reserved(effective, size, deadline) if self._parent else nullcontext():
                yield
        except Failure as failure:
            if self._parent and failure.code == "BUDGET_EXCEEDED":
                self.exceeded = self.exceeded or Failure(failure.code, failure.cause, failure.next_step)
            raise
        finally:
            with self._lock:
                if waiter.granted:
                    self._hold(waiter.granted.most, -1)
                elif not waiter.refusal:
                    self._queue.remove(waiter)
                self._grant()

    def _hold(self, usage: Usage, sign: int) -> None:
        self._in_flight += sign
        self._held_tokens += sign * usage.total
        self._held_cost = self._held_cost + sign * (usage.cost or 0) if self._in_flight else 0.0

    def _fits(self, usage: Usage, times: int) -> bool:
        tokens = self.spent.total + times * (self._held_tokens + usage.total)
        cost = self._spent_cost + times * (self._held_cost + (usage.cost or 0))
        most_tokens, most_cost = self._limits
        return (most_tokens is None or tokens <= most_tokens) and (most_cost is None or cost <= most_cost)

    def _grant(self) -> None:
        while self._queue:
            waiter = self._queue[0]
            wanted = self.estimate(waiter.effective, waiter.size)
            times = 1 if waiter.deadline in self._begun else _ROOM_TO_BEGIN
            fits = self._fits(wanted.most, times) if self._in_flight else self._fits(wanted.least, 1)
            if fits and not self.exceeded:
                self._begun.add(waiter.deadline)
                self._hold(wanted.most, 1)
                waiter.granted = wanted
            elif self._in_flight and not self.exceeded:
                return
            else:
                waiter.refusal = self.exceeded or self._refusal(wanted.least)
                self.exceeded = None if self._is_shared else waiter.refusal
            self._queue.pop(0).woken.set()

    def _refusal(self, wanted: Usage) -> Failure:
        tokens, cost = self._limits
        if tokens is not None and self.spent.total + wanted.total > tokens:
            flag, figures = "tokens", f"{self.spent.total} of its {tokens} tokens"
        else:
            flag, figures = "cost", f"{self._spent_cost:g} of its budget of {cost:g}"
        owner, hint = "batch", f"Resume it with a larger --budget-{flag}."
        if self._is_shared:
            owner, hint = "server", "Only its operator can grant more."
        cause = f"The {owner} has spent {figures}, and the next request does not fit."
        return Failure("BUDGET_EXCEEDED", cause, hint)
