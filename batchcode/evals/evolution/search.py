"""Makes the choices of the search, as pure functions of a seed: the split, each round's examples and its parent."""

import random
from collections.abc import Collection, Sequence

from batchcode import codec
from batchcode.bulk.sampling import lot
from batchcode.evals.evolution.state import Setup, Split
from batchcode.failure import Failure

_USUAL_VALIDATION, _USUAL_TEST = 100, 300
_FEWEST = 6


def split_of(examples: Collection[str], setup: Setup) -> Split:
    """Takes the test set first, so that its examples do not depend on the size of the others."""
    sizes = {"minibatch": setup.minibatch, "validation": setup.validation, "test": setup.test}
    for name, size in sizes.items():
        if not (codec.is_integer(size) and size and size > 0) and (size is not None or name == "minibatch"):
            raise Failure("INVALID_ARGUMENT", f"{name} is not a whole number from 1.", f"Correct --{name}.")
    count = len(examples)
    test = setup.test or min(count // 3, _USUAL_TEST)
    validation = setup.validation or min((count - test) // 2, _USUAL_VALIDATION)
    if count < _FEWEST or validation < 1 or test + validation >= count:
        cause = f"There are {count} distinct examples, too few for a training, a validation and a test set."
        raise Failure(
            "INVALID_ARGUMENT", cause, f"Give {_FEWEST} or more, and more than --validation plus --test."
        )
    order = sorted(examples, key=lambda example: lot(setup.seed, example))
    return Split(order[test + validation :], order[test : test + validation], order[:test])


def minibatch_of(train: Sequence[str], setup: Setup, number: int) -> list[str]:
    """Returns the examples of a round, from 0. The rounds go through all of them, then again in a new order."""
    size = min(setup.minibatch, len(train))
    epoch, step = divmod(number, len(train) // size)
    return sorted(train, key=lambda example: lot(setup.seed, (epoch, example)))[step * size :][:size]


def parent_of(marks: Sequence[Sequence[bool]], chance: random.Random) -> int:
    """Draws a candidate by how many validation examples it gets right, unless others cover all of those."""
    leads = {number: {at for at, mark in enumerate(own) if mark} for number, own in enumerate(marks)}
    for number in sorted(leads, key=lambda number: len(leads[number])):
        others = [own for other, own in leads.items() if other != number]
        if others and leads[number] <= set().union(*others):
            del leads[number]
    return chance.choices(list(leads), [len(own) or 1 for own in leads.values()])[0]
