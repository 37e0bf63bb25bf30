"""Defines the examples that a prompt is scored on, and how work on them is paid for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from batchcode.api.handle import Handle
from batchcode.tasks.options import Options
from batchcode.tasks.preview import Forecast
from batchcode.tasks.result import Outcome, Result

Follow = Callable[[Handle[Outcome]], Outcome]


class Judged(NamedTuple):
    """Holds the result for one example, and what is wrong with it."""

    result: Result
    faults: Sequence[str]


class Examples(Protocol):
    """Stands for rows with gold, or the cases of a suite. Examples with the same input count as one."""

    ids: Sequence[str]
    fingerprint: str  # of the inputs and what is expected of them
    about: str  # for the reflecting model: how the prompt is used
    shares_a_batch: bool  # or else each evaluation needs its own, which is deleted once it is scored

    def inputs(self, example: str) -> Sequence[str]:
        """Returns the texts that the model gets for an example."""

    def usable(self, rewrite: str) -> str:
        """Returns a model's text as a prompt that can run."""

    def forecast(self, prompt: str, examples: Sequence[str], options: Options) -> Forecast:
        """Checks what `run` would do, and writes nothing."""

    def run(
        self, prompt: str, examples: Sequence[str], options: Options, follow: Follow
    ) -> tuple[Outcome, list[Judged]]:
        """Runs a prompt on these examples, in one batch."""
