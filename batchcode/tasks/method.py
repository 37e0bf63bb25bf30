"""Defines how a map gets its answers, beyond asking one model once for every row."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from batchcode import codec
from batchcode.failure import Failure
from batchcode.settings.profiles import Change, profile_name

MAX_VOTES = 25
USUAL_TARGET = 0.95


class Method(NamedTuple):
    """Says which rows are asked, how often, and whether a cheap model may answer."""

    sample: int | None = None
    seed: int = 0  # of the sample, and of a cascade's calibration
    votes: int = 1
    cheap: str | None = None  # a profile
    agree: float | None = None  # the share of all rows that must have the main model's answer

    @property
    def target(self) -> float:
        return self.agree or USUAL_TARGET

    def checked(self) -> "Method":
        """Raises Failure if a value is not allowed."""
        sample, seed, votes, cheap, agree = self
        _require(
            "sample", "a whole number from 1", sample is None or (codec.is_integer(sample) and sample > 0)
        )
        _require("seed", "a whole number", codec.is_integer(seed))
        _require(
            "votes",
            f"a whole number from 1 to {MAX_VOTES}",
            codec.is_integer(votes) and 0 < votes <= MAX_VOTES,
        )
        _require("cheap", "a profile's name", isinstance(cheap, str | None))
        is_share = agree is None or (type(agree) in (int, float) and 0.5 <= agree <= 1)
        _require("agree", "a share from 0.5 to 1, such as 0.95", is_share)
        if agree is not None and cheap is None:
            raise Failure("INPUT_CONFLICT", "--agree is a cascade's target.", "Add --cheap=PROFILE.")
        # A seed that is left in the command after its --sample is the same map as one without it.
        return self._replace(
            seed=seed if sample or cheap else 0, cheap=None if cheap is None else profile_name(cheap)
        )


def _require(name: str, rule: str, holds: bool) -> None:
    if not holds:
        raise Failure("INVALID_ARGUMENT", f"{name} is not {rule}.", f"Correct --{name}, or leave it out.")


class Redo(NamedTuple):
    """Asks for new answers to some rows of a map."""

    where: Sequence[str]  # the conditions that chose them
    change: Change  # on top of the map's own settings
    positions: Collection[int] = ()
