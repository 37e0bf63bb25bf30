"""What a batch has spent, and the limit that no request may start beyond."""

from __future__ import annotations

import threading
from bisect import insort
from typing import NamedTuple
from weakref import WeakSet

from batchcode.context.exchange import Usage
from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.settings.merge import Effective

_TOKENS_PER_BYTE = 0.25
_FIRST_OUTPUT = 16384  # expected of a reply with no cap, until the model has sent one
# A run begins only while this many times what is reserved would fit, and older runs go first.
# Otherwise a wide batch spends its budget on first steps and finishes nothing.
_ROOM_TO_BEGIN = 3


class Reservation(NamedTuple):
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


class Budget:
    """A request waits, in its turn, until its reservation fits beside those in flight. With none in flight
    only its input has to fit, so that a budget can be used up; if that does not, the batch is at its limit."""

    def __init__(self, tokens: int | None = None, cost: float | None = None) -> None:
        self.tokens, self.cost = tokens, cost
        self.is_set = tokens is not None or cost is not None
        self.spent = Usage()
        self.exceeded: Failure | None = None
        self._spent_cost = 0.0  # what is known of it, even if some tokens had no price
        self._lock = threading.Lock()
        self._in_flight, self._held_tokens, self._held_cost = 0, 0, 0.0
        self._queue: list[_Waiter] = []
        self._begun: WeakSet[Deadline] = WeakSet()  # a run is known by its deadline
        self._habits: dict[str, _Habit] = {}

    def add(self, usage: Usage) -> None:
        with self._lock:
            self.spent = self.spent.plus(usage)
            self._spent_cost += usage.cost or 0

    def estimate(self, effective: Effective, size: int) -> Reservation:
        """For a request body of this many bytes."""
        habit = self._habits.get(effective.settings.model) or _Habit(_TOKENS_PER_BYTE, _FIRST_OUTPUT)
        least = Usage(round(size * habit.tokens_per_byte))
        most = least._replace(output_tokens=effective.settings.max_output_tokens or habit.output)
        return Reservation(least.priced(effective.prices), most.priced(effective.prices))

    def learn(self, effective: Effective, size: int, usage: Usage) -> None:
        known = self._habits.get(effective.settings.model) or _Habit(0, 0)
        seen = _Habit(
            max(known.tokens_per_byte, usage.input_tokens / size), max(known.output, usage.output_tokens)
        )
        self._habits[effective.settings.model] = seen

    def reserve(self, effective: Effective, size: int, deadline: Deadline) -> Reservation:
        waiter = _Waiter(effective, size, deadline)
        with self._lock:
            insort(self._queue, waiter, key=lambda each: each.deadline.at)
            self._grant()
        try:
            deadline.wait(waiter.woken)
        except BaseException:
            with self._lock:
                if waiter in self._queue:
                    self._queue.remove(waiter)
            self.release(waiter.granted)
            raise
        if waiter.granted is None:
            assert self.exceeded
            raise Failure(self.exceeded.code, self.exceeded.cause, self.exceeded.next_step)
        return waiter.granted

    def release(self, reservation: Reservation | None) -> None:
        """Call after adding what the request really used."""
        with self._lock:
            if reservation:
                self._hold(reservation.most, -1)
            self._grant()

    def _hold(self, usage: Usage, sign: int) -> None:
        self._in_flight += sign
        self._held_tokens += sign * usage.total
        self._held_cost = self._held_cost + sign * (usage.cost or 0) if self._in_flight else 0.0

    def _fits(self, usage: Usage, times: int) -> bool:
        tokens = self.spent.total + times * (self._held_tokens + usage.total)
        cost = self._spent_cost + times * (self._held_cost + (usage.cost or 0))
        return (self.tokens is None or tokens <= self.tokens) and (self.cost is None or cost <= self.cost)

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
                self.exceeded = self.exceeded or self._refusal(wanted.least)
            self._queue.pop(0).woken.set()

    def _refusal(self, wanted: Usage) -> Failure:
        if self.tokens is not None and self.spent.total + wanted.total > self.tokens:
            flag, figures = "tokens", f"{self.spent.total} of its {self.tokens} tokens"
        else:
            flag, figures = "cost", f"{self._spent_cost:g} of its budget of {self.cost:g}"
        cause = f"The batch has spent {figures}, and the next request does not fit."
        return Failure("BUDGET_EXCEEDED", cause, f"Resume it with a larger --budget-{flag}.")
