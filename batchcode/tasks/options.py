"""Defines a batch's options, which check themselves so that every way in takes the same values."""

from __future__ import annotations

from typing import Any, Final

from batchcode.failure import Failure
from batchcode.settings.table import Settings
from batchcode.store.batches import check_batch_name
from batchcode.tasks.task import Task


class Options:
    """Says how a batch runs. Making one raises Failure if a value is not allowed."""

    def __init__(
        self,
        *,
        name: str | None = None,
        batch_id: str | None = None,  # to resume a batch that has no name
        parallel: int | None = None,  # by default, that of the first task's profile
        budget_tokens: float | None = None,  # a budget that is not given stays as it is recorded
        budget_cost: float | None = None,
        fail_fast: bool = False,
        redo_changed: bool = False,
        limit: int | None = None,
        reduce: Task | None = None,  # a last task, over all the answers
        out: str | None = None,  # the path of a table to write
        stream_text: bool = False,  # whether the events include the models' text as it arrives
    ) -> None:
        if parallel is not None:
            Settings.parallel.check(parallel)
        _require("budget_tokens", budget_tokens, "a number above 0", budget_tokens != 0)
        _require("budget_cost", budget_cost, "a number from 0")
        _require("limit", limit, "a whole number from 1", isinstance(limit, int) and limit > 0)
        self.name: Final = None if name is None else check_batch_name(name)
        self.batch_id: Final = batch_id
        self.parallel: Final = parallel
        self.budget_tokens: Final = budget_tokens
        self.budget_cost: Final = budget_cost
        self.fail_fast: Final = bool(fail_fast)
        self.redo_changed: Final = bool(redo_changed)
        self.limit: Final = limit
        self.reduce: Final = reduce
        self.out: Final = out
        self.stream_text: Final = stream_text

    def replace(self, **changes: Any) -> Options:
        """Returns a copy with these changes, checked anew."""
        return Options(**{**vars(self), **changes})


def _require(name: str, value: float | None, rule: str, fits: bool = True) -> None:
    if value is not None and not (type(value) in (int, float) and 0 <= value < float("inf") and fits):
        hint = f"Correct --{name.replace('_', '-')}, or leave it out."
        raise Failure("INVALID_ARGUMENT", f"{name} is not {rule}.", hint)
