"""Sums up the outcome of an eval by case and by profile."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from batchcode.context.exchange import Usage, total_of
from batchcode.evals.suite import Suite
from batchcode.tasks.result import Outcome, Result, public_problem

FORMAT = "batchcode-eval/1"


class Trial(NamedTuple):
    """Holds one run of a case on a profile, and why it failed."""

    repeat: int
    result: Result
    reasons: tuple[str, ...]  # why it did not pass

    @property
    def is_cut_short(self) -> bool:
        """Says whether the caller interrupted it, which says nothing about the model."""
        return self.result.error is not None and self.result.error.code == "INTERRUPTED"

    def public(self) -> dict[str, Any]:
        result = self.result
        return {
            "repeat": self.repeat,
            "passed": not self.reasons,
            "reasons": list(self.reasons),
            "error": result.error and public_problem(result.error),
            "answer": result.answer,
            "session": result.name,
            "elapsed": result.elapsed,
            "usage": result.usage._asdict(),
        }


class Tally(NamedTuple):
    """Counts how many runs passed."""

    passed: int
    runs: int

    @classmethod
    def of(cls, trials: Iterable[Trial]) -> Tally:
        judged = [trial for trial in trials if not trial.is_cut_short]
        return cls(sum(not trial.reasons for trial in judged), len(judged))

    def __str__(self) -> str:
        return f"{self.passed}/{self.runs}"

    @property
    def rate(self) -> float | None:
        return self.passed / self.runs if self.runs else None

    def is_below(self, other: Tally) -> bool:
        return self.passed * other.runs < other.passed * self.runs


class Score(NamedTuple):
    """Sums up one profile's runs."""

    profile: str
    tally: Tally
    errors: int  # runs whose task failed
    usage: Usage
    median: float | None  # seconds, of the runs whose task completed
    longest: float | None

    def public(self) -> dict[str, Any]:
        return {
            "profile": self.profile,
            **self.tally._asdict(),
            "pass_rate": self.tally.rate,
            "errors": self.errors,
            "usage": self.usage._asdict(),
            "latency": {"median": self.median, "max": self.longest},
        }


class Scorecard(NamedTuple):
    """Holds every trial of an eval, and works out its figures."""

    suite: Suite
    profiles: Sequence[str]
    repeats: int
    trials: Mapping[tuple[str, str], Sequence[Trial]]  # by case and profile, in the suite's order
    outcome: Outcome

    @property
    def is_interrupted(self) -> bool:
        return self.outcome.state == "interrupted"

    @property
    def tallies(self) -> dict[tuple[str, str], Tally]:
        return {key: Tally.of(trials) for key, trials in self.trials.items()}

    @property
    def failing(self) -> dict[tuple[str, str], Tally]:
        return {key: tally for key, tally in self.tallies.items() if tally.passed < tally.runs}

    def score(self, profile: str) -> Score:
        trials = [trial for case in self.suite.cases for trial in self.trials[case.label, profile]]
        seconds = [trial.result.elapsed for trial in trials if not trial.result.error]
        errors = sum(bool(trial.result.error) and not trial.is_cut_short for trial in trials)
        usage = total_of(trial.result.usage for trial in trials)
        median = round(statistics.median(seconds), 3) if seconds else None
        return Score(profile, Tally.of(trials), errors, usage, median, max(seconds, default=None))

    def public(self) -> dict[str, Any]:
        """Returns the document that --save keeps, and that a baseline is read from."""
        cases = []
        for (label, profile), trials in self.trials.items():
            results = [trial.public() for trial in trials]
            cases.append(
                {"case": label, "profile": profile, **Tally.of(trials)._asdict(), "results": results}
            )
        return {
            "format": FORMAT,
            "suite": self.suite.path,
            "batch": self.outcome.batch_id,
            "interrupted": self.is_interrupted,
            "repeat": self.repeats,
            "profiles": [self.score(profile).public() for profile in self.profiles],
            "cases": cases,
        }
