"""Counts what a group of runs has spent, and lets no request start that could take it beyond its limits."""

import threading
from bisect import insort
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from batchcode.agent.reservation import Demand, Reservation, Seen, reservation_for
from batchcode.context.exchange import Usage, total_of
from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.settings.merge import Effective
from batchcode.settings.prices import Prices
from batchcode.settings.table import Settings

# A run begins only while this many times what is likely to be used would fit, and older runs go first.
# Otherwise a wide batch spends its budget on first steps and finishes nothing.
_ROOM_TO_BEGIN = 3
_UNLIMITED = float("inf")


class Limits(NamedTuple):
    """The most tokens and money that may be spent; None is no limit."""

    tokens: float | None = None
    cost: float | None = None


NO_LIMITS = Limits()


class _Amount(NamedTuple):
    tokens: float = 0
    cost: float = 0

    def plus(self, usage: Usage, times: float = 1) -> "_Amount":
        return _Amount(self.tokens + times * usage.total, self.cost + times * (usage.cost or 0))


class _Waiter:
    def __init__(self, demand: Demand, deadline: Deadline) -> None:
        self.demand, self.deadline = demand, deadline
        self.woken = threading.Event()
        self.granted: Reservation | None = None
        self.refusal: Failure | None = None


class Budget:
    """Makes each request wait until the most that it can use fits beside those in flight, here and in the parent.

    With none in flight only its input has to fit, so that a budget can be used up. If that does not fit, the
    budget is exceeded and refuses all that follow, unless it is shared: another group's request may be smaller.
    """

    _next_step_if_shared = "Only its operator can grant more."

    def __init__(self, limits: Limits = NO_LIMITS, parent: "Budget | None" = None, is_shared: bool = False):
        self._parent, self._is_shared = parent, is_shared
        self._lock = threading.Lock()
        self._in_flight, self._most, self._likely = 0, _Amount(), _Amount()
        self._queue: list[_Waiter] = []
        self._begun: WeakSet[Deadline] = WeakSet()  # a run is known by its deadline
        self._ages: WeakKeyDictionary[Deadline, float] = WeakKeyDictionary()  # as it was before any wait
        self._seen: dict[str, Seen] = {}
        self.start_from(limits, (), Settings.parallel.default)

    def start_from(self, limits: Limits, earlier: Sequence[Usage], width: int) -> None:
        """Starts the count at what was spent before, which the parent is not charged for."""
        self._limits, self._width, self.spent = limits, width, total_of(earlier)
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

    def seen(self, effective: Effective) -> Seen:
        return self._seen.get(effective.settings.model) or Seen()

    def learn(self, effective: Effective, size: int, usage: Usage, refused_cap: int = 0) -> None:
        """Notes what a request of this many bytes used, and any cap that it only got through without."""
        with self._lock:
            known = self.seen(effective)
            priced = usage._replace(cost=None).priced(effective.prices(usage.input_tokens, "")).cost
            self._seen[effective.settings.model] = Seen(
                max(known.tokens_per_byte, usage.input_tokens / size),
                max(known.output or 0, usage.output_tokens),
                min(filter(None, (known.refused_cap, refused_cap)), default=0),
                max(known.markup, usage.cost / priced if usage.cost and priced else 1),
            )
        if self._parent and self._parent.is_set:
            self._parent.learn(effective, size, usage, refused_cap)

    def reserved(self, demand: Demand, deadline: Deadline) -> AbstractContextManager[int]:
        """Waits for room, and gives the cap to send, or 0. Add what the request really used before leaving."""
        return self._reserved(demand, deadline) if self.is_set else nullcontext(0)

    @contextmanager
    def _reserved(self, demand: Demand, deadline: Deadline) -> Iterator[int]:
        waiter = _Waiter(demand := demand._replace(width=max(demand.width, self._width)), deadline)
        with self._lock:
            self._ages.setdefault(deadline, deadline.at)
            insort(self._queue, waiter, key=lambda each: self._ages[each.deadline])
            self._grant()
        try:
            with deadline.paused() as endless:  # those in flight have deadlines
                endless.wait(waiter.woken)
            if refusal := waiter.refusal:
                raise Failure(refusal.code, refusal.cause, refusal.next_step)
            with self._parent.reserved(demand, deadline) if self._parent else nullcontext(0) as outer_cap:
                yield min(filter(None, (outer_cap, waiter.granted and waiter.granted.cap)), default=0)
        except Failure as failure:
            if self._parent and failure.code == "BUDGET_EXCEEDED" and not demand.cut_at:
                self.exceeded = self.exceeded or Failure(failure.code, failure.cause, failure.next_step)
            raise
        finally:
            with self._lock:
                if waiter.granted:
                    self._hold(waiter.granted, -1)
                elif not waiter.refusal:
                    self._queue.remove(waiter)
                self._grant()

    def _hold(self, reservation: Reservation, sign: int) -> None:
        self._in_flight += sign
        self._most = self._most.plus(reservation.most, sign) if self._in_flight else _Amount()
        self._likely = self._likely.plus(reservation.likely, sign) if self._in_flight else _Amount()

    def _left(self) -> _Amount:
        tokens, cost = (_UNLIMITED if limit is None else limit for limit in self._limits)
        return _Amount(tokens - self.spent.total, cost - self._spent_cost)

    def _fits(self, amount: _Amount, times: int = 1) -> bool:
        return all(times * wanted <= left + 1e-12 for wanted, left in zip(amount, self._left(), strict=True))

    def has_room_for(self, usage: Usage) -> bool:
        """Says whether so much more fits, for requests that are sent some other way than by `reserved`."""
        return self._fits(_Amount().plus(usage))

    def _output_room(self, prices: Prices | None, sent: Usage, requests: int) -> float:
        """Returns the output tokens that are left for each of so many requests with this input."""
        left = self._left().plus(sent, -requests)
        affordable = left.cost * 1e6 / prices.output if prices and prices.output else _UNLIMITED
        return min(left.tokens, affordable) / requests

    def _grant(self) -> None:
        while self._queue and self._decide(self._queue[0]):
            self._queue.pop(0).woken.set()

    def _decide(self, waiter: _Waiter) -> bool:
        """Grants or refuses the request, or returns False if it has to wait for those in flight."""
        demand, seen = waiter.demand, self.seen(waiter.demand.effective)
        prices = seen.prices(demand.effective, tokens := seen.input_of(demand.size))
        sent = Usage(tokens).priced(prices)
        wanted = reservation_for(demand, seen, partial(self._output_room, prices, sent), not self._in_flight)
        if self.exceeded:
            waiter.refusal = self.exceeded
        elif self._in_flight:
            may_begin = waiter.deadline in self._begun or self._fits(
                self._likely.plus(wanted.likely), _ROOM_TO_BEGIN
            )
            if not (may_begin and self._fits(self._most.plus(wanted.most))):
                return False
        elif demand.cut_at and 0 < wanted.cap < 2 * demand.cut_at:
            trouble = (
                f"a reply that was cut at {demand.cut_at} tokens to keep within it has no room to be longer"
            )
            waiter.refusal = self.refusal(sent._replace(output_tokens=2 * demand.cut_at), trouble)
        elif not self._fits(_Amount().plus(sent)):
            waiter.refusal = self.refusal(sent, "the next request does not fit")
            self.exceeded = None if self._is_shared else waiter.refusal
        if not waiter.refusal:
            self._begun.add(waiter.deadline)
            self._hold(wanted, 1)
            waiter.granted = wanted
        return True

    def refusal(self, wanted: Usage, trouble: str) -> Failure:
        tokens, cost = self._limits
        if cost is None or wanted.total > self._left().tokens:
            flag, figures = "tokens", f"{self.spent.total} of its {tokens} tokens"
        else:
            flag, figures = "cost", f"{self._spent_cost:g} of its budget of {cost:g}"
        owner, hint = "batch", f"Resume it with a larger --budget-{flag}."
        if self._is_shared:
            owner, hint = "server", self._next_step_if_shared
        return Failure("BUDGET_EXCEEDED", f"The {owner} has spent {figures}, and {trouble}.", hint)
