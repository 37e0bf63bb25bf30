"""Has the few statistics that scores, comparisons and cascades need, as pure functions."""

import math
from bisect import bisect_left

_Z = 1.959963984540054  # 97.5% of a normal distribution lies below it


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """Returns the 95% interval for the share of which `right` in `count` is a sample."""
    centre = right + _Z**2 / 2
    half = _Z * math.sqrt(right * (count - right) / max(count, 1) + _Z**2 / 4)
    low, high = (centre - half) / (count + _Z**2), (centre + half) / (count + _Z**2)
    return low if right else 0.0, high if right < count else 1.0


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def mcnemar_p(only_first: int, only_second: int) -> float:
    """Returns the exact two-sided chance that two equally good runs split their differences at least so unevenly."""
    count, fewer = only_first + only_second, min(only_first, only_second)
    tail = sum(math.exp(_log_choose(count, each) - count * math.log(2)) for each in range(fewer + 1))
    return min(1.0, 2 * tail)


def hypergeometric_cdf(most: int, population: int, marked: int, drawn: int) -> float:
    """Returns the chance that a sample drawn without replacement holds at most so many of the marked items."""
    possible = range(max(0, drawn + marked - population), min(most, marked, drawn) + 1)
    ways = (_log_choose(marked, each) + _log_choose(population - marked, drawn - each) for each in possible)
    return min(1.0, sum(math.exp(each - _log_choose(population, drawn)) for each in ways))


def sample_to_find(found: int, population: int, marked: int, risk: float) -> int:
    """Returns the smallest sample that holds `found` of the marked items except at that risk, or else all."""

    def is_enough(drawn: int) -> bool:
        return hypergeometric_cdf(found - 1, population, min(marked, population), drawn) <= risk

    return bisect_left(range(population), True, key=is_enough)
