"""The runner's door: admit tasks, run them, read the outcome."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol

from batchcode import files
from batchcode.context.exchange import total_of
from batchcode.failure import Diagnostic, Failure, as_failure, interrupted
from batchcode.home import Home
from batchcode.runner import record
from batchcode.runner.budget import Budget
from batchcode.runner.commit import BatchContext
from batchcode.runner.job import Job
from batchcode.runner.monitor import Monitor
from batchcode.runner.progress import Listener
from batchcode.runner.record import Header
from batchcode.runner.result import Outcome, Result
from batchcode.runner.scheduler import Scheduler
from batchcode.runner.services import Services
from batchcode.runner.stage import Options, Planner, Stage
from batchcode.runner.task import PARTIAL, Task
from batchcode.settings.merge import Resolver
from batchcode.settings.table import Settings
from batchcode.store.batches import PLAN, STATUS, BatchFolder, batch_id_for
from batchcode.store.claims import Claim
from batchcode.store.sessions import Rehearsal, Store

if TYPE_CHECKING:
    from batchcode.runner.commons import Commons

__all__ = ["Batch", "Guard", "Options"]


class Guard(Protocol):
    """Refuses an admission by raising. Both checks run under the index lock, before anything is written."""

    def check_stored(self, store: Store, folder: BatchFolder, tasks: Sequence[Task]) -> None:
        """The sessions and the record that the tasks build on."""

    def check_resolved(self, jobs: Sequence[Job]) -> None:
        """The very jobs that would run."""


class _Admitted(NamedTuple):
    """What is still needed of a stage once it is written."""

    jobs: list[Job]
    header: Header
    others: list[Result]


class Batch:
    """`admit` and `run` may alternate: each pair is a stage."""

    def __init__(
        self, home: Home, options: Options, listener: Listener | None = None, commons: Commons | None = None
    ) -> None:
        self.home, self.options = home, options
        self.folder = BatchFolder(home, options.batch_id or batch_id_for(options.name))
        self.resolver = Resolver(home)
        self.jobs: list[Job] = []
        self._services, self._commons = Services(home), commons
        if commons:
            self._services.network = commons.join()
        self._monitor = Monitor(self.folder, self._services, listener or Listener())
        self._stages = 0
        self._abandoned: Failure | None = None
        self._stage: _Admitted | None = None
        self._warnings: list[Diagnostic] = []
        self._lock: int | None = None
        self._claim: Claim | None = None

    def __enter__(self) -> Batch:
        return self

    def __exit__(self, *_: object) -> None:
        self._services.close()
        if self._commons:
            self._commons.leave()
        with suppress(OSError):  # what an ended batch leaves holds nobody up
            if self._claim and not self._claim.seeded():
                self._claim.remove()
            if self._claim:
                files.remove(self.folder.path(STATUS))
        files.unlock(self._lock)

    @property
    def is_interrupted(self) -> bool:
        return self._services.cancellation.reason is not None

    @property
    def was_signalled(self) -> bool:
        reason = self._services.cancellation.reason
        return reason is not None and reason.cause == interrupted().cause

    @property
    def halt(self) -> Failure | None:
        """Why no further task would start: the budget, or --fail-fast."""
        return self._services.halted or self._services.budget.exceeded

    def abandon(self, failure: Failure) -> None:
        """The stages that were to follow cannot; the answers so far are still the caller's."""
        self._abandoned = failure
        if failure.code == "INTERRUPTED":
            self._services.cancellation.cancel(failure)
        else:
            self._warnings.append(failure.diagnostic())

    def cancel(self) -> None:
        """From any thread, at any time. Running tasks end as interrupted; what they recorded is kept."""
        hint = "What was recorded so far is kept."
        self._services.cancellation.cancel(Failure("INTERRUPTED", "The batch was cancelled.", hint))

    def hand_over(self) -> None:
        """After a fork: the other process goes on with the batch, and this one cleans nothing up."""
        self._claim = None

    def rehearse(self, tasks: Sequence[Task]) -> list[Job]:
        """Admission with nothing written."""
        return self._plan(Rehearsal(self.home), tasks, None).jobs

    def admit(
        self, tasks: Sequence[Task], refusal: Failure | None = None, guard: Guard | None = None
    ) -> list[Job]:
        """Raises, with nothing written, if the tasks cannot run together. A `refusal` fails them all."""
        with Store.open(self.home) as store:
            store.snapshots = self._services.snapshots
            store.sweep_claims()
            if guard:
                guard.check_stored(store, self.folder, tasks)
            stage = self._plan(store, tasks, refusal)
            if guard:
                guard.check_resolved(stage.jobs)
            if self._lock is None:
                self._lock = self.folder.acquire()
            claim = Claim(self.home, self.folder.id)
            plan = self.folder.content(PLAN, record.plan_lines(stage.header, stage.entries))
            if stage.admission.vacated:
                files.replace_all(stage.admission.vacated)
            contents = [plan, *stage.admission.contents(claim.content(stage.admission.claimed))]
            parents = [self.home.path("state"), self.home.path("state", "batches")]
            try:
                files.replace_all(contents, parents)
            except KeyboardInterrupt:  # some of it may be written, so the tasks must be reported
                self._services.cancellation.cancel(interrupted())
                files.replace_all(contents, parents)
        if stage.admission.replaced:
            with Store.open(self.home) as store:
                store.delete(stage.admission.replaced)
        self._stage = _Admitted(stage.jobs, stage.header, stage.others)
        self._claim, self._stages = claim, self._stages + 1
        self.jobs += stage.jobs
        return stage.jobs

    def _plan(self, store: Store, tasks: Sequence[Task], refusal: Failure | None) -> Stage:
        if self._lock is None and self.folder.is_live():
            raise self.folder.busy(self.options.name or self.folder.id)
        planner = Planner(self.folder, self.options, self.resolver, self.jobs, self._stages)
        return planner.plan(store, tasks, refusal)

    def run(self) -> list[Result]:
        """Runs what was admitted last."""
        assert self._stage and self._claim, "admit comes first"
        jobs, header, services = self._stage.jobs, self._stage.header, self._services
        spent = (job.result.usage if job.result else job.spent for job in self.jobs)
        earlier = (header.retired, *(result.usage for result in self._stage.others), *spent)
        if self._commons:
            services.budget = self._commons.share(header.budget_tokens, header.budget_cost, earlier)
        else:
            services.budget = Budget(header.budget_tokens, header.budget_cost)
            for usage in earlier:
                services.budget.add(usage)
        self._monitor.expect(jobs)
        context = BatchContext(self.folder, header.attempt, self._claim, services, header.fail_fast)
        scheduler = Scheduler(jobs, context, self._monitor)
        scheduler.run(self._parallel(jobs))
        self._warnings += scheduler.warnings
        return [job.result for job in jobs if job.result]

    def _parallel(self, jobs: Sequence[Job]) -> int:
        if self.options.parallel or not jobs:
            return self.options.parallel or 1
        try:
            return Settings(self.resolver.profile_of(jobs[0].task.change.values)[1].values).parallel
        except (Failure, OSError):
            return Settings.parallel.default

    def supersede(self) -> None:
        """Makes the last stage a mere step towards a later one, which may take its names."""
        assert self._stage
        for job in self._stage.jobs:
            job.task = job.task._replace(role=PARTIAL)

    def complete(self) -> Outcome:
        """Runs what was admitted last, then the reduce if there is one, and concludes."""
        self.run()
        if self.options.reduce:
            from batchcode.runner.reduce import run_reduce

            try:
                run_reduce(self, self.options.reduce)
            except (Failure, OSError, KeyboardInterrupt) as error:
                self.abandon(as_failure(error).within("The reduce"))
        return self.conclude()

    def conclude(self) -> Outcome:
        assert self._stage, "admit comes first"
        header, ended = self._stage.header, [(job.task, job.result) for job in self.jobs if job.result]
        shown = [(task, result) for task, result in ended if task.shows(result.status)]
        hidden = (*self._stage.others, *(result for task, result in ended if not task.shows(result.status)))
        whole = all(result.status == "completed" for _, result in shown) and not self._abandoned
        state = "interrupted" if self.is_interrupted else "completed" if whole else "incomplete"
        end: dict[str, object] = {"attempt": header.attempt, "state": state}
        if self._abandoned and not self.is_interrupted:
            end["cause"] = self._abandoned.diagnostic().to_json()
        with suppress(OSError):  # without this line a reader goes by the results
            self.folder.append_results([end])
        overhead = total_of((header.retired, *(result.usage for result in hidden)))
        results, tasks = [result for _, result in shown], [task for task, _ in shown]
        return Outcome(
            self.folder.id, header.name, state, results, tasks, overhead, tuple(self._warnings), header.notes
        )
