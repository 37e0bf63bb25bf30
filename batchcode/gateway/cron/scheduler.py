"""Starts the runs that are due, each on a thread of its own, so that no job delays or stops another."""

import threading
from collections.abc import Callable

from batchcode.failure import Diagnostic, Failure
from batchcode.gateway.cron.jobs import JobFiles, all_jobs
from batchcode.gateway.cron.reports import errors_of
from batchcode.gateway.cron.runs import Attempt, claim
from batchcode.home import Home


def problem_of(attempt: Attempt) -> Diagnostic | None:
    """Says what is wrong with an attempt that is over."""
    name, run = attempt.place.name, attempt.run
    if run.exit is None:
        return Failure(
            "WORKER_INTERRUPTED", f"The run {run.batch} was cut short.", "The next tick resumes it."
        ).diagnostic()
    if not run.exit:
        return None
    cause = " ".join(
        (f"The job {name} has ended with exit status {run.exit}.", *errors_of(attempt.place, run)[:1])
    )
    return Failure("JOB_FAILED", cause, f"`batchcode cron logs {name}` has its output.").diagnostic()


class Scheduler:
    """Ticks for one process. Both callbacks run on any thread."""

    def __init__(
        self, home: Home, on_end: Callable[[Attempt], None], report: Callable[[Diagnostic], None]
    ) -> None:
        self._home, self._on_end, self._report = home, on_end, report
        self._changed, self._is_stopped = threading.Condition(), False
        self._running: set[Attempt] = set()

    def tick(self) -> None:
        for place in all_jobs(self._home):
            try:
                if not self._is_stopped and (attempt := claim(place)):
                    self.start(attempt)
            except Exception as error:
                self._report_error(place, error)

    def _report_error(self, place: JobFiles, error: Exception) -> None:
        if not (isinstance(error, Failure) and error.code == "NOT_FOUND"):  # it has just been deleted
            self._report(place.problem(error))

    def start(self, attempt: Attempt) -> None:
        with self._changed:
            if self._is_stopped:
                attempt.stop()
            try:
                threading.Thread(target=self._carry_out, args=(attempt,), daemon=True).start()
            except RuntimeError:
                attempt.stop()
                attempt.carry_out()  # it only lets the job go
                raise
            self._running.add(attempt)

    def _carry_out(self, attempt: Attempt) -> None:
        try:
            attempt.carry_out()
            self._on_end(attempt)
        except Exception as error:
            self._report_error(attempt.place, error)
        with self._changed:
            self._running.discard(attempt)
            self._changed.notify_all()

    def wait(self, seconds: float | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._running, seconds)

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            for attempt in self._running:
                attempt.stop()
