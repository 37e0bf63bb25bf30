"""Asks for rows again and again, until each has an answer that no further vote could beat."""

from collections.abc import Iterator, Sequence

from batchcode.api.stages import Ask
from batchcode.runner.batch import Batch
from batchcode.runner.rows.stage import RowStage

_FIRST_GROUP = 8


def _doubling_groups(keys: Sequence[int]) -> Iterator[Sequence[int]]:
    start = 0
    while group := keys[start : start + max(start, _FIRST_GROUP)]:
        start += len(group)
        yield group


def hold_votes(batch: Batch, rows: RowStage, ask: Ask, keys: Sequence[int]) -> None:
    """Under a budget it takes the rows in groups, or first votes could use it up with no row decided."""
    answers = rows.choice
    for group in _doubling_groups(keys) if batch.has_budget else [keys]:
        for voter in (asker for asker in rows.askers if asker.index in answers.voters):
            due = [key for key in group if answers.voted(key) == (voter.index, None)]
            if voter.index is not answers.main:
                voter.borrow(due)
            if voter.stop:
                return
            ask(voter, due)
