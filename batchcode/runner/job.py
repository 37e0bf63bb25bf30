"""A task once it is admitted."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from batchcode.failure import Failure
from batchcode.runner.result import Result
from batchcode.runner.task import Task
from batchcode.settings.merge import Effective
from batchcode.store.audit import Audit
from batchcode.store.claims import Seed
from batchcode.store.index import SessionRef


class Job:
    session: SessionRef | None = None
    seed: Seed | None = None  # while the session has no files of its own
    source_id: str | None = None  # of a fork that takes its history when it starts
    created = False
    renamed_from: str | None = None
    conf: Mapping[str, Any] | None = None  # overrides to save at the start; admission saves a session's first
    effective: Effective | None = None
    failure: Failure | None = None  # of the pre-check
    prior: Audit | None = None  # this run's last attempt
    result: Result | None = None

    def __init__(self, position: int, task: Task, key: str, needs: tuple[Job, ...]) -> None:
        self.position, self.task, self.key, self.needs = position, task, key, needs
        self.run_id = os.urandom(16).hex()

    def blank_result(self) -> Result:
        name = self.session.name if self.session else self.task.session or self.task.name
        settings = vars(self.effective.settings) if self.effective else self.task.change.values
        return Result(
            self.position,
            name or f"task-{self.position + 1}",
            self.session.id if self.session else None,
            created=self.created,
            renamed_from=self.renamed_from,
            fine=settings.get("granularity") == "fine",
        )

    def plan_entry(self) -> dict[str, Any]:
        name, session_id = self.session or (None, None)
        bound = {"sessionid": session_id, "name": name, "created": self.created, "run_id": self.run_id}
        return {"key": self.key, **bound, "task": self.task.to_json()}
