"""Defines the record of one run, which a session keeps in runs/ID.json."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from batchcode import codec, files
from batchcode.context.exchange import Usage
from batchcode.failure import Diagnostic, Failure
from batchcode.store.folder import Folder

APPEND_ONLY = ("artifacts", "diagnostics")  # a run only appends to these


class Audit:
    """An Audit records one run's status, usage and diagnostics. Its attributes are the file's keys."""

    def __init__(self, run_id: str, sessionid: str) -> None:
        self.run_id, self.sessionid = run_id, sessionid
        self.status, self.exit = "running", 1
        self.answer, self.granularity = "summary", "coarse"
        self.input_msg_id = 0
        self.input_evt_ids: list[int] = []
        self.evt_start = self.new_evt_start = self.evt_end = 0
        self.submitted, self.submits = False, 0
        self.answer_evt: int | None = None
        self.fallback_evt: int | None = None
        self.artifacts: list[str] = []
        self.diagnostics: list[dict[str, Any]] = []
        self.usage: dict[str, Any] = {}
        self.model_calls = self.tool_calls = 0
        self.elapsed = 0.0

    # Written only when they are set.
    error: str | None = None
    attempt = 1  # a resume continues a run under its ID
    answer_schema: str | None = None  # as JSON text
    reminders = 0
    shape: Mapping[str, str] = {}  # the settings that shaped its answer
    confidence: float | None = None  # the probability that the model gave its last reply
    context_tokens = 0  # in its last request and that one's reply
    check: Mapping[str, Any] | None = None  # how that command last ended
    check_failures = 0
    # By each delegation's ID: how many children it had, and their part of `usage`.
    children: Mapping[str, Sequence[Any]] = {}
    trees: Sequence[str] = ()  # of its worktree: the copy, then the end of each run up to this one
    report: str | None = None  # printed in place of an answer by a run that has none

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Audit:
        audit = cls(record["run_id"], record["sessionid"])
        vars(audit).update(record)
        return audit

    @classmethod
    def load(cls, folder: Folder, run_id: str) -> Audit | None:
        data = files.read(folder.audit_path(run_id)) if re.fullmatch(r"[0-9a-f]{32}", run_id) else None
        try:
            return None if data is None else cls.from_json(codec.parse_stored(data))
        except (ValueError, KeyError, TypeError):
            raise folder.damaged(f"runs/{run_id}.json", "it is not a run's audit") from None

    @property
    def tokens(self) -> Usage:
        get = self.usage.get
        return Usage(
            get("prompt_tokens", 0),
            get("prompt_cache_hit_tokens", 0),
            get("completion_tokens", 0),
            get("cost"),
        )

    def problems(self) -> tuple[Diagnostic | None, tuple[Diagnostic, ...]]:
        """Returns the run's first error and its warnings."""
        problems = list(map(Diagnostic.from_json, self.diagnostics))
        error = next((problem for problem in problems if problem.level == "critical"), None)
        return error, tuple(problem for problem in problems if problem.level != "critical")

    def spend(self, usage: Usage) -> None:
        self.set_usage(self.tokens.plus(usage))

    def set_usage(self, total: Usage) -> None:
        sent, cached, output, cost = total
        usage: dict[str, Any] = {
            "prompt_tokens": sent,
            "completion_tokens": output,
            "total_tokens": sent + output,
        }
        if cached:
            usage["prompt_cache_hit_tokens"] = cached
        self.usage = usage if cost is None else {**usage, "cost": cost}

    def note(self, diagnostic: Diagnostic) -> None:
        if (record := diagnostic.to_json()) not in self.diagnostics:
            self.diagnostics.append(record)

    def conclude(self, failure: Failure | None) -> None:
        self.status, self.exit = status_of(failure), failure.exit_status if failure else 0
        if failure:
            self.error = failure.code
            self.note(failure.diagnostic())


def status_of(failure: Failure | None) -> str:
    return "completed" if failure is None else "interrupted" if failure.exit_status == 4 else "failed"
