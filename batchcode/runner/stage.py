"""Plans one stage of a batch: which of its tasks are done, which go on and which are new. Writes nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.context.exchange import Usage, total_of
from batchcode.failure import Failure
from batchcode.runner import record
from batchcode.runner.admission import Admission
from batchcode.runner.graph import Graph
from batchcode.runner.job import Job
from batchcode.runner.matching import jobs_of, mismatch, recognise
from batchcode.runner.record import Entry, Header, Record
from batchcode.runner.result import Result
from batchcode.runner.task import PARTIAL, Task
from batchcode.settings.merge import Resolver
from batchcode.store.batches import BatchFolder
from batchcode.store.sessions import Session, Store


class Options(NamedTuple):
    parallel: int | None = None
    name: str | None = None
    batch_id: str | None = None  # to resume a batch that has no name
    budget_tokens: int | None = None  # a budget that is not given stays as it is recorded
    budget_cost: float | None = None
    fail_fast: bool = False
    redo_changed: bool = False
    limit: int | None = None
    reduce: Task | None = None
    notes: Mapping[str, Any] = {}


class Stage(NamedTuple):
    jobs: list[Job]
    admission: Admission
    header: Header
    entries: list[Entry]  # the whole plan
    others: list[Result]  # of recorded tasks that this call has not admitted, or not yet


class Planner(NamedTuple):
    folder: BatchFolder
    options: Options
    resolver: Resolver
    earlier: Sequence[Job]  # of this call's stages so far
    number: int  # of the stage, from 0

    def plan(self, store: Store, tasks: Sequence[Task], refusal: Failure | None) -> Stage:
        known = record.load(self.folder)
        graph = Graph(tasks, lambda ref: found.id if (found := store.index.find(ref)) else None)
        jobs = self._jobs_of(tasks, graph, known, refusal)
        current = {job.key for job in (*self.earlier, *jobs)}
        unmatched = [entry for entry in known.entries if entry.key not in current]
        gone = [entry for entry in unmatched if entry.stage == self.number and not entry.task.role]
        if gone and not self.options.redo_changed:
            recorded = [entry for entry in known.entries if entry.stage == self.number]
            raise mismatch(self.options.name or self.folder.id, gone, jobs, recorded)
        admission = Admission(store, self.resolver, graph, self.folder.id)
        superseded = [job.entry(0, 0) for job in self.earlier if job.task.role == PARTIAL]
        admission.vacate([*unmatched, *superseded], {job.task.name for job in jobs if not job.recorded})
        for position in graph.order:
            admission.admit(jobs[position])
        header = self._header(known, total_of(_spent_on(entry, known, store) for entry in gone))
        _require_prices(header, jobs)
        replaced = {entry.key for entry in gone} | {job.key for job in jobs}
        entries = [entry for entry in known.entries if entry.key not in replaced]
        others = [
            known.results[entry.key]
            for entry in entries
            if entry.key in known.results and entry.key not in current
        ]
        entries += (job.entry(header.attempt, self.number) for job in jobs)
        return Stage(jobs, admission, header, sorted(entries, key=lambda entry: entry.stage), others)

    def _jobs_of(
        self, tasks: Sequence[Task], graph: Graph, known: Record, refusal: Failure | None
    ) -> list[Job]:
        # A task that comes back must not inherit the result of the one that --redo-changed replaced.
        retired = known.results.keys() - {entry.key for entry in known.entries}
        jobs = jobs_of(tasks, graph, self.resolver, (*retired, *(job.key for job in self.earlier)))
        limit = self.options.limit
        shown = sum(job.task.role != PARTIAL for job in self.earlier)
        any_held = any(job.held for job in self.earlier)
        for job in jobs:
            job.index, job.failure = job.index + (0 if job.task.origin else shown), refusal
        recognise(jobs, known)
        for job in (jobs[position] for position in graph.order):
            beyond = limit is not None and not job.task.role and shown + job.position >= limit
            waits = any(needed.held for needed in job.needs) or (job.task.role and any_held)
            if not job.result and (beyond or waits):
                job.held, job.result = True, job.blank_result()._replace(status="pending")
        return jobs

    def _header(self, known: Record, retired: Usage) -> Header:
        old, options = known.header, self.options
        return Header(
            options.name or old.name,
            old.created_at or codec.timestamp(),
            old.attempt + (self.number == 0),
            options.parallel,
            options.budget_tokens or old.budget_tokens,
            old.budget_cost if options.budget_cost is None else options.budget_cost,
            options.fail_fast,
            options.reduce,
            options.notes,
            old.retired.plus(retired),
        )


def _spent_on(entry: Entry, known: Record, store: Store) -> Usage:
    """After a kill, only the run's session knows of its last steps."""
    recorded, ref = known.spent_on(entry), store.index.find(entry.sessionid or "")
    try:
        audit = Session(store, ref).audit(entry.run_id) if ref else None
    except (Failure, OSError):
        audit = None  # damage to a session that the batch is done with stops nothing
    return audit.tokens if audit and audit.tokens.total > recorded.total else recorded


def _require_prices(header: Header, jobs: Sequence[Job]) -> None:
    unpriced = (job.effective.settings for job in jobs if job.effective and not job.effective.prices)
    if header.budget_cost is not None and (settings := next(unpriced, None)):
        hint = f"Run `batchcode gconf set {settings.modelconf} --price-input=X --price-output=Y`, or use --budget-tokens."
        raise Failure(
            "MISSING_PRICES", f"--budget-cost needs prices, and {settings.modelconf} has none.", hint
        )
