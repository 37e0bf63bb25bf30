"""Gives each task its session, its settings and its pre-check, and then writes all of that at once."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from itertools import count
from typing import Any

from batchcode import codec
from batchcode.failure import Failure, as_failure
from batchcode.runner.equipment import pre_check
from batchcode.runner.graph import Graph
from batchcode.runner.job import Job
from batchcode.runner.opening import check_history
from batchcode.runner.record import Entry
from batchcode.runner.task import Erased, Resume
from batchcode.settings.merge import Resolver
from batchcode.settings.profiles import Change
from batchcode.settings.table import Settings
from batchcode.store.claims import Seed, first_conf
from batchcode.store.folder import Content, Folder
from batchcode.store.index import SessionRef, new_id
from batchcode.store.sessions import Store


def _change_of(job: Job) -> Change:
    """A flag that a repeat leaves out no longer applies to a session that the batch itself made."""
    if job.recorded and job.recorded.created and not job.task.fork_from:
        return Change({}, tuple(job.recorded.task.change.values)).then(job.task.change)
    return job.task.change


def _require_answers(job: Job) -> None:
    for result in (needed.result for needed in job.needs if not (job.pickup or job.adopted)):
        if result and result.status == "completed" and not result.has_answer:
            cause = f"It needs the answer of {result.name}, which was deleted with its session."
            raise Failure("DEPENDENCY_FAILED", cause, "Repeat the first command.")


class _Bound:
    """A session while the tasks that use it are being admitted."""

    def __init__(
        self, ref: SessionRef, conf: Mapping[str, Any], seed: Seed | None, conf_in_seed: bool = False
    ) -> None:
        self.ref, self.conf, self.seed, self.conf_in_seed = ref, conf, seed, conf_in_seed
        self.has_job = False


class Admission:
    """Changes only the store's index in memory; `contents` is what to write."""

    def __init__(self, store: Store, resolver: Resolver, graph: Graph, batch_id: str) -> None:
        self._store, self._resolver, self._graph, self._batch_id = store, resolver, graph, batch_id
        self._now = codec.timestamp()
        self._bound: dict[str, _Bound] = {}
        self._recorded: dict[str, SessionRef] = {}  # the sessions that an earlier attempt gave, by identity
        self._fork_seeds: dict[str, Seed] = {}
        self._snapshots: list[Content] = []
        self._confs: list[Content] = []
        self._index_changed = False
        self.vacated: list[Content] = []
        self.replaced: list[
            SessionRef
        ] = []  # to delete once the rest is written, so that a kill loses nothing
        self.claimed: dict[str, Seed | None] = {}

    def admit(self, job: Job) -> None:
        """Call in the graph's order. A task's failure is its own, and stays on its job."""
        if job.recorded and (known := self._store.index.find(job.recorded.sessionid or "")):
            self._recorded[self._graph.identity[job.position]] = known
        if job.result or job.held or job.failure:
            return
        try:
            if isinstance(job.task.action, Erased):
                raise Failure(
                    "NOT_FOUND", "Its text was deleted with its session.", "Repeat the first command."
                )
            bound = self._bind(job)
            if job.recorded or isinstance(job.task.action, Resume):
                self._pick_up(job, bound)
            _require_answers(job)
            self._follow_source(job)
            self._configure(job, bound)
            job.effective = self._resolver.check(bound.conf)
            pre_check(self._store.home, job.effective)
            self._rename(job, bound)
        except (Failure, OSError) as error:
            job.failure = as_failure(error)

    def vacate(self, entries: Iterable[Entry], wanted: Collection[str | None]) -> None:
        """Moves the sessions of replaced tasks out of the way of the tasks that want their names."""
        index = self._store.index
        for entry in entries:
            ref = index.find(entry.sessionid or "")
            if ref and entry.created and ref.name in wanted:
                self._move_aside(ref)
        # Written ahead of the plan, which forgets the tasks that these sessions belong to.
        self.vacated = [index.content()] if self._index_changed else []

    def _move_aside(self, ref: SessionRef) -> SessionRef:
        index = self._store.index
        free = (name for number in count(1) if (name := f"{ref.name[:120]}~{number}") not in index.names)
        self._index_changed = True
        was_unlisted = ref.name in index.unlisted
        moved = index.rename(self._store.unused(ref, self._batch_id).ref, next(free))
        if was_unlisted:
            index.unlisted.add(moved.name)
        return moved

    def contents(self, claim: Content) -> list[Content]:
        """In an order that leaves a sound home after a kill at any point."""
        index = [self._store.index.content()] if self._index_changed else []
        return [*self._snapshots, claim, *index, *self._confs]

    def _bind(self, job: Job) -> _Bound:
        task, index, identity = job.task, self._store.index, self._graph.identity[job.position]
        bound = self._bound.get(identity)
        if bound is None:
            job.session = self._recorded.get(identity) or (
                index.require(task.session) if task.session else None
            )
        is_own = job.recorded and job.session and job.recorded.sessionid == job.session.id
        names = [session.name for session in (job.session, bound and bound.ref) if session]
        if task.name and task.name not in names and not (is_own and job.created):
            if task.replaces and (old := index.find(task.name)):
                self.replaced.append(self._move_aside(old))
            index.require_free(task.name)
        if bound is None:
            bound = self._bound[identity] = self._existing(job.session) if job.session else self._new(job)
        job.session = bound.ref
        return bound

    def _pick_up(self, job: Job, bound: _Bound) -> None:
        if bound.seed is None or isinstance(job.task.action, Resume):
            from batchcode.runner.pickup import pick_up

            pick_up(job, self._store.take(bound.ref, self._batch_id))

    def _follow_source(self, job: Job) -> None:
        source = job.task.fork_from
        if source and not (job.pickup or job.adopted) and self._graph.forks_late(job.position):
            job.source_id = self._source(source).ref.id
            self.claimed.setdefault(job.source_id, None)

    def _existing(self, ref: SessionRef) -> _Bound:
        session = self._store.take(ref, self._batch_id)
        own_seed = any(claim.seed(ref.id) for claim in self._store.claims if claim.batch_id == self._batch_id)
        return _Bound(
            ref, session.conf(), session.seed, own_seed and bool(first_conf(session.folder, session.seed))
        )

    def _source(self, ref: str) -> _Bound:
        identity = self._graph.identity_of(ref)
        if identity not in self._bound:
            self._bound[identity] = self._existing(
                self._recorded.get(identity) or self._store.index.require(ref)
            )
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
        if not task.is_listed:
            index.unlisted.add(ref.name)
        job.created = self._index_changed = True
        return _Bound(ref, conf, seed, conf_in_seed=True)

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
        before, bound.conf = bound.conf, _change_of(job).apply(bound.conf)
        if bound.has_job:
            job.conf = bound.conf if bound.conf != before else None
            return
        bound.has_job = True
        public = Settings.without_secrets(bound.conf)
        if bound.conf != (public if bound.conf_in_seed else before):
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
