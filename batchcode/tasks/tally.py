"""Sums up results without keeping them, as a map may have millions."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from batchcode.context.exchange import Usage
from batchcode.failure import Diagnostic
from batchcode.tasks.result import Ended, Result
from batchcode.tasks.rows import MAX_ROWS_IN_MEMORY, MapCall, MapRow

if TYPE_CHECKING:
    from batchcode.tasks.cascade import Savings

_EXAMPLES = 3


class Problems:
    """Counts errors and warnings by level and code, and keeps a few of each kind that differ in their text."""

    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self.examples: dict[tuple[str, str], dict[str, Diagnostic]] = {}

    def add(self, result: Result, rows: int = 1) -> None:
        for problem in result.problems():
            self.counts[kind := (problem.level, problem.code)] += rows
            if len(examples := self.examples.setdefault(kind, {})) < _EXAMPLES:
                examples.setdefault(problem.text, problem)

    def copy(self) -> "Problems":
        other = Problems()
        other.counts, other.examples = (
            self.counts.copy(),
            {kind: {**each} for kind, each in self.examples.items()},
        )
        return other


class Tally:
    """Counts results by status and problem, and adds up what they used."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.reused = 0  # completed with no request of their own in this call
        self.asked = 0  # distinct rows that had a request in this call
        self.longest = 0.0
        self.exit_statuses: set[int] = set()
        self.problems = Problems()
        self.answer_keys: dict[str, object] = {}  # of the answers that are objects, in order
        self.has_other_answers = False
        self.spent = [Usage(), Usage()]  # with and without a price, as a budget counts money in any case
        self.borrowed = Usage()  # what other batches paid for these answers
        self.priced = 0  # the ended results that have a price
        self.with_confidence = 0  # in rows

    def add(self, result: Result, rows: int = 1, is_reused: bool = False) -> None:
        """Counts a result that so many identical rows share."""
        self.counts[result.status] += rows
        if result.status == "completed":
            self.reused += rows - (not is_reused)
            self.with_confidence += rows * (result.confidence is not None)
        is_over_budget = result.error and result.error.code == "BUDGET_EXCEEDED"
        self.asked += bool(result.started) and not (is_reused or is_over_budget)
        if result.has_ended:
            self.exit_statuses.add(result.exit_status)
            self.priced += bool(result.usage.total or result.borrowed)
        if result.borrowed:
            self.borrowed = self.borrowed.plus(result.borrowed)
        self.longest = max(self.longest, result.elapsed)
        self.spend(result.usage)
        if isinstance(result.answer, dict):
            self.answer_keys |= result.answer
        elif result.answer is not None:
            self.has_other_answers = True
        if result.error or result.warnings:
            self.problems.add(result._replace(warnings=result.omissions) if is_reused else result, rows)

    def spend(self, usage: Usage) -> None:
        self.spent[usage.cost is None] = self.spent[usage.cost is None].plus(usage)

    @property
    def usage(self) -> Usage:
        return Usage.plus(*self.spent)

    @property
    def price(self) -> Usage:
        return self.usage.plus(self.borrowed)

    def projected(self, requests: int) -> Usage | None:
        """Estimates what so many distinct rows would use, from those that have a price."""
        return self.price.times(requests / self.priced) if self.priced else None


class Redone(NamedTuple):
    """Counts the rows that a redo has given a new answer, and those of them whose answer is now another."""

    rows: int
    changed: int


class RowResults(NamedTuple):
    """Holds the sums of a map's rows, and reads the rows themselves from its record on demand."""

    call: MapCall
    tally: Tally
    read: Callable[[], Iterator[tuple[MapRow, Result]]]  # without their attachments
    projected: Usage | None = None  # for all rows, if these are a sample or --limit has held some back
    earlier: Usage | None = None  # spent before this call, if it is the one that ran them
    savings: "Savings | None" = None  # of a cascade
    redone: Redone | None = None  # if this call is a redo

    @property
    def size(self) -> int:
        return self.tally.counts.total()

    @property
    def is_large_run(self) -> bool:
        return self.earlier is not None and self.size > MAX_ROWS_IN_MEMORY

    def ended(self) -> Iterator[Ended]:
        """Yields each row as a task."""
        return (Ended("", self.call.task(row), result) for row, result in self.read())
