"""Chooses which of a cheap model's answers to trust, from random samples that the main model answers too.

Order the cheap model's mistakes by rank, and say that the table may keep E of them. If the trusted rows end before
the sample's mistake number c + 1, they hold more than E unsampled mistakes only if the sample has missed all but c
of the first E + c + 1. That is a hypergeometric tail whatever the model does, and it sets the sample's size. A
larger sample allows a larger c and so trusts more. There are four sizes, which share the risk, so any may be last.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from batchcode.bulk.statistics import sample_to_find
from batchcode.tasks.cascade import BELOW_ALL, Guess, Ranking, Trust

_ALLOWANCES = (1, 4, 16, 64)  # the values of c
_RISK = 0.05 / len(_ALLOWANCES)
# The guarantee alone would fill the table's allowance with any model's answers, however bad.
_LEAST_AGREEMENT, _LEAST_EVIDENCE = 0.8, 20
_LARGEST_SHARE = 0.8  # of the rows, for a first sample that is still worth taking


class Check(NamedTuple):
    """Says whether the main model agrees with the cheap one on a sampled row."""

    guess: Guess | None  # None if the cheap model failed
    agrees: bool


class _Plan(NamedTuple):
    population: int  # that samples are drawn from
    tolerated: int  # mistakes in the whole table
    floor: float  # the agreement below which a stretch of rows is not trusted

    def size_for(self, allowance: int) -> int:
        size = sample_to_find(allowance + 1, self.population, self.tolerated + allowance + 1, _RISK)
        return min(self.population, max(size, _LEAST_EVIDENCE))

    def trust(self, checks: Sequence[Check], ranking: Ranking, allowance: int) -> Trust:
        """Trusts the best-ranked rows: within the allowance of mistakes, and as far as they beat the floor."""
        ranked = sorted(((ranking.rank(guess), agrees) for guess, agrees in checks if guess), reverse=True)
        best, best_margin, agreed = Trust(), 0.0, 0
        for count, (_, agrees) in enumerate(ranked, 1):
            agreed += agrees
            if count - agreed > allowance:
                break
            if count >= _LEAST_EVIDENCE and (margin := agreed - self.floor * count) >= best_margin:
                cut = ranked[count][0] if count < len(ranked) else BELOW_ALL
                best, best_margin = Trust(cut, ranking, checked=count, agreed=agreed), margin
        return best

    def promise(self, checks: Sequence[Check], ranking: Ranking, allowances: Sequence[int]) -> float:
        """Estimates the most rows that a sample for one of these allowances would spare the main model."""

        def spared(allowance: int) -> float:
            size = self.size_for(allowance)
            scaled = math.ceil(allowance * len(checks) / max(size, 1))
            return self.trust(checks, ranking, scaled).checked / len(checks) * (self.population - size)

        return max(map(spared, allowances), default=0)


def _by_answer(checks: Sequence[Check]) -> Ranking:
    """Ranks each answer by how often it was right, drawn towards the mean where there are few."""
    usual, outcomes = sum(check.agrees for check in checks) / len(checks), defaultdict(list)
    for guess, agrees in checks:
        if guess:
            outcomes[guess.answer].append(agrees)
    return Ranking({answer: (sum(own) + usual) / (len(own) + 1) for answer, own in outcomes.items()}, usual)


def _basis(checks: Sequence[Check]) -> str:
    guesses = [guess for guess, _ in checks if guess]
    if 2 * sum(guess.confidence is not None for guess in guesses) > len(guesses):
        return "logprobs"
    return "votes" if any(guess.agreement for guess in guesses) else "label"


def calibrate(keys: Sequence[int], target: float, check: Callable[[Sequence[int]], Sequence[Check]]) -> Trust:
    """`keys` has one for each row, in random order. `check` has both models answer those that it is given."""
    plan = _Plan(len(keys), math.floor((1 - target) * len(keys) + 1e-9), min(target, _LEAST_AGREEMENT))
    if plan.size_for(_ALLOWANCES[0]) > _LARGEST_SHARE * len(keys):
        return Trust()
    ranking, basis, used = Ranking(), "", 0
    for step, allowance in enumerate(_ALLOWANCES, 1):
        checks = check(keys[used : used + plan.size_for(allowance)])
        basis = basis or _basis(checks)
        trust = plan.trust(checks, ranking, allowance)._replace(ranked_by=basis, sampled=used + len(checks))
        spared = trust.checked / len(checks) * (plan.population - len(checks))
        if step == 1 and basis != "logprobs":  # a sample that has shaped the ranking cannot test it
            ranking, used = _by_answer(checks), len(checks)
            plan = plan._replace(population=len(keys) - used)
        if plan.promise(checks, ranking, _ALLOWANCES[step:]) <= spared:
            break
    return trust
