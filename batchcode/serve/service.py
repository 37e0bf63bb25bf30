"""What the three tools do. Each returns a JSON document or raises a Failure."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from batchcode.failure import Diagnostic, Failure
from batchcode.home import Home
from batchcode.runner import archive
from batchcode.runner.batch import Batch
from batchcode.runner.commons import Commons
from batchcode.runner.equipment import pre_check
from batchcode.runner.progress import published
from batchcode.runner.result import Outcome
from batchcode.schema.schema import Schema
from batchcode.serve.call import PendingCall
from batchcode.serve.catalog import argument_schema
from batchcode.serve.intake import ClientIntake
from batchcode.serve.policy import Policy
from batchcode.serve.work import Log, Work
from batchcode.settings.merge import Resolver
from batchcode.settings.profiles import Change
from batchcode.store.batches import BatchFolder, check_batch_name, find_batch
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Store
from batchcode.store.survey import active_ids, overview

MAX_BATCHES = 64  # at a time
_POLL_SECONDS = 0.1
Document = dict[str, Any]


class Grant(NamedTuple):
    """The operator's flags."""

    change: Change
    parallel: int | None
    budget_tokens: int | None
    budget_cost: float | None


class Service:
    def __init__(self, home: Home, grant: Grant, log: Log) -> None:
        """Raises if no task could run under this grant."""
        self._home, self._grant, self._log = home, grant, log
        resolver = Resolver(home)
        parallel = self._policy(resolver).settings.parallel
        pre_check(home, resolver.check(grant.change.apply({})))
        self._commons = Commons(grant.parallel or parallel, grant.budget_tokens, grant.budget_cost)
        self._works: list[Work] = []
        self._closing = False
        self._lock = threading.Lock()

    def _policy(self, resolver: Resolver) -> Policy:
        return Policy(resolver, self._grant.change, needs_prices=self._grant.budget_cost is not None)

    def perform(self, tool: str, arguments: Mapping[str, Any], call: PendingCall) -> Document:
        given = {key: value for key, value in arguments.items() if value is not None}
        shallow = {
            key: [None] * bool(value) if isinstance(value, list) else value for key, value in given.items()
        }
        if problem := Schema(argument_schema(tool)).problem(shallow, "arguments"):
            raise Failure("INVALID_ARGUMENT", f"{problem.rstrip('.')}.", f"See the input schema of {tool}.")
        if tool == "list_sessions":
            return self._list_sessions(given.get("after", ""), int(given.get("limit", 100)))
        deadline = time.monotonic() + min(given.get("timeout", threading.TIMEOUT_MAX), threading.TIMEOUT_MAX)
        if tool == "wait_batch":
            outcome = self._wait_batch(given["batch"], deadline, call)
        else:
            outcome = self._run_tasks(given["tasks"], given.get("batch"), deadline, call)
        return outcome.public(with_tasks=outcome.state != "running")

    def close(self, deadline: float) -> None:
        """Interrupts every batch, and waits until they are saved."""
        with self._lock:
            self._closing, works = True, self._works[:]
        for work in works:
            work.batch.cancel()
        for work in works:
            work.ended.wait(deadline - time.monotonic())

    def _run_tasks(
        self, records: list[object], name: str | None, deadline: float, call: PendingCall
    ) -> Outcome:
        def admit(batch: Batch) -> None:
            for other in stopping:  # or a call that follows a cancellation would find its sessions BUSY
                other.ended.wait()
            if batch.folder.is_live():
                raise Failure("BUSY", f"The batch {name} is running.", "wait_batch waits for it.")
            policy = self._policy(batch.resolver)
            batch.admit(ClientIntake(policy).tasks(records), guard=policy)

        stopping = [work for work in self._works if work.batch.is_interrupted]
        work = self._new_work(None if name is None else check_batch_name(name))
        call.stops_with(work.batch.cancel)
        work.start(admit)
        work.decided.wait()  # however short the timeout, a refusal must reach the caller
        return self._follow(work, deadline, call)

    def _new_work(self, name: str | None) -> Work:
        with self._lock:
            self._works = [work for work in self._works if not work.ended.is_set()]
            if len(self._works) >= MAX_BATCHES:
                cause = f"{MAX_BATCHES} batches are running, which is the limit."
                raise Failure("BUSY", cause, "Wait for one with wait_batch, or put more tasks in each call.")
            work = Work(self._home, name, self._commons, self._log)
            self._works.append(work)
            if self._closing:
                work.batch.cancel()
        return work

    def _follow(self, work: Work, deadline: float, call: PendingCall) -> Outcome:
        while work.admitted:
            ended = work.ended.is_set()
            call.progress(work.done, len(work.batch.jobs))
            if ended:
                break
            if time.monotonic() >= deadline:
                return archive.outcome_of(work.batch.folder)
            work.ended.wait(min(_POLL_SECONDS, deadline - time.monotonic()))
        if work.failure:
            raise work.failure
        assert work.outcome
        return work.outcome

    def _wait_batch(self, ref: str, deadline: float, call: PendingCall) -> Outcome:
        folder = find_batch(self._home, ref)
        for work in self._works:
            if work.batch.folder == folder and work.admitted and not work.ended.is_set():
                call.stops_with(work.batch.cancel)
                return self._follow(work, deadline, call)
        self._check(folder)
        while folder.is_live() and time.monotonic() < deadline and not (call.cancelled or self._closing):
            if progress := published(folder):  # another process's batch, which is not ours to stop
                call.progress(progress.done, progress.total)
            archive.wait(folder, min(_POLL_SECONDS, deadline - time.monotonic()))
        outcome = archive.outcome_of(folder)
        self._check(folder)  # it may have gained tasks meanwhile
        return outcome

    def _check(self, folder: BatchFolder) -> None:
        with Store.open(self._home) as store:
            self._policy(Resolver(self._home)).check_batch(store, folder)

    def _list_sessions(self, after: str, limit: int) -> Document:
        policy, sessions = self._policy(Resolver(self._home)), list[Document]()
        problems: list[Diagnostic] = []
        with Store.open(self._home) as store:
            index, active = store.index, active_ids(store)
            for name in sorted(name for name in index.names.keys() - index.unlisted if name > after):
                ref = SessionRef(name, index.names[name])
                try:
                    policy.check_session(store, ref)
                except (Failure, OSError):
                    continue
                if len(sessions) == limit:
                    return {"sessions": sessions, "next": sessions[-1]["name"]}
                sessions.append(overview(store, ref, ref.id in active, problems)._asdict())
        return {"sessions": sessions}
