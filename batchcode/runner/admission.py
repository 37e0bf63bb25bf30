"""Gives each task its session, its settings and its pre-check, and then writes all of that at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from batchcode import codec
from batchcode.failure import Failure, as_failure
from batchcode.runner.graph import Graph
from batchcode.runner.job import Job
from batchcode.runner.opening import check_history
from batchcode.runner.task import Task
from batchcode.settings.merge import Resolver
from batchcode.settings.table import Settings
from batchcode.store.claims import Seed
from batchcode.store.folder import Content, Folder
from batchcode.store.index import SessionRef, new_id
from batchcode.store.sessions import Store


def _model_asked(task: Task, resolver: Resolver) -> str:
    """Empty if a session decides, as its settings can change without the task changing."""
    values = task.change.values
    if "model" in values or ("modelconf" not in values and (task.session or task.fork_from)):
        return str(values.get("model", ""))
    try:
        return str(resolver.profile_of(values)[1].values.get("model", ""))
    except Failure:
        return ""  # the pre-check reports it


def jobs_of(tasks: Sequence[Task], graph: Graph, resolver: Resolver, counts: dict[str, int]) -> list[Job]:
    """`counts` numbers identical tasks, each of which runs."""
    jobs: dict[int, Job] = {}
    for position in graph.order:
        task, needs = tasks[position], tuple(jobs[needed] for needed in graph.needs[position])
        key = task.key(_model_asked(task, resolver), [job.key for job in needs])
        counts[key] = counts.get(key, 0) + 1
        jobs[position] = Job(position, task, f"{key}-{counts[key]}", needs)
    return [jobs[position] for position in range(len(tasks))]


class _Bound:
    """A session while the tasks that use it are being admitted."""

    def __init__(
        self, ref: SessionRef, conf: Mapping[str, Any], seed: Seed | None, is_new: bool = False
    ) -> None:
        self.ref, self.conf, self.seed, self.is_new = ref, conf, seed, is_new
        self.has_job = False


class Admission:
    """Changes only the store's index in memory; `contents` is what to write."""

    def __init__(self, store: Store, resolver: Resolver, graph: Graph, batch_id: str) -> None:
        self._store, self._resolver, self._graph, self._batch_id = store, resolver, graph, batch_id
        self._now = codec.timestamp()
        self._bound: dict[str, _Bound] = {}
        self._fork_seeds: dict[str, Seed] = {}
        self._snapshots: list[Content] = []
        self._confs: list[Content] = []
        self._index_changed = False
        self.claimed: dict[str, Seed | None] = {}

    def admit(self, job: Job) -> None:
        """Call in the graph's order. A task's failure is its own, and stays on its job."""
        try:
            bound = self._bind(job)
            self._configure(job, bound)
            job.effective = self._resolver.check(bound.conf)
            self._rename(job, bound)
        except (Failure, OSError) as error:
            job.failure = as_failure(error)

    def contents(self, claim: Content) -> list[Content]:
        """In an order that leaves a sound home after a kill at any point."""
        index = [self._store.index.content()] if self._index_changed else []
        return [*self._snapshots, claim, *index, *self._confs]

    def _bind(self, job: Job) -> _Bound:
        task, index, identity = job.task, self._store.index, self._graph.identity[job.position]
        bound = self._bound.get(identity)
        if bound is None and task.session:
            job.session = index.require(task.session)
        if task.name and task.name not in (
            session.name for session in (job.session, bound and bound.ref) if session
        ):
            index.require_free(task.name)
        if bound is None:
            bound = self._bound[identity] = self._existing(job.session) if job.session else self._new(job)
        job.session = bound.ref
        if task.fork_from and self._graph.forks_late(job.position):
            job.source_id = self._source(task.fork_from).ref.id
            self.claimed.setdefault(job.source_id, None)
        return bound

    def _existing(self, ref: SessionRef) -> _Bound:
        session = self._store.take(ref, self._batch_id)
        return _Bound(ref, session.conf(), session.seed)

    def _source(self, ref: str) -> _Bound:
        identity = self._graph.identity_of(ref)
        if identity not in self._bound:
            self._bound[identity] = self._existing(self._store.index.require(ref))
        return self._bound[identity]

    def _new(self, job: Job) -> _Bound:
        task, index = job.task, self._store.index
        conf: Mapping[str, Any] = {}
        seed = Seed(self._now, {})
        if task.fork_from:
            source = self._source(task.fork_from)
            late = self._graph.forks_late(job.position)
            conf, seed = (
                source.conf,
                seed._replace(parent_id=source.ref.id) if late else self._fork_seed(source.ref),
            )
        ref = index.add(SessionRef(task.name or index.free_name(), new_id()))
        job.created = self._index_changed = True
        return _Bound(ref, conf, seed, is_new=True)

    def _fork_seed(self, source: SessionRef) -> Seed:
        if source.id not in self._fork_seeds:
            history = self._store.take(source, self._batch_id).stored().history
            name, content = self._store.snapshots.add(self._batch_id, history)
            self._snapshots.append(content)
            self._fork_seeds[source.id] = Seed(
                self._now, {}, source.id, name, history.evt_high, history.msg_high
            )
        return self._fork_seeds[source.id]

    def _configure(self, job: Job, bound: _Bound) -> None:
        """A task's overrides are saved even if its pre-check then fails."""
        before, bound.conf = bound.conf, job.task.change.apply(bound.conf)
        if bound.has_job:
            job.conf = bound.conf if bound.conf != before else None
            return
        bound.has_job = True
        public = Settings.without_secrets(bound.conf)
        if bound.conf != (public if bound.is_new else before):
            self._confs.append(Folder(self._store.home, bound.ref.id).conf_content(bound.conf))
        job.seed = self.claimed[bound.ref.id] = bound.seed and bound.seed._replace(conf=public)

    def _rename(self, job: Job, bound: _Bound) -> None:
        name = job.task.name
        if not job.task.session or name is None or name == bound.ref.name:
            return
        if not job.needs:  # otherwise its history is yet to be made
            check_history(job.task.action, self._store.take(bound.ref, self._batch_id).stored())
        job.renamed_from = bound.ref.name
        job.session = bound.ref = self._store.index.rename(bound.ref, name)
        self._index_changed = True
