"""Defines what is known of an evolution: its setup, its candidates and their evidence. CONTEXT.md has its form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.bulk.comparison import PairedTest
from batchcode.bulk.scoring import accuracy_of
from batchcode.context.exchange import Usage, total_of
from batchcode.settings.profiles import Change
from batchcode.store.evolutions import STATE, EvolutionFolder
from batchcode.tasks.score import Accuracy

_FORMAT = 1


class Setup(NamedTuple):
    """Holds what the caller has said of an evolution, apart from its examples and its budget."""

    prompt_file: str
    reflect: str  # the profile that rewrites
    change: Change  # of the model that answers
    suite: str | None = None  # its path; or else there are rows, and the next four count
    gold: Sequence[str] = ()
    schema: str | None = None
    hint: str = ""
    attach: Sequence[str] = ()
    attach_encoding: str | None = None
    folder: str = ""  # where relative paths start
    seed: int = 0
    minibatch: int = 3
    validation: int | None = None
    test: int | None = None


class Split(NamedTuple):
    """Holds the IDs of the examples in each of three sets."""

    train: Sequence[str]  # the only ones that the reflecting model sees
    validation: Sequence[str]  # which rank the candidates
    test: Sequence[str]  # sealed until `finalize`


class Trial(NamedTuple):
    """Holds how one prompt did on one example."""

    is_right: bool
    answer: str
    feedback: str  # what was wrong
    price: Usage


class Candidate(NamedTuple):
    """Holds a prompt that has been scored on the validation set. The first is the caller's own."""

    prompt: str
    parent: int | None = None
    round: int = 0


class Round(NamedTuple):
    """Says what came of one attempt to improve a candidate."""

    parent: int
    verdict: str  # skipped, failed, rejected or kept
    reason: str


@dataclass
class Evolution:
    """Holds all that an evolution has found. It is saved whole after each step."""

    name: str
    batch: str  # the name of the batch that pays for its rows and rewrites
    setup: Setup
    fingerprints: Mapping[str, str]  # of each thing that a resume may not change
    split: Split
    candidates: list[Candidate]
    budget_tokens: float | None = None
    budget_cost: float | None = None
    spent_by_batch: dict[str, Usage] = field(default_factory=dict)
    trials: dict[str, dict[str, Trial]] = field(default_factory=dict)  # by the prompt's digest, and example
    rounds: list[Round] = field(default_factory=list)
    stop: str | None = None  # why the last run came to its end
    chosen: int | None = None  # the candidate for which `finalize` has opened the test set
    active: int | None = None  # the candidate that `activate` has put into the file

    @property
    def spent(self) -> Usage:
        return total_of(self.spent_by_batch.values())

    def trials_of(self, prompt: str) -> dict[str, Trial]:
        return self.trials.setdefault(codec.digest(codec.utf8(prompt))[:16], {})

    def marks(self, number: int, examples: Sequence[str]) -> list[bool] | None:
        """Returns whether a candidate got each of the examples right, or None until it has had them all."""
        known = self.trials_of(self.candidates[number].prompt)
        return [known[each].is_right for each in examples] if known.keys() >= set(examples) else None

    def validation(self, number: int) -> Accuracy | None:
        marks = self.marks(number, self.split.validation)
        return None if marks is None else accuracy_of(sum(marks), len(marks))

    @property
    def best(self) -> int:
        """Returns the candidate with the best validation score. A tie goes to the older."""
        return max(
            range(len(self.candidates)), key=lambda at: sum(self.marks(at, self.split.validation) or ())
        )

    @property
    def test(self) -> PairedTest | None:
        """Compares the first candidate with the chosen one on the test set, once both have had it."""
        if self.chosen is None:
            return None
        first, chosen = (self.marks(number, self.split.test) for number in (0, self.chosen))
        return PairedTest.of(list(zip(first, chosen, strict=True))) if first and chosen else None

    @property
    def verdict(self) -> str | None:
        test = self.test
        return test and {None: "inconclusive", 0: "rejected", 1: "accepted"}[test.better]

    def save(self, folder: EvolutionFolder) -> None:
        setup = self.setup._asdict() | {"change": self.setup.change.to_json()}
        folder.write(STATE, codec.encode_line({"format": _FORMAT, **vars(self), "setup": setup}))

    @classmethod
    def load(cls, folder: EvolutionFolder) -> "Evolution":
        try:
            stored = codec.parse_stored(folder.read(STATE))
            if stored.pop("format") != _FORMAT:
                raise folder.damaged(STATE)
            return cls(**stored | _typed(stored))
        except (LookupError, TypeError, ValueError, AttributeError):
            raise folder.damaged(STATE) from None


def _typed(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "setup": Setup(**stored["setup"])._replace(change=Change.from_json(stored["setup"]["change"])),
        "split": Split(*stored["split"]),
        "candidates": [Candidate(*each) for each in stored["candidates"]],
        "spent_by_batch": {name: Usage(*usage) for name, usage in stored["spent_by_batch"].items()},
        "trials": {
            prompt: {
                example: Trial(*trial)._replace(price=Usage(*trial[3])) for example, trial in own.items()
            }
            for prompt, own in stored["trials"].items()
        },
        "rounds": [Round(*each) for each in stored["rounds"]],
    }
