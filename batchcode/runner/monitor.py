"""Watches a running batch: tells its listener, publishes its progress and heeds `batch cancel`."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable

from batchcode.failure import Failure
from batchcode.runner.job import Job
from batchcode.runner.progress import RATE_LIMITED, Activity, Listener, Progress, publish
from batchcode.runner.run import Run
from batchcode.runner.services import Services
from batchcode.store.batches import CANCEL, BatchFolder

_REPORT_SECONDS = 0.25
_OLDEST = 3


class Monitor:
    def __init__(self, folder: BatchFolder, services: Services, listener: Listener) -> None:
        self._folder, self._services, self._listener = folder, services, listener
        self._start = self._reported = time.monotonic()
        self._total = self._done = self._failed = self._done_before = 0

    def expect(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._total += not job.held
            if job.result:
                self._done_before += not job.held
                self.finished(job)

    def finished(self, job: Job) -> None:
        assert job.result
        if not job.held:
            self._done += 1
            self._failed += job.result.status != "completed"
        if job.task.shows(job.result.status):
            self._listener.finished(job.result)

    def tick(self, runs: dict[Job, Run]) -> None:
        now = time.monotonic()
        if now - self._reported < _REPORT_SECONDS:
            return
        self._reported = now
        if os.path.lexists(self._folder.path(CANCEL)):
            hint = "What was recorded so far is kept."
            self._services.cancellation.cancel(Failure("INTERRUPTED", "The batch was cancelled.", hint))
        progress = self._progress(list(runs.values()), now - self._start)
        publish(self._folder, progress)
        self._listener.progressed(progress)

    def _progress(self, runs: list[Run], elapsed: float) -> Progress:
        logs = [(run.job.name, run.log) for run in runs if run.log and run.log.audit.status == "running"]
        done_now = self._done - self._done_before
        return Progress(
            round(time.time(), 3),
            round(elapsed, 3),
            self._total,
            self._done,
            self._failed,
            len(logs),
            self._services.budget.spent,
            round(elapsed / done_now * (self._total - self._done), 1) if done_now else None,
            self._services.rate_waits,
            sum(log.doing == RATE_LIMITED for _, log in logs),
            tuple(Activity(name, log.elapsed, log.doing) for name, log in logs[:_OLDEST]),
        )
