"""Defines the public Python functions that look at a recorded map, and mend some of its rows."""

import os
from collections.abc import Sequence
from typing import Any

from batchcode.api.batches import StoredBatch
from batchcode.api.comparing import compare_batches
from batchcode.api.map import Gold, Rows, Texts, rows_of, texts_of, view_of, warn
from batchcode.api.resuming import redoing
from batchcode.api.run import as_json, outcome_of
from batchcode.api.tables import scored, selected
from batchcode.settings.profiles import checked_change
from batchcode.settings.table import Settings
from batchcode.store.lifecycle import opened_home
from batchcode.tasks.options import Options


def show(batch: str, *, where: Texts = None, gold: Gold = None, fields: Texts = None) -> Rows:
    """Returns a batch's rows as `batchcode batch show` does, and asks no model."""
    with opened_home() as home:
        outcome = StoredBatch.find(home, batch).unscored(view_of(None, fields, gold))
    return rows_of(scored(selected(outcome, texts_of(where, "where"))))


def redo(
    batch: str,
    *,
    where: str | Sequence[str],
    gold: Gold = None,
    fields: Texts = None,
    fresh: bool = False,
    budget_tokens: float | None = None,
    budget_cost: float | None = None,
    **settings: Any,
) -> Rows:
    """Asks again for the rows of a map that meet the conditions, with these settings, and returns all its rows."""
    values = as_json(settings)
    options = Options(
        parallel=values.pop("parallel", None), fresh=bool(fresh), view=view_of(None, fields, gold)
    )
    options = options.replace(budget_tokens=budget_tokens, budget_cost=budget_cost)
    with opened_home() as home:
        change = checked_change(Settings, values, [])
        stage, options = redoing(StoredBatch.find(home, batch), texts_of(where, "where"), options, change)
    return rows_of(outcome_of(stage, options))


def compare(
    first: str, second: str, *, gold: Gold = None, out: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Returns what `batchcode batch compare --json` prints, and under `differences` the rows that differ."""
    with opened_home() as home:
        compared = compare_batches(
            home, (first, second), view_of(None, None, gold), None if out is None else os.fspath(out)
        )
    warn(compared.warnings)
    return compared.public() | {"differences": list(compared.comparison.differences().read())}


def report(batch: str, out: str | os.PathLike[str] = "report.html", *, gold: Gold = None) -> None:
    """Writes a batch as one HTML page, as `batchcode batch report` does."""
    with opened_home() as home:
        warn(StoredBatch.find(home, batch).write_report(os.fspath(out), view_of(None, None, gold)))
