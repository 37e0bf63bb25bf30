"""Joins two batches row by row, and says whether their answers differ by more than chance."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.bulk.result_rows import Entry, ResultRows, free_names
from batchcode.bulk.scoring import accuracy_of
from batchcode.bulk.statistics import mcnemar_p
from batchcode.bulk.table import ResultTable, with_columns
from batchcode.bulk.templates import listing
from batchcode.context.exchange import Usage, total_of
from batchcode.failure import Failure
from batchcode.tasks.result import Outcome
from batchcode.tasks.rows import check_fits_in_memory
from batchcode.tasks.score import Accuracy
from batchcode.tasks.votes import normal_form

_SIGNIFICANT = 0.05
_FEWEST_TO_TELL = 6  # differences; with fewer, no split has a chance under 5%


class PairedTest(NamedTuple):
    """Counts the rows on which two runs were both right, only one of them, or neither."""

    both: int
    only_first: int
    only_second: int
    neither: int

    @classmethod
    def of(cls, pairs: Sequence[tuple[bool, bool]]) -> "PairedTest":
        return cls(*map(pairs.count, ((True, True), (True, False), (False, True), (False, False))))

    @property
    def accuracies(self) -> tuple[Accuracy, Accuracy]:
        return accuracy_of(self.both + self.only_first, sum(self)), accuracy_of(
            self.both + self.only_second, sum(self)
        )

    @property
    def p_value(self) -> float:
        return mcnemar_p(self.only_first, self.only_second)

    @property
    def better(self) -> int | None:
        """Returns 0 for the first run or 1 for the second, or None if the difference could be chance."""
        return None if self.p_value >= _SIGNIFICANT else int(self.only_second > self.only_first)

    def in_words(self, first: str, second: str) -> str:
        counts = f"Of the rows that just one gets right, {first} has {self.only_first} and {second} has {self.only_second}."
        test = "exact McNemar test, " + ("p<0.0001" if self.p_value < 0.0001 else f"p={self.p_value:.2g}")
        if self.better is not None:
            name = (first, second)[self.better]
            return f"{name[0].upper()}{name[1:]} is better. {counts} Chance would seldom do that ({test})."
        few = " So few rows can never show one." * (0 < self.only_first + self.only_second < _FEWEST_TO_TELL)
        return f"Inconclusive. {counts} That could be chance ({test}), so it is no evidence of a difference.{few}"

    def public(self) -> dict[str, Any]:
        return {
            "both": self.both,
            "only_a": self.only_first,
            "only_b": self.only_second,
            "neither": self.neither,
            "p_value": self.p_value,
        }


class Pair(NamedTuple):
    """Holds one row as each batch has it."""

    first: Entry
    second: Entry
    is_same: bool  # both completed, with one answer
    rights: tuple[bool, bool] | None  # if it has gold


class Comparison:
    """Holds the rows that both batches have ended. Making it raises Failure if there are none."""

    def __init__(self, first: Outcome, second: Outcome, gold: Sequence[str] = ()) -> None:
        """Without `gold`, that of either batch counts. It is read from the second's rows, if they have it."""
        view = second.view._replace(gold=gold or second.view.gold or first.view.gold)
        self.outcomes = first._replace(view=view), second._replace(view=view)
        self.sides = ResultRows(self.outcomes[0]), ResultRows(self.outcomes[1])
        try:
            self.gold, self._gold_side = self.sides[1].gold, 1
        except Failure:
            self.gold, self._gold_side = self.sides[0].gold, 0
        left_out = self.gold.columns if self.gold else ()  # which may have been corrected in between
        if not any(each.layout.columns for each in self.outcomes):  # tasks, whose sessions are named apart
            left_out = [*left_out, "name"]
        columns, others = (side.columns.inputs for side in self.sides)
        self._shared = [name for name in columns if name in others and name not in left_out]
        self.pairs = (
            sorted(self._joined(), key=lambda pair: pair.first.result.position) if self._shared else []
        )
        if not self.pairs:
            cause = f"No ended row of {first.label} has the same values as one of {second.label}."
            shared = f"They are joined by the columns that both have: {listing(self._shared) or 'none'}."
            raise Failure(
                "BATCH_MISMATCH", cause, f"{shared} Run both on one file, with one --sample and --seed."
            )

    def _joined(self) -> Iterator[Pair]:
        def identity(entry: Entry) -> tuple[str, ...]:
            return tuple(codec.cell_text(entry.given.get(name)) for name in self._shared)

        held = int(self.outcomes[1].size < self.outcomes[0].size)
        check_fits_in_memory(
            self.outcomes[held].size, "The smaller side of a comparison", "Compare a --sample."
        )
        waiting = defaultdict[tuple[str, ...], deque[Entry]](deque)
        for entry in self.sides[held].entries():
            waiting[identity(entry)].append(entry)
        for entry in self.sides[1 - held].entries():
            if alike := waiting.get(identity(entry)):
                first, second = (entry, alike.popleft()) if held else (alike.popleft(), entry)
                if first.result.has_had_its_turn and second.result.has_had_its_turn:
                    yield self._pair(first, second)

    def _pair(self, first: Entry, second: Entry) -> Pair:
        results, row = (first.result, second.result), (first, second)[self._gold_side].given
        rights = (
            [self.gold.is_right(row, each) for each in results] if self.gold and self.gold.is_in(row) else ()
        )
        has_both = all(each.status == "completed" for each in results)
        is_same = has_both and normal_form(first.result.answer) == normal_form(second.result.answer)
        return Pair(first, second, is_same, (bool(rights[0]), bool(rights[1])) if rights else None)

    @property
    def same(self) -> int:
        return sum(pair.is_same for pair in self.pairs)

    @cached_property
    def test(self) -> PairedTest | None:
        rights = [pair.rights for pair in self.pairs if pair.rights]
        return PairedTest.of(rights) if rights else None

    def price(self, side: int) -> Usage:
        """Returns what the joined rows' answers have cost, whichever batch paid for them."""
        return total_of((pair.first, pair.second)[side].result.price for pair in self.pairs)

    def failed(self, side: int) -> int:
        return sum((pair.first, pair.second)[side].result.status != "completed" for pair in self.pairs)

    def models(self, side: int) -> list[str]:
        return sorted(
            {model for pair in self.pairs if (model := (pair.first, pair.second)[side].result.model)}
        )

    def cells(self, pair: Pair, side: int) -> dict[str, Any]:
        """Returns what one batch has for a row, beside its input."""
        rows, entry = self.sides[side], (pair.first, pair.second)[side]
        cells = rows.columns.cells(entry.result, entry.is_spread) | rows.columns.facts_of(entry.result)
        return cells | {"correct": pair.rights and pair.rights[side]} if self.gold else cells

    def given(self, pair: Pair) -> dict[str, Any]:
        return {**pair.first.given, **pair.second.given}

    def differences(self, fields: Sequence[str] = ()) -> ResultTable:
        """Returns the rows that differ, with each batch's columns under a_ and b_."""
        inputs = list(dict.fromkeys(name for side in self.sides for name in side.columns.inputs))
        taken, usual, renamed = {name.strip().casefold() for name in inputs}, [*inputs], []
        for side, letter in enumerate("ab"):
            columns, own = self.sides[side].columns, self.cells(self.pairs[0], side)
            free = free_names((f"{letter}_{name}" for name in own), f"{letter}_", taken)
            renamed.append(dict(zip(own, free.values(), strict=True)))
            shown = (columns.name_of("status"), *columns.answers, *["correct"] * bool(self.gold))
            usual += map(renamed[side].__getitem__, shown)

        def row_of(pair: Pair) -> dict[str, Any]:
            sides = ((renamed[side], self.cells(pair, side)) for side in (0, 1))
            return self.given(pair) | {
                names[key]: value for names, cells in sides for key, value in cells.items()
            }

        def read() -> Iterator[dict[str, Any]]:
            return (row_of(pair) for pair in self.pairs if not pair.is_same)

        columns_of_both = [*inputs, *renamed[0].values(), *renamed[1].values()]
        return with_columns(
            ResultTable(columns_of_both, read, self.outcomes[0].layout.delimiter), fields, usual
        )

    def public(self) -> dict[str, Any]:
        """Returns the document of `--json`."""
        test, count = self.test, len(self.pairs)
        sides = {
            letter: {
                "batch": outcome.batch_id,
                "batch_name": outcome.batch_name,
                "models": self.models(side),
                "failed": self.failed(side),
                "left_out": sum(1 for _ in self.sides[side].entries()) - count,
                "usage": self.price(side)._asdict(),
                **({"score": test.accuracies[side].public()} if test else {}),
            }
            for side, (letter, outcome) in enumerate(zip("ab", self.outcomes, strict=True))
        }
        document = {
            "rows": count,
            "same": self.same,
            "differ": count - self.same,
            "agreement": self.same / count,
            **sides,
        }
        if not test:
            return document
        verdict = "inconclusive" if test.better is None else f"{'ab'[test.better]}_better"
        return document | {"test": test.public() | {"verdict": verdict, "text": test.in_words("A", "B")}}
