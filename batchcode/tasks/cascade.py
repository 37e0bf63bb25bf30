"""Defines which of a cheap model's answers a cascade trusts, and what that has brought."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.context.exchange import Usage
from batchcode.tasks.result import Result
from batchcode.tasks.votes import normal_form

Rank = tuple[float, float, int]
BELOW_ALL: Rank = (-2, 0, 0)


class Guess(NamedTuple):
    """Holds the cheap model's answer to one row, and how sure of it the model was."""

    key: int  # of the row
    answer: str  # a digest
    agreement: float | None = None
    confidence: float | None = None

    @classmethod
    def of(cls, key: int, result: Result) -> "Guess":
        answer = codec.digest(codec.utf8(normal_form(result.answer)))[:12]
        return cls(key, answer, result.agreement, result.confidence)


class Ranking(NamedTuple):
    """Orders guesses by their probability, then their votes, then how often such an answer was right."""

    rates: Mapping[str, float] = {}  # by answer
    usual_rate: float = 0

    def rank(self, guess: Guess) -> Rank:
        votes = guess.agreement or 1
        certainty = votes - 1 if guess.confidence is None else votes * guess.confidence
        return certainty, self.rates.get(guess.answer, self.usual_rate), guess.key


class Trust(NamedTuple):
    """Holds what a calibration found: the rank above which the cheap model's answers stand."""

    cut: Rank | None = None  # None trusts nothing
    ranking: Ranking = Ranking()
    ranked_by: str | None = None  # logprobs, votes or label
    sampled: int = 0  # rows that both models answered
    checked: int = 0  # those of the last sample that rank above the cut
    agreed: int = 0  # those of them on which the models agree
    is_final: bool = True  # or the main model failed on a sampled row, which a resume asks again

    def covers(self, guess: Guess) -> bool:
        return self.cut is not None and self.ranking.rank(guess) > self.cut

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> "Trust":
        cut, ranking, *rest = fields
        return cls(cut and (cut[0], cut[1], cut[2]), Ranking(*ranking), *rest)


class Savings(NamedTuple):
    """Sums up a cascade: who answered, what is guaranteed, and what it has saved."""

    trust: Trust
    target: float
    size: int  # in rows, like the next two
    cheap_rows: int
    main_rows: int
    cheap_usage: Usage
    main_usage: Usage
    spared: Usage  # what the main model would have used on the cheap one's rows, by its mean on the others

    @property
    def bound(self) -> float:
        """Returns the share of rows that agree with the main model, at least and with 95% confidence."""
        unsure = min(1 - self.target, self.cheap_rows / self.size)
        return round(max(0, (self.cheap_rows + self.main_rows) / self.size - unsure), 9)

    @property
    def guarantee(self) -> str:
        trust = self.trust
        if not trust.sampled:
            return "there are too few rows for a sample to pay, so every row goes to the main model"
        if not trust.cut:
            return f"on {trust.sampled} sampled rows the cheap model earned no trust, so every row goes to the main one"
        basis = f"{trust.sampled} were sampled, and {trust.agreed} of the best {trust.checked} by {trust.ranked_by} agreed"
        bound = math.floor(self.bound * 1000 + 1e-6) / 1000
        if others := self.size - self.cheap_rows - self.main_rows:
            basis += f"; {others} rows have no answer or a third model's"
        return f"at least {bound:.1%} of all rows have the main model's answer, with 95% confidence; {basis}"

    @property
    def saved(self) -> float | None:
        """Returns money, which is negative if the cheap model has cost more than it spared."""
        if (self.cheap_usage.cost is None and self.cheap_usage.total) or self.spared.cost is None:
            return None
        return round(self.spared.cost - (self.cheap_usage.cost or 0), 12)

    def public(self) -> dict[str, Any]:
        def part(rows: int, usage: Usage) -> dict[str, Any]:
            return {"rows": rows, "share": rows / self.size, "usage": usage._asdict()}

        return {
            "cheap": part(self.cheap_rows, self.cheap_usage),
            "main": part(self.main_rows, self.main_usage),
            "target": self.target,
            "bound": self.bound,
            "confidence": 0.95,
            **{key: getattr(self.trust, key) for key in ("ranked_by", "sampled", "checked", "agreed")},
            "main_tokens_spared": self.spared.total,
            "saved": self.saved,
        }
