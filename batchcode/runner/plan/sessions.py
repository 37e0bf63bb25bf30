"""Gives each task its session, its settings and its pre-check, and collects what must be written for that."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.agent.pre_check import pre_check
from batchcode.agent.session_recorder import SessionStart
from batchcode.agent.spec import RunSpec
from batchcode.agent.start_history import start_for
from batchcode.failure import Failure, as_failure
from batchcode.runner.plan.graph import Graph
from batchcode.runner.plan.matching import Match
from batchcode.runner.plan.states import Done, PastRun, PlannedTask, Refused, Runnable, State
from batchcode.runner.record import Entry
from batchcode.settings.merge import Resolver
from batchcode.settings.profiles import Change
from batchcode.settings.table import Settings
from batchcode.store.claims import Seed, first_conf
from batchcode.store.folder import Content, Folder
from batchcode.store.index import SessionRef, new_id
from batchcode.store.sessions import Store
from batchcode.tasks.result import Result
from batchcode.tasks.task import Erased, Resume

_ASK_ANEW = "Repeat the first command with its --batch, which pays again for that one deleted task."


class Writes(NamedTuple):
    """Holds what an admission writes, in an order that leaves a sound home after a kill at any point."""

    vacated: list[Content]  # ahead of the plan, which forgets the tasks whose sessions were moved aside
    snapshots: list[Content]
    claimed: dict[str, Seed | None]
    names: list[Content]  # the index, if it has changed
    confs: list[Content]
    replaced: list[SessionRef]  # to delete once the rest is written


class _Session(NamedTuple):
    """Holds a session as the tasks planned so far leave it."""

    ref: SessionRef
    conf: Mapping[str, Any]
    seed: Seed | None
    conf_in_seed: bool
    has_task: bool = False


class SessionPlanner:
    """Plans the tasks that are to run. It changes the store's index in memory only; `writes` has the rest."""

    def __init__(self, store: Store, resolver: Resolver, graph: Graph, batch_id: str) -> None:
        self._store, self._resolver, self._graph, self._batch_id = store, resolver, graph, batch_id
        self._now, self._names = codec.timestamp(), dict(store.index.names)
        self._sessions: dict[str, _Session] = {}  # by identity in the graph
        self._recorded: dict[str, SessionRef] = {}  # those that an earlier attempt gave
        self._fork_seeds: dict[str, Seed] = {}
        self._writes = Writes([], [], {}, [], [], [])

    def writes(self) -> Writes:
        return self._writes._replace(names=self._changed_index())

    def _changed_index(self) -> list[Content]:
        return [] if self._store.index.names == self._names else [self._store.index.content()]

    def vacate(self, entries: Iterable[Entry], wanted: Collection[str | None]) -> None:
        """Moves the sessions of replaced tasks out of the way of the tasks that want their names."""
        for entry in entries:
            ref = self._store.index.find(entry.sessionid or "")
            if ref and entry.created and ref.name in wanted:
                self._move_aside(ref)
        self._writes.vacated.extend(self._changed_index())

    def _move_aside(self, ref: SessionRef) -> SessionRef:
        index, was_unlisted = self._store.index, ref.name in self._store.index.unlisted
        free = (name for number in count(1) if (name := f"{ref.name[:120]}~{number}") not in index.names)
        moved = index.rename(self._store.unused(ref, self._batch_id).ref, next(free))
        if was_unlisted:
            index.unlisted.add(moved.name)
        return moved

    def note_recorded(self, match: Match) -> None:
        """Keeps a task, and those that share its session, to the session that an earlier attempt gave it."""
        index, name = self._store.index, match.task.name
        if match.entry and (known := index.find(match.entry.sessionid or "")):
            if match.is_revived and match.entry.created and name and name not in index.names:
                known = index.rename(known, name)  # it had been moved aside
            self._recorded[self._graph.identity[match.position]] = known

    def plan(
        self, match: Match, identity: Result, needed: Sequence[PlannedTask], shared_chars: int
    ) -> PlannedTask:
        """Plans one task, after those that it needs. Whatever stands in its way refuses that task alone."""
        task, past, start = match.task, PastRun(match.run_id(), match.earlier), None
        try:
            if own := self._own_session(match):
                identity = identity._replace(name=own.name, sessionid=own.id)
            session, is_new = self._bind(match, own)
            name, session_id = session.ref
            identity = identity._replace(name=name, sessionid=session_id, created=identity.created or is_new)
            if isinstance(task.action, Resume) or (match.entry and session.seed is None):
                from batchcode.runner.plan.resume import find_past_run

                past = find_past_run(match, past, identity, self._store.take(session.ref, self._batch_id))
            begins = not (past.checkpoint or past.is_complete)
            start, conf = self._configure(match, self._late_source(match) if begins else None)
            _require_answers(needed if begins else ())
            effective = self._resolver.check(conf)
            readable = task.origin.readable if task.origin else None
            pre_check(effective, session_id, readable)
            if renamed := self._rename(match):
                identity = identity._replace(name=renamed.name, renamed_from=name)
            blank = past.blank(identity)
            usage = blank.usage.priced(effective.prices()) if blank.usage.cost is None else blank.usage
            is_fine = effective.settings.granularity == "fine"
            blank = blank._replace(usage=usage, fine=is_fine, staleness=match.staleness)
            spec = RunSpec(task.action, effective, session_id, past.run_id, blank, task.answer_schema)
            spec = spec._replace(readable=readable, checkpoint=past.checkpoint, shared_chars=shared_chars)
            state: State = Runnable(spec, start)
        except (Failure, OSError) as error:
            blank, state = past.blank(identity), Refused(as_failure(error))
        if past.is_complete and past.result:
            state = Done(past.result._replace(staleness=match.staleness), is_recorded=False)
        needs = self._graph.needs[match.position]
        return PlannedTask(match.key, task, needs, past.run_id, blank, state, start)

    def _own_session(self, match: Match) -> SessionRef | None:
        """Returns the stored session that the task is the first of its stage to use."""
        task, key = match.task, self._graph.identity[match.position]
        if isinstance(task.action, Erased):
            raise Failure("NOT_FOUND", "Its text was deleted with its session.", _ASK_ANEW)
        if key in self._sessions:
            return None
        return self._recorded.get(key) or (self._store.index.require(task.session) if task.session else None)

    def _bind(self, match: Match, own: SessionRef | None) -> tuple[_Session, bool]:
        """Returns the task's session, and whether that is made for it."""
        task, entry, index = match.task, match.entry, self._store.index
        session = self._sessions.get(key := self._graph.identity[match.position])
        current = session.ref if session else own
        made_it = entry and own and entry.created and entry.sessionid == own.id
        if task.name and not (current and current.name == task.name) and not made_it:
            if task.replaces and (old := index.find(task.name)):
                self._writes.replaced.append(self._move_aside(old))
            index.require_free(task.name)
        self._sessions[key] = session or (self._existing(own) if own else self._new(match))
        return self._sessions[key], current is None

    def _existing(self, ref: SessionRef) -> _Session:
        stored = self._store.take(ref, self._batch_id)
        own_seed = any(claim.seed(ref.id) for claim in self._store.claims if claim.batch_id == self._batch_id)
        conf_in_seed = own_seed and bool(first_conf(stored.folder, stored.seed))
        return _Session(ref, stored.conf(), stored.seed, conf_in_seed)

    def _new(self, match: Match) -> _Session:
        task, index, seed = match.task, self._store.index, Seed(self._now, {})
        source = self._source(task.fork_from) if task.fork_from else None
        if source:
            is_late = self._graph.forks_late(match.position)
            seed = seed._replace(parent_id=source.ref.id) if is_late else self._fork_seed(source.ref)
        ref = index.add(SessionRef(task.name or index.free_name(), new_id()))
        if not task.is_listed:
            index.unlisted.add(ref.name)
        return _Session(ref, source.conf if source else {}, seed, conf_in_seed=True)

    def _source(self, ref: str) -> _Session:
        if (key := self._graph.identity_of(ref)) not in self._sessions:
            self._sessions[key] = self._existing(self._recorded.get(key) or self._store.index.require(ref))
        return self._sessions[key]

    def _fork_seed(self, source: SessionRef) -> Seed:
        if source.id not in self._fork_seeds:
            history = self._store.take(source, self._batch_id).stored().history
            name, content = self._store.snapshots.add(self._batch_id, history)
            self._writes.snapshots.append(content)
            highs = history.evt_high, history.msg_high
            self._fork_seeds[source.id] = Seed(self._now, {}, source.id, name, *highs)
        return self._fork_seeds[source.id]

    def _late_source(self, match: Match) -> str | None:
        """Claims the source of a fork that takes its history only when it starts, and returns its ID."""
        if not (match.task.fork_from and self._graph.forks_late(match.position)):
            return None
        source_id = self._source(match.task.fork_from).ref.id
        self._writes.claimed.setdefault(source_id, None)
        return source_id

    def _configure(self, match: Match, source_id: str | None) -> tuple[SessionStart, Mapping[str, Any]]:
        """Claims the session and returns its overrides, which are saved even if the pre-check then fails."""
        session = self._sessions[key := self._graph.identity[match.position]]
        conf, folder = _change_of(match).apply(session.conf), Folder(self._store.home, session.ref.id)
        self._sessions[key] = session._replace(conf=conf, has_task=True)
        if session.has_task:
            return SessionStart(folder, None, source_id, None if conf == session.conf else conf), conf
        public = Settings.without_secrets(conf)
        if conf != (public if session.conf_in_seed else session.conf):
            self._writes.confs.append(folder.conf_content(conf))
        seed = self._writes.claimed[folder.id] = session.seed and session.seed._replace(conf=public)
        return SessionStart(folder, seed, source_id), conf

    def _rename(self, match: Match) -> SessionRef | None:
        task, session = match.task, self._sessions[key := self._graph.identity[match.position]]
        if not task.session or task.name is None or task.name == session.ref.name:
            return None
        if not task.needs:  # otherwise its history is yet to be made
            start_for(task.action, self._store.take(session.ref, self._batch_id).stored().history)
        self._sessions[key] = session._replace(ref=self._store.index.rename(session.ref, task.name))
        return self._sessions[key].ref


def _change_of(match: Match) -> Change:
    """Returns the task's settings. Those that a repeat leaves out are unset, if the batch made the session."""
    if match.entry and match.entry.created and not match.task.fork_from:
        return Change({}, tuple(match.entry.task.change.values)).then(match.task.change)
    return match.task.change


def _require_answers(needed: Iterable[PlannedTask]) -> None:
    for state in (each.state for each in needed):
        if isinstance(state, Done) and not state.result.has_answer:
            cause = f"It needs the answer of {state.result.name}, which was deleted with its session."
            raise Failure("DEPENDENCY_FAILED", cause, _ASK_ANEW)
