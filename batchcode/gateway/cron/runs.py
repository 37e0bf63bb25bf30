"""Takes one run of a job from its claim to its end, also a run that a killed process has left."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from batchcode import files
from batchcode.api.batches import StoredBatch
from batchcode.channels.outbox import Outbox
from batchcode.channels.target import Target
from batchcode.failure import REFUSED, Failure, as_failure, exit_status_of
from batchcode.gateway.cron.child import start_child, status_of
from batchcode.gateway.cron.jobs import ERRORS, STATUS, Job, JobFiles, Run
from batchcode.gateway.cron.reports import draft_of
from batchcode.store.batches import scheduled_name

_MOST_KILLS = 5
_INTERRUPTED, _BY_A_SIGNAL = exit_status_of("INTERRUPTED"), 128


def _with_new_run(place: JobFiles, job: Job, due: float) -> Job:
    name = scheduled_name(place.name, job.schedule.local(due).strftime("%Y%m%d-%H%M%S"))
    return job._replace(run=Run(name, due, time.time()))


def _without(flag: str, words: tuple[str, ...]) -> tuple[str, ...]:
    """Leaves what follows a -- as it is."""
    end = (*words, "--").index("--")
    return (*(word for word in words[:end] if word != flag), *words[end:])


def _final_status(place: JobFiles, run: Run) -> int | None:
    """Returns the status of a command that has ended by itself, or was cancelled on purpose."""
    if (status := status_of(place, run)) == _INTERRUPTED:
        return None if StoredBatch.named(place.home, run.batch).was_cut_short else status
    return None if status is None or status > _BY_A_SIGNAL else status


def claim(place: JobFiles, is_asked_for: bool = False, may_run: bool = True) -> "Attempt | None":
    """Takes the job's unfinished run, or else a new one if it is due. Returns None if it is running or has none.

    Unless it `may_run` the command, it takes only a run that has ended and is yet to be recorded.
    """
    with place.locked():
        stored, now = place.load(), time.time()
        job = stored.planned_from(now) if stored.schedule.restarts_after(stored.planned - now) else stored
        due = job.next_at if job.next_at is not None and job.next_at <= now else None
        has_ended = job.run and _final_status(place, job.run) is not None
        has_work = (
            is_asked_for or has_ended or (may_run and not job.is_paused and (job.run or due is not None))
        )
        lock = files.lock(place.run_lock, wait=False) if has_work else None
        try:
            if lock is not None and not job.run:
                if is_asked_for or due is None:
                    job = _with_new_run(place, job, now)
                else:
                    job = _with_new_run(place, job, job.schedule.latest(due, now)).planned_from(now)
            if job != stored or lock is not None:  # or a full disk would have each tick start the run again
                place.save(job)
        except BaseException:
            files.unlock(lock)
            raise
    return None if lock is None else Attempt(place, job, lock, is_extra=is_asked_for and not stored.run)


class Attempt:
    """Holds a job's lock, and gives its run one try."""

    def __init__(self, place: JobFiles, job: Job, lock: int, is_extra: bool) -> None:
        """A run `is_extra` if somebody has just asked for it. If they stop it, it is over."""
        assert job.run
        self._is_extra = is_extra
        self.place, self.job, self.run = place, job, job.run
        self._lock: int | None = lock
        self._guard, self._is_stopped = threading.Lock(), False
        self._child: subprocess.Popen[bytes] | None = None

    def stop(self) -> None:
        """Interrupts the command, which saves its work. A later attempt goes on from there."""
        with self._guard, suppress(ProcessLookupError):
            self._is_stopped = True
            if self._child and self._child.returncode is None:
                os.killpg(self._child.pid, signal.SIGTERM)

    def carry_out(self) -> None:
        """Leaves `run` with an exit status, unless it was cut short and is to be resumed."""
        try:
            if (status := _final_status(self.place, self.run)) is None:
                self._run_command()
                status = _final_status(self.place, self.run)
            if status is None and not self._is_stopped:
                self.run = self.run._replace(kills=self.run.kills + 1)
                status = self._give_up() if self.run.kills >= _MOST_KILLS else None
            if status is not None:
                self._conclude(status, self.job.deliver)
            elif self._is_stopped and self._is_extra:
                self._conclude(status := _INTERRUPTED, ())
            with self.place.locked():
                self.place.save(self.place.load()._replace(run=self.run if status is None else None))
                files.unlock(self._lock)  # here, so that nobody sees a job that has no run as running
                self._lock = None
        finally:
            files.unlock(self._lock)

    def _run_command(self) -> None:
        assert self._lock is not None
        job = self.job
        if "--fresh" in job.command and not StoredBatch.named(self.place.home, self.run.batch).was_cut_short:
            # It was killed after its last row, and the flag would have all of them asked again.
            job = job._replace(command=_without("--fresh", job.command))
        with self._guard:
            if self._is_stopped:
                return
            try:
                self._child = start_child(self.place, job, self.run, self._lock)
            except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
                return self._fail(as_failure(error).within("The job's folder"), REFUSED)
        self._child.wait()

    def _fail(self, failure: Failure, status: int) -> None:
        """Ends the run as its command would have with this error."""
        files.append_lines(
            self.place.log(self.run, ERRORS), f"critical/{failure.code}:  {failure.message}\n".encode()
        )
        files.write(self.place.log(self.run, STATUS), b"%d" % status)

    def _give_up(self) -> int:
        hint = (
            f"If memory ran out, lower --parallel. `batchcode batch resume {self.run.batch}` goes on with it."
        )
        self._fail(failure := Failure("WORKER_FAILED", f"The run was killed {_MOST_KILLS} times.", hint), 1)
        return failure.exit_status

    def _conclude(self, status: int, targets: Sequence[Target]) -> None:
        """Every step can be repeated, so that a kill in between loses and doubles nothing."""
        run = self.run._replace(ended=time.time(), exit=status)
        if targets:
            draft = draft_of(self.place, self.job, run)
            for target in targets:
                Outbox(self.place.home).add(target, draft)
        self.place.record(run)
        self.run = run
