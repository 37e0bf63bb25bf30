"""Simulated cheap models for a cascade's calibration, with which the true agreement of a table is known."""

import random
from typing import NamedTuple

from batchcode.bulk.calibration import Check, calibrate
from batchcode.tasks.cascade import Guess


def good(chance):
    """Agrees on 99% of rows, and gives no hint of which."""
    return chance.random() < 0.99, None, chance.randrange(5)


def good_with_logprobs(chance):
    return chance.random() < 0.99, chance.random(), 0


def noisy(chance):
    """Agrees on 80% of rows, more often where it is sure."""
    confidence = chance.random()
    return chance.random() < 1 - 0.6 * (1 - confidence) ** 2, confidence, 0


def just_short(chance):
    """Agrees on 93% of rows, which is the hardest to tell from enough."""
    return chance.random() < 0.93, chance.random(), 0


def confidently_wrong(chance):
    """Is right on nearly all rows, apart from the 8% of which it is surest."""
    confidence = chance.random()
    return confidence < 0.92 and chance.random() < 0.995, confidence, 0


def good_at_some_labels(chance):
    label = chance.randrange(4)
    return chance.random() < (0.995, 0.99, 0.9, 0.4)[label], None, label


def useless(chance):
    return chance.random() < 1 / 3, chance.random(), chance.randrange(3)


MODELS = (good, good_with_logprobs, noisy, just_short, confidently_wrong, good_at_some_labels, useless)


class Run(NamedTuple):
    agreement: float  # of the whole table
    to_main: int  # rows


def simulate(model, seed, size=1500, target=0.95):
    chance, asked = random.Random(f"{model.__name__} {seed}"), set()
    rows = [model(chance) for _ in range(size)]
    checks = [
        Check(Guess(key, str(label), None, confidence), agrees)
        for key, (agrees, confidence, label) in enumerate(rows)
    ]

    def check(keys):
        asked.update(keys)
        return [checks[key] for key in keys]

    trust = calibrate(chance.sample(range(size), size), target, check)
    kept = [each for each in checks if each.guess.key not in asked and trust.covers(each.guess)]
    return Run(1 - sum(not each.agrees for each in kept) / size, size - len(kept))
