"""A task once it is admitted."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from batchcode.context.exchange import Usage
from batchcode.failure import Failure
from batchcode.runner.record import Entry
from batchcode.runner.result import Result
from batchcode.runner.task import Task
from batchcode.settings.merge import Effective
from batchcode.store.audit import Audit
from batchcode.store.claims import Seed
from batchcode.store.index import SessionRef


class Pickup(NamedTuple):
    audit: Audit  # of the run's last attempt
    restart: bool  # from its input, rather than from its last step

    def next_audit(self) -> Audit:
        """What was spent and made stays on the run's account; how it ended does not."""
        before = self.audit
        carried = ("usage", "model_calls", "tool_calls", "artifacts", "answer_schema")
        kept = {key: value for key, value in vars(before).items() if not self.restart or key in carried}
        kept.pop("error", None)
        audit = Audit.from_json({**kept, "run_id": before.run_id, "sessionid": before.sessionid})
        audit.status, audit.attempt, audit.fallback_evt = "running", before.attempt + 1, None
        audit.diagnostics = [note for note in audit.diagnostics if note["code"] == "TOOL_FAILED"]
        return audit


class Job:
    session: SessionRef | None = None
    seed: Seed | None = None  # while the session has no files of its own
    source_id: str | None = None  # of a fork that takes its history when it starts
    created = False
    held = False  # left for a later call
    renamed_from: str | None = None
    conf: Mapping[str, Any] | None = None  # overrides to save at the start; admission saves a session's first
    effective: Effective | None = None
    failure: Failure | None = None  # of the pre-check
    result: Result | None = None

    # From the batch's earlier attempts.
    recorded: Entry | None = None
    earlier: Result | None = None
    pickup: Pickup | None = None
    adopted: Result | None = None  # of a run that completed without the batch's record saying so

    def __init__(self, position: int, task: Task, key: str, needs: tuple[Job, ...]) -> None:
        self.position, self.task, self.key, self.needs = position, task, key, needs
        self.index = task.origin.position if task.origin else position  # what the caller knows it by
        self.run_id = os.urandom(16).hex()

    @property
    def name(self) -> str:
        known = self.session or self.recorded
        return known.name if known else self.task.session or self.task.name or f"task-{self.index + 1}"

    @property
    def session_id(self) -> str | None:
        return self.session.id if self.session else self.recorded and self.recorded.sessionid

    @property
    def spent(self) -> Usage:
        """Before this attempt."""
        usage = self.earlier.usage if self.earlier else Usage()
        return usage.priced(self.effective.prices) if self.effective and usage.cost is None else usage

    def blank_result(self) -> Result:
        """For a job that has not run in this attempt; what an earlier one got is not lost."""
        settings = vars(self.effective.settings) if self.effective else self.task.change.values
        result = Result(
            self.index,
            self.name,
            self.session_id,
            usage=self.spent,
            created=self.created,
            renamed_from=self.renamed_from,
            fine=settings.get("granularity") == "fine",
        )
        if self.earlier and self.earlier.submitted:
            return result._replace(
                submitted=True, answer=self.earlier.answer, artifacts=self.earlier.artifacts
            )
        return result

    def entry(self, attempt: int, stage: int) -> Entry:
        task = self.task.erased(self.key) if self.task.role else self.task  # it would repeat others' answers
        return Entry(
            self.key, task, self.name, self.session_id, self.run_id, attempt, stage, self.created, self.held
        )
