#!/usr/bin/env python3
"""Compares the Wilson interval, the exact McNemar test and the hypergeometric tail with SciPy's.

    pip install scipy && python3 scripts/checks/check_statistics.py

The exit status is 1 if any value differs by more than a millionth of itself, or a sample's size at all.
"""

import math
import random
import sys
from collections.abc import Iterator
from pathlib import Path

from scipy import stats

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from batchcode.bulk.statistics import hypergeometric_cdf, mcnemar_p, sample_to_find, wilson_interval

Case = tuple[object, float, float]  # the arguments, our value and SciPy's


def counts(chance: random.Random) -> Iterator[tuple[int, int]]:
    yield from ((part, whole) for whole in range(1, 41) for part in range(whole + 1))
    for whole in (int(10 ** chance.uniform(2, 6)) for _ in range(300)):
        yield (
            chance.choice((chance.randint(0, whole), whole // 2 - chance.randint(0, math.isqrt(whole)))),
            whole,
        )


def intervals(chance: random.Random) -> Iterator[Case]:
    for given in counts(chance):
        theirs = stats.binomtest(*given).proportion_ci(method="wilson")
        yield from ((given, *pair) for pair in zip(wilson_interval(*given), theirs, strict=True))


def paired_tests(chance: random.Random) -> Iterator[Case]:
    for part, whole in counts(chance):
        yield (part, whole), mcnemar_p(part, whole - part), stats.binomtest(part, whole).pvalue


def tails(chance: random.Random) -> Iterator[Case]:
    for population in (int(10 ** chance.uniform(0.5, 7)) for _ in range(2000)):
        marked, drawn = chance.randint(0, population // 3), chance.randint(0, min(population, 3000))
        given = chance.randint(0, 70), population, marked, drawn
        yield given, hypergeometric_cdf(*given), stats.hypergeom.cdf(*given)


def sample_sizes(chance: random.Random) -> Iterator[Case]:
    """SciPy's side is our size if that is enough and one fewer is not, and otherwise 0."""
    for population in (int(10 ** chance.uniform(2.5, 7)) for _ in range(300)):
        found = chance.choice((2, 5, 17, 65))
        size = sample_to_find(found, population, marked := population // 20 + found, 0.0125)
        enough, too_few = stats.hypergeom.cdf(found - 1, population, marked, [size, size - 1])
        yield (found, population), size, size * (enough <= 0.0125 < too_few)


def main() -> int:
    failures = 0
    for check in (intervals, paired_tests, tails, sample_sizes):
        cases = list(check(random.Random(1)))
        wrong = [case for case in cases if not math.isclose(*case[1:], rel_tol=1e-6, abs_tol=1e-14)]
        print(f"{check.__name__}: {len(cases) - len(wrong)} of {len(cases)} agree", *wrong[:5], sep="\n  ")
        failures += len(wrong)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
