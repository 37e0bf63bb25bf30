"""Scores a batch's rows against their gold."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from batchcode import codec
from batchcode.bulk.gold import Gold, GoldField, Verdict
from batchcode.bulk.statistics import wilson_interval
from batchcode.bulk.templates import folded, listing
from batchcode.failure import Diagnostic, warning
from batchcode.tasks.result import Result
from batchcode.tasks.score import Accuracy, FieldScore, LabelScore, Score

_SHOWN_CHARS = 80


def accuracy_of(right: int, scored: int) -> Accuracy:
    return Accuracy(right, scored, *wilson_interval(right, scored))


class _FieldCount:
    def __init__(self, field: GoldField) -> None:
        self.field, self.scored = field, 0
        self.gold, self.answered, self.odd = Counter[str](), Counter[str | None](), Counter[str]()
        self.mistakes = Counter[tuple[str, str | None]]()

    def add(self, verdict: Verdict) -> None:
        _, gold, answer, is_right = verdict
        self.scored += 1
        if self.field.labels:
            self.gold[gold] += 1
            self.answered[answer] += 1
        if not is_right:
            self.odd.update([gold] * (not self.field.can_match(gold)))
            if not self.field.labels:
                gold, answer = (
                    codec.shorten(gold, _SHOWN_CHARS),
                    answer and codec.shorten(answer, _SHOWN_CHARS),
                )
            self.mistakes[gold, answer] += 1

    def score(self) -> FieldScore:
        missed = Counter[str]()
        for (gold, _), count in self.mistakes.items():
            missed[gold] += count
        labels = {
            label: LabelScore(self.gold[label], self.answered[label], self.gold[label] - missed[label])
            for label in self.field.labels
        }
        accuracy = accuracy_of(self.scored - self.mistakes.total(), self.scored)
        return FieldScore(self.field.column, accuracy, labels, self.mistakes)

    def warnings(self) -> list[Diagnostic]:
        examples = listing([gold for gold, _ in self.odd.most_common(5)])
        text = (
            f"{self.odd.total()} rows count as wrong because their {self.field.column} is not {self.field.wanted}: "
            f"{examples}. Correct or empty those cells and repeat the command, which asks nothing again."
        )
        return [warning("GOLD_UNMATCHABLE", text)] if self.odd else []


def leak_warnings(gold: Gold, placeholders: Iterable[str]) -> list[Diagnostic]:
    used = set(map(folded, placeholders))
    text = "The prompt has the gold column {}, so the model sees the answers and the score means nothing."
    return [warning("GOLD_IN_PROMPT", text.format(each)) for each in gold.columns if folded(each) in used]


def score_of(gold: Gold, rows: Iterable[tuple[Mapping[str, Any], Result]]) -> tuple[Score, list[Diagnostic]]:
    counts = {name: _FieldCount(field) for name, field in gold.fields.items()}
    right = scored = failed = without_gold = not_run = 0
    for row, result in rows:
        if not (verdicts := gold.verdicts(row, result)):
            without_gold += result.has_had_its_turn
            not_run += not result.has_had_its_turn
            continue
        for verdict in verdicts:
            counts[verdict.field].add(verdict)
        scored, failed = scored + 1, failed + (result.status != "completed")
        right += all(verdict.is_right for verdict in verdicts)
    warnings = [note for count in counts.values() for note in count.warnings()]
    if without_gold and not scored:
        warnings.append(
            warning("NO_GOLD", f"No row has a value in {listing(gold.columns)}, so none is scored.")
        )
    fields = {name: count.score() for name, count in counts.items()}
    return Score(accuracy_of(right, scored), failed, without_gold, not_run, fields), warnings
