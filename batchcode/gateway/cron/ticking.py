"""Runs jobs for a command that waits for them, and sends their results unless a gateway does."""

from collections.abc import Callable

from batchcode.api.delivery import flush
from batchcode.channels.outbox import Outbox
from batchcode.channels.sender import held_up
from batchcode.failure import Diagnostic, Failure
from batchcode.gateway.cron.jobs import JobFiles
from batchcode.gateway.cron.runs import Attempt, claim
from batchcode.gateway.cron.scheduler import Scheduler, problem_of
from batchcode.home import Home

_SAVE_SECONDS = 30


def _see_through(
    home: Home, begin: Callable[[Scheduler], None], on_end: Callable[[Attempt], None]
) -> list[Diagnostic]:
    """Waits for the runs that `begin` starts. A signal interrupts them, and a later tick resumes them."""
    problems: list[Diagnostic] = []

    def ended(attempt: Attempt) -> None:
        """Sends its result at once, and not after a slower job has ended."""
        on_end(attempt)
        problems.extend(flush(home, [each.key for each in attempt.job.deliver]))

    scheduler = Scheduler(home, ended, problems.append)
    try:
        begin(scheduler)
        problems.extend(flush(home))
        scheduler.wait()
    except KeyboardInterrupt:
        scheduler.stop()
        scheduler.wait(_SAVE_SECONDS)
        raise
    return problems


def tick(home: Home, on_end: Callable[[Attempt], None]) -> list[Diagnostic]:
    """Runs what is due, and returns what went wrong."""
    failures: list[Diagnostic] = []

    def ended(attempt: Attempt) -> None:
        on_end(attempt)
        failures.extend(filter(None, [problem_of(attempt)]))

    problems = _see_through(home, Scheduler.tick, ended)
    (outbox := Outbox(home)).prune()
    waiting = held_up(outbox.read(outbox.pending_ids())[0])
    return [*failures, *problems, *(each for each in waiting if each not in problems)]


def record_last_run(place: JobFiles) -> list[Diagnostic]:
    """Records and delivers a run that has ended with no tick to see it, as deleting the job would lose its result."""
    try:
        attempt = claim(place, may_run=False)
    except Failure as failure:
        if failure.code != "JOB_CORRUPT":  # a damaged job can still be deleted
            raise
        return []
    if not attempt:
        return []
    attempt.carry_out()
    return flush(place.home, [each.key for each in attempt.job.deliver])


def run_now(place: JobFiles) -> tuple[Attempt, list[Diagnostic]]:
    """Runs a job once more, or resumes its unfinished run. The problems are those that its log does not have."""
    if not (attempt := claim(place, is_asked_for=True)):
        raise place.busy()
    problems = _see_through(place.home, lambda scheduler: scheduler.start(attempt), lambda _: None)
    cut_short = problem_of(attempt) if attempt.run.exit is None else None
    return attempt, [*problems, *filter(None, [cut_short])]
