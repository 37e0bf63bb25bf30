"""Defines how well a batch's answers match known ones."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

_CONFUSIONS = 20


class Accuracy(NamedTuple):
    """Counts right answers, and has the 95% Wilson interval of their share."""

    right: int
    scored: int
    low: float
    high: float

    @property
    def share(self) -> float | None:
        return self.right / self.scored if self.scored else None

    def __str__(self) -> str:
        if self.share is None:
            return "no row was scored"
        return f"{self.share:.1%} ({self.right} of {self.scored}; 95% interval {self.low:.1%} to {self.high:.1%})"

    def public(self) -> dict[str, Any]:
        interval = {"low": self.low, "high": self.high} if self.scored else {"low": None, "high": None}
        return {"scored": self.scored, "right": self.right, "accuracy": self.share, **interval}


class LabelScore(NamedTuple):
    """Counts the rows that have one label as their gold, as their answer, and as both."""

    gold: int
    answered: int
    right: int

    @property
    def precision(self) -> float | None:
        return self.right / self.answered if self.answered else None

    @property
    def recall(self) -> float | None:
        return self.right / self.gold if self.gold else None


class FieldScore(NamedTuple):
    """Holds the score of one field of the answers."""

    column: str  # that has its gold
    accuracy: Accuracy
    labels: Mapping[str, LabelScore]  # if the field is one of a list of labels
    mistakes: Counter[tuple[str, str | None]]  # by gold and answer, which is None for a row that has none

    def public(self) -> dict[str, Any]:
        labels = {
            name: {"precision": each.precision, "recall": each.recall, **each._asdict()}
            for name, each in self.labels.items()
        }
        confusions = [
            {"gold": gold, "answer": answer, "count": count}
            for (gold, answer), count in self.mistakes.most_common(_CONFUSIONS)
        ]
        return {"column": self.column, **self.accuracy.public(), "labels": labels, "confusions": confusions}


class Score(NamedTuple):
    """Holds the score of whole rows, each of which is right if all its known fields are, and of each field."""

    accuracy: Accuracy
    failed: int  # of the scored rows, which count as wrong
    without_gold: int  # rows that are left out, like the next
    not_run: int
    fields: Mapping[str, FieldScore]

    def public(self) -> dict[str, Any]:
        """A single field's labels and confusions are at the top too."""
        fields = {name: each.public() for name, each in self.fields.items()}
        only = next(iter(fields.values())) if len(fields) == 1 else {}
        details = {key: only[key] for key in ("labels", "confusions") if only}
        counts = {"failed": self.failed, "without_gold": self.without_gold, "not_run": self.not_run}
        return {**self.accuracy.public(), **counts, **details, "fields": fields}
