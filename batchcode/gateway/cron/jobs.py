"""Keeps each job in a file of its own, and the records and logs of its last runs beside it."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from batchcode import codec, files
from batchcode.channels.target import Target
from batchcode.failure import Diagnostic, Failure, as_failure, did_you_mean
from batchcode.gateway.cron.schedule import AT, Schedule
from batchcode.home import Home
from batchcode.store.value_file import ValueFile, stems_in

_KEPT_RUNS = 100
OUTPUT, ERRORS, STATUS = ".out", ".err", ".exit"


class Run(NamedTuple):
    """Holds one run of a job, which may take several attempts."""

    batch: str  # its name
    due: float  # the time that its placeholders stand for
    started: float
    kills: int = 0
    ended: float | None = None
    exit: int | None = None


class Job(NamedTuple):
    """Holds a scheduled command, and where its schedule stands."""

    schedule: Schedule
    command: tuple[str, ...]
    folder: str
    deliver: tuple[Target, ...]
    next_at: float | None
    planned: float  # when `next_at` was worked out
    is_paused: bool = False
    run: Run | None = None  # until it has ended

    def planned_from(self, now: float) -> "Job":
        return self._replace(next_at=self.schedule.next_after(now), planned=now)


_JOB = ValueFile(
    Job, "JOB_CORRUPT", "The job does not run. Mend the file, or `batchcode cron del` and add it again."
)
_RUN = ValueFile(Run, "JOB_CORRUPT", "Delete that file, which only tells of a past run.")


def check_job_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,49}", name):
        hint = "Use up to 50 letters, digits, _ and -."
        raise Failure("INVALID_NAME", f"{codec.shorten(ascii(name), 80)} cannot name a job.", hint)
    return name


class JobFiles(NamedTuple):
    """Gives access to one job. Change it only within `locked`."""

    home: Home
    name: str

    @property
    def path(self) -> str:
        return self.home.path("state", "cron", f"{self.name}.json")

    @property
    def runs_folder(self) -> str:
        return self.home.path("state", "cron", f"{self.name}.runs")

    @property
    def run_lock(self) -> str:
        """Returns the lock that a run's processes hold. Take or test it only within `locked`."""
        return f"{self.runs_folder}/lock"

    def log(self, run: Run, ending: str) -> str:
        return f"{self.runs_folder}/{run.batch}{ending}"

    def logged(self, run: Run, ending: str) -> str:
        return (files.read(self.log(run, ending)) or b"").decode(errors="replace")

    @contextmanager
    def locked(self) -> Iterator[None]:
        with files.locked(self.home.lock("cron"), lenient=True):
            yield

    def load(self) -> Job:
        if not (job := _JOB.read(self.path)):
            raise self._not_found()
        if not job.command:
            raise _JOB.damaged(self.path, "it has no command")
        try:
            job.schedule.times_after(job.planned)
        except Failure as failure:
            raise _JOB.damaged(
                self.path, f"its schedule cannot be read. {failure.cause.rstrip('.')}"
            ) from None
        return job

    def _not_found(self) -> Failure:
        hint = f"{did_you_mean(self.name, [each.name for each in all_jobs(self.home)])}`batchcode cron list` shows them."
        return Failure("NOT_FOUND", f"There is no job {self.name}.", hint)

    def save(self, job: Job) -> None:
        _JOB.write(self.path, job)

    def add(self, job: Job) -> None:
        with self.locked():
            if os.path.lexists(self.path):
                hint = f"Choose another name, or first `batchcode cron del {self.name}`."
                raise Failure("TARGET_EXISTS", f"The job {self.name} exists already.", hint)
            files.remove_tree(self.runs_folder)
            self.save(job)

    def set_paused(self, is_paused: bool) -> Job:
        """The times that pass during a pause are not made up for, unless the job has only one."""
        with self.locked():
            job = self.load()
            if job.is_paused and not is_paused and job.schedule.kind != AT:
                job = job.planned_from(time.time())
            self.save(job := job._replace(is_paused=is_paused))
        return job

    def busy(self) -> Failure:
        hint = f"`batchcode cron show {self.name}` names its batch, which `batch cancel` stops."
        return Failure("BUSY", f"The job {self.name} is running.", hint)

    def delete(self) -> None:
        """Deletes the job, also a damaged one, and its logs. Its batches stay."""
        with self.locked():
            if not os.path.lexists(self.path):
                raise self._not_found()
            if files.is_locked(self.run_lock):
                raise self.busy()
            files.remove(self.path)
            files.sync([os.path.dirname(self.path)])
            files.remove_tree(self.runs_folder)

    def state(self, job: Job) -> str:
        with self.locked():
            if files.is_locked(self.run_lock):
                return "running"
        waits = "scheduled" if job.next_at is not None else "done"
        return "paused" if job.is_paused else "interrupted" if job.run else waits

    def _ended_runs(self) -> list[str]:
        """Returns their batches' names, oldest first."""
        return sorted(
            stems_in(self.runs_folder), key=lambda each: files.modified(f"{self.runs_folder}/{each}.json")
        )

    def last_runs(self, job: Job, most: int) -> list[Run]:
        """Returns so many that have ended, and then the one that has not."""
        ended = (_RUN.read(f"{self.runs_folder}/{each}.json") for each in self._ended_runs()[-most:])
        return [run for run in (*ended, job.run) if run]

    def record(self, run: Run) -> None:
        """Keeps a run that has ended, and lets the oldest go."""
        _RUN.write(self.log(run, ".json"), run)
        for old in self._ended_runs()[:-_KEPT_RUNS]:
            for ending in (OUTPUT, ERRORS, STATUS, ".json"):
                files.remove(f"{self.runs_folder}/{old}{ending}")

    def problem(self, error: BaseException) -> Diagnostic:
        return as_failure(error).within(f"Job {self.name}").diagnostic()


def all_jobs(home: Home) -> list[JobFiles]:
    return [JobFiles(home, name) for name in stems_in(home.path("state", "cron"))]
