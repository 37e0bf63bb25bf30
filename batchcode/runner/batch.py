"""The runner's door: admit tasks, run them, read the outcome."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from batchcode import codec, files
from batchcode.failure import Diagnostic, Failure, interrupted
from batchcode.home import Home
from batchcode.runner.admission import Admission, jobs_of
from batchcode.runner.graph import Graph
from batchcode.runner.job import Job
from batchcode.runner.result import Outcome
from batchcode.runner.scheduler import Scheduler
from batchcode.runner.services import Services
from batchcode.runner.task import Task
from batchcode.settings.merge import Resolver
from batchcode.settings.table import Settings
from batchcode.store.batches import BatchFolder, batch_id_for
from batchcode.store.claims import Claim
from batchcode.store.sessions import Store


class Options(NamedTuple):
    parallel: int | None = None


class Batch:
    def __init__(self, home: Home, options: Options) -> None:
        self.home, self.options = home, options
        self.record = BatchFolder(home, batch_id_for(None))
        self._services, self._resolver = Services(home), Resolver(home)
        self._jobs: list[Job] = []
        self._warnings: list[Diagnostic] = []
        self._lock: int | None = None
        self._claim: Claim | None = None

    def __enter__(self) -> Batch:
        return self

    def __exit__(self, *_: object) -> None:
        self._services.close()
        try:
            if self._claim and not self._claim.seeded():
                self._claim.remove()
        except OSError:
            pass  # the claim of an ended batch holds nobody up
        finally:
            files.unlock(self._lock)

    def admit(self, tasks: Sequence[Task]) -> None:
        """Raises, with nothing written, if the tasks cannot run together."""
        with Store.open(self.home) as store:
            store.snapshots = self._services.snapshots
            store.sweep_claims()
            graph = Graph(tasks, lambda ref: found.id if (found := store.index.find(ref)) else None)
            jobs = jobs_of(tasks, graph, self._resolver, {})
            admission = Admission(store, self._resolver, graph, self.record.id)
            for position in graph.order:
                admission.admit(jobs[position])
            self._lock = self.record.acquire()
            claim = Claim(self.home, self.record.id)
            plan = self.record.plan_content({"created_at": codec.timestamp()}, map(Job.plan_entry, jobs))
            parents = [self.home.path("state"), self.home.path("state", "batches")]
            contents = [plan, *admission.contents(claim.content(admission.claimed))]
            try:
                files.replace_all(contents, parents)
            except KeyboardInterrupt:  # some of it may be written, so the tasks must be reported
                self._services.watchdog.cancel(interrupted())
                files.replace_all(contents, parents)
            self._jobs, self._claim = jobs, claim

    def run(self) -> Outcome:
        assert self._claim, "admit comes first"
        self._services.watchdog.start()
        scheduler = Scheduler(self._jobs, self._services, self.record, self._claim)
        scheduler.run(self._parallel())
        results = [job.result for job in self._jobs if job.result]
        return Outcome(
            self.record.id, results, tuple(scheduler.warnings), bool(self._services.watchdog.reason)
        )

    def _parallel(self) -> int:
        if self.options.parallel:
            return self.options.parallel
        try:
            return Settings(self._resolver.profile_of(self._jobs[0].task.change.values)[1].values).parallel
        except (Failure, OSError):
            return Settings.parallel.default
