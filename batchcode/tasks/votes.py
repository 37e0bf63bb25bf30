"""Says when two answers are the same, and when some votes have a winner."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from batchcode import codec


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return " ".join(value.casefold().split())
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return list(map(_plain, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def normal_form(answer: Any) -> str:
    """Returns a text that is equal for answers that differ only in case, white space or the order of keys."""
    return codec.compact(_plain(answer))


def winner(votes: Sequence[str], most: int) -> int | None:
    """Returns the place of the first winning vote, or None while the rest of `most` votes could draw level.

    Once all are cast, a tie goes to the answer that came first.
    """
    (leader, lead), (_, second), *_ = *Counter(votes).most_common(2), ("", 0)
    left = most - len(votes)
    return None if left and second + left >= lead else votes.index(leader)
