"""Runs admitted jobs on a pool of threads, each as soon as those that it needs are durable."""

from __future__ import annotations

import queue
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from batchcode.deadline import start_watchdog
from batchcode.failure import Diagnostic, Failure, as_failure, interrupted, warning
from batchcode.runner.capacity import allowed_width, calm_switching
from batchcode.runner.commit import BatchContext, Committer, Ended
from batchcode.runner.job import Job
from batchcode.runner.monitor import Monitor
from batchcode.runner.run import Run
from batchcode.store.audit import status_of

_TICK_SECONDS = 0.1
_GRACE_SECONDS = 0.5  # for cancelled runs to record their ends
_RECORDED_UNSTARTED = 128  # after a cancel; that the rest have no result in the record says the same


def _sessions_of(job: Job) -> list[str]:
    return [key for key in (job.session and job.session.id, job.source_id) if key]


def _unstarted(job: Job, failure: Failure, status: str = "") -> Ended:
    return Ended(job, job.blank_result().failed(failure, status))


class Scheduler:
    def __init__(self, jobs: Sequence[Job], context: BatchContext, monitor: Monitor) -> None:
        self._services, self._claim, self._fail_fast = context.services, context.claim, context.fail_fast
        self._monitor = monitor
        self._jobs = [job for job in jobs if job.result is None]
        self._committer = Committer(context, self._on_durable)
        self._ready: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._running: dict[Job, Run] = {}  # from a run's start until it is durable
        self._busy: set[Job] = set()  # from a worker's taking a job until it hands it over
        self._taken: set[Job] = set()
        self._unannounced = set(self._jobs)
        self._durable: queue.SimpleQueue[list[Job]] = queue.SimpleQueue()
        self._users = Counter(key for job in self._jobs for key in _sessions_of(job))
        self._unwritten = {job.session.id for job in self._jobs if job.session and job.seed}
        self._unmet = {
            job: sum(needed.result is None for needed in job.needs) for job in self._jobs if job.needs
        }
        self._dependants: dict[Job, list[Job]] = {}
        for job in self._unmet:
            for needed in job.needs:
                self._dependants.setdefault(needed, []).append(job)
        self._workers = 0
        self.warnings: list[Diagnostic] = []

    def run(self, parallel: int) -> None:
        """Leaves a result on every job. KeyboardInterrupt cancels the batch; it is not raised."""
        if not self._jobs:
            return
        width = min(parallel, len(self._jobs))
        with calm_switching(width):
            start_watchdog()
            self._committer.thread.start()
            try:
                self._start(width)
                while self._unannounced and not self._services.cancellation.reason:
                    with suppress(queue.Empty):
                        self._announce(self._durable.get(timeout=_TICK_SECONDS))
                    self._monitor.tick(self._running)
            except KeyboardInterrupt:
                self._services.cancellation.cancel(interrupted())
            except BaseException as error:  # such as a listener's: what has run is still saved
                self._services.cancellation.cancel(as_failure(error))
                raise
            finally:
                self._stop()
        self._announce([job for job in self._jobs if job in self._unannounced])

    def _announce(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._unannounced.discard(job)
            self._monitor.finished(job)

    def _start(self, width: int) -> None:
        for job in self._jobs:
            if not self._unmet.get(job):
                self._ready.put(job)
        try:
            for _ in range(allowed_width(width)):
                threading.Thread(target=self._work, daemon=True).start()
                self._workers += 1
        except RuntimeError:
            if not self._workers:
                raise Failure("WORKER_FAILED", "No thread can be started.", "Raise `ulimit -u`.") from None
        if self._workers < width:
            text = f"parallel is lowered from {width} to {self._workers}. Raise `ulimit -n` or `-u`."
            self.warnings.append(warning("PARALLEL_LOWERED", text))

    def _work(self) -> None:
        while job := self._ready.get():
            self._busy.add(job)
            if self._services.cancellation.reason:
                self._busy.discard(job)
                return
            self._taken.add(job)
            ended = self._carry_out(job)
            if self._fail_fast and ended.result.error and not self._services.halted:
                cause = f"It was not started, as {job.name} failed and --fail-fast is set."
                self._services.halted = Failure("FAIL_FAST", cause, "Mend that, then resume the batch.")
            self._committer.put(
                ended, urgent=job in self._dependants or (len(self._busy) == 1 and self._ready.empty())
            )
            self._busy.discard(job)

    def _carry_out(self, job: Job) -> Ended:
        if job.adopted:
            return Ended(job, job.adopted)
        for needed in job.needs:
            if needed.result and needed.result.status != "completed":
                cause = f"It needs {needed.result.name}, which did not complete."
                return _unstarted(job, Failure("DEPENDENCY_FAILED", cause, "Mend that first."), "skipped")
        if job.failure:
            return _unstarted(job, job.failure, "skipped" if job.failure.code == "DEPENDENCY_FAILED" else "")
        assert job.effective
        if reason := self._services.reason_not_to_start(job.effective):
            return _unstarted(job, reason, "" if reason is self._services.budget.exceeded else "skipped")
        run = self._running[job] = Run(job, self._services)
        return Ended(job, run.execute(), run)

    def _on_durable(self, group: list[Ended]) -> None:
        done_with: list[str] = []
        for job, result, _, written in group:
            job.result = result._replace(spans=())  # the record has them, and they are most of its size
            self._running.pop(job, None)
            if written and job.session:
                self._unwritten.discard(job.session.id)
            self._users.subtract(_sessions_of(job))
            done_with += (
                key for key in _sessions_of(job) if not self._users[key] and key not in self._unwritten
            )
            for dependant in self._dependants.get(job, ()):
                self._unmet[dependant] -= 1
                if not self._unmet[dependant]:
                    self._ready.put(dependant)
        try:
            self._claim.release(done_with)
        except (OSError, Failure):
            pass  # then they stay BUSY until the batch ends
        self._durable.put([ended.job for ended in group])

    def _stop(self) -> None:
        for _ in range(self._workers + 1):
            self._ready.put(None)
        reason = self._services.cancellation.reason
        if reason:
            self._committer.hurry(self._workers)
            deadline = time.monotonic() + _GRACE_SECONDS
            while self._busy and time.monotonic() < deadline:
                time.sleep(0.005)
            unstarted = (job for job in self._jobs if job not in self._taken)
            for job in islice(unstarted, _RECORDED_UNSTARTED):
                ended = Ended(job, job.adopted) if job.adopted else _unstarted(job, job.failure or reason)
                self._committer.put(ended, urgent=False)
        self._committer.close()
        self._committer.thread.join()
        reason = reason or interrupted()
        status, error = status_of(reason), reason.diagnostic()  # shared, as there may be 100,000
        for job in self._jobs:
            if job.result is None:
                run = self._running.get(job)
                result = run.result_so_far() if run else job.blank_result()
                job.result = job.adopted or (
                    result.failed(job.failure) if job.failure else result._replace(status=status, error=error)
                )
