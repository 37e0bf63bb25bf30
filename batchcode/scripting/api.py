"""The public Python API: `batchcode.run` and what it returns."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from batchcode import codec
from batchcode.bulk.decoding import decode
from batchcode.context.exchange import Usage
from batchcode.failure import Failure
from batchcode.runner import result as inner
from batchcode.runner.batch import Batch, Options
from batchcode.runner.intake import Intake, check_count, checked_schema
from batchcode.settings.profiles import checked_change
from batchcode.settings.table import Settings
from batchcode.store.batches import check_batch_name
from batchcode.store.lifecycle import opened_home

__all__ = ["Failure", "Problem", "Result", "Usage", "run"]


@dataclass(frozen=True)
class Problem:
    code: str
    message: str


@dataclass(frozen=True)
class Result:
    """One task's, with the keys of `task --json`."""

    index: int
    name: str
    sessionid: str | None
    status: str
    submitted: bool
    answer: Any
    artifacts: tuple[str, ...]
    elapsed: float
    usage: Usage
    warnings: tuple[Problem, ...]
    error: Problem | None

    @property
    def ok(self) -> bool:
        return self.status == "completed"


def public(result: inner.Result) -> Result:
    warnings = tuple(Problem(warning.code, warning.text) for warning in result.warnings)
    error = result.error and Problem(result.error.code, result.error.text)
    typed = {"artifacts": result.artifacts, "usage": result.usage, "warnings": warnings, "error": error}
    fields: dict[str, Any] = {key: value for key, value in result.public().items() if key != "events"}
    fields.update(typed)
    return Result(**fields)


def _as_json(value: object) -> Any:
    """Tuples become lists and paths text, and the limits on JSON input apply."""
    try:
        return codec.parse(
            json.dumps(
                value, default=lambda other: dict(other) if isinstance(other, Mapping) else os.fspath(other)
            )
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise Failure(
            "INVALID_TASK", f"A task or setting is not JSON data: {error}.", "Convert it first."
        ) from None


def _positive(name: str, value: float | None) -> None:
    if value is not None and (type(value) not in (int, float) or not 0 < value < float("inf")):
        raise Failure("INVALID_ARGUMENT", f"{name} is not a number above 0.", "Correct it, or leave it out.")


def run(
    tasks: Iterable[str | Mapping[str, Any]],
    *,
    batch: str | None = None,
    budget_tokens: int | None = None,
    budget_cost: float | None = None,
    fail_fast: bool = False,
    redo_changed: bool = False,
    answer_schema: Mapping[str, Any] | None = None,
    **settings: Any,
) -> list[Result]:
    """Runs the tasks as `batchcode task` does, and returns their results in order. It prints nothing.

    A task is its text or a batch object. `settings` are those of CONFIG.md, `parallel` included. A task that
    fails has an `error`; input that is refused raises Failure, with nothing run.
    """
    records = _as_json([tasks] if isinstance(tasks, (str, Mapping)) else list(tasks))
    check_count(len(records))
    _positive("budget_tokens", budget_tokens)
    _positive("budget_cost", budget_cost)
    values = _as_json(settings)
    parallel = values.pop("parallel", None)
    if parallel is not None:
        Settings.parallel.check(parallel)
    intake = Intake(checked_change(Settings, values, []))
    intake.decode = decode
    intake.answer_schema = None if answer_schema is None else checked_schema(_as_json(answer_schema))
    asked = [
        intake.task({"content": record} if isinstance(record, str) else record, f"Task {number}")
        for number, record in enumerate(records, 1)
    ]
    name = None if batch is None else check_batch_name(batch)
    if not asked:
        return []
    options = Options(parallel, name, None, budget_tokens, budget_cost, fail_fast, redo_changed)
    with opened_home() as home, Batch(home, options) as running:
        running.admit(asked)
        outcome = running.complete()
    if running.was_signalled:
        raise KeyboardInterrupt  # after all is saved; the same `batch` goes on from here
    return [public(result) for result in outcome.results]
