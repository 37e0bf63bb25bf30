"""Runs one stage: hands each task to the workers once those that it needs are saved, and saves the results."""

from collections.abc import Sequence
from itertools import islice

from batchcode.deadline import Cancellation
from batchcode.failure import Failure, as_failure
from batchcode.runner.plan.states import Done, PlannedTask, Refused
from batchcode.runner.pool.monitor import Monitor
from batchcode.runner.pool.process_limits import allowed_width, switch_interval_for
from batchcode.runner.pool.saver import Finished, Saver
from batchcode.runner.pool.workers import ReadyTask, Workers
from batchcode.store.audit import status_of
from batchcode.tasks.result import Result

_RECORDED_UNSTARTED = 128  # after a cancel; that the rest have no result in the record says the same


class Scheduler:
    """Does all its work on the thread that calls `run`, so there is no other thread for it to wait for."""

    def __init__(
        self, tasks: Sequence[PlannedTask], workers: Workers, saver: Saver, monitor: Monitor
    ) -> None:
        self._tasks, self._workers, self._saver, self._monitor = tasks, workers, saver, monitor
        self._results = {at: result for at, task in enumerate(tasks) if (result := task.settled)}
        self._unmet = dict.fromkeys(self._open(), 0)  # how many results each task still waits for
        self._dependants: dict[int, list[int]] = {}
        for position in self._unmet:
            for needed in (at for at in tasks[position].needs if at not in self._results):
                self._unmet[position] += 1
                self._dependants.setdefault(needed, []).append(position)

    def _open(self) -> list[int]:
        return [position for position in range(len(self._tasks)) if position not in self._results]

    def run(self, width: int, cancellation: Cancellation) -> list[Result]:
        """Returns a result for every task, whatever goes wrong. An error of its own cancels the stage."""
        with switch_interval_for(width):
            try:
                for position in (position for position, unmet in self._unmet.items() if not unmet):
                    self._submit(position)
                if self._unmet and not cancellation.reason:
                    self._workers.start(allowed_width(width))
                while len(self._results) < len(self._tasks) and not cancellation.reason:
                    self._save(self._workers.collect())
                    self._monitor.tick(self._workers.activities())
            except Exception as error:
                cancellation.cancel(as_failure(error))
            self._workers.stop()
            if reason := cancellation.reason:
                self._wind_up(reason)
        return [self._results[position] for position in range(len(self._tasks))]

    def _submit(self, position: int) -> None:
        task = self._tasks[position]
        needed = ((self._tasks[at].task.alias, self._results[at]) for at in task.needs)
        inputs = tuple(result._replace(name=alias) if alias else result for alias, result in needed)
        self._workers.submit(ReadyTask(position, task, inputs, position in self._dependants))

    def _save(self, waiting: Sequence[Finished]) -> None:
        for finished in self._saver.save(waiting):
            self._workers.saved(finished)
            self._end(finished.position, finished.result._replace(spans=()))  # the record has the spans
            for dependant in self._dependants.get(finished.position, ()):
                self._unmet[dependant] -= 1
                if not self._unmet[dependant]:
                    self._submit(dependant)

    def _end(self, position: int, result: Result) -> None:
        self._results[position] = result
        self._monitor.ended(self._tasks[position].task, result)

    def _wind_up(self, reason: Failure) -> None:
        """Saves what has come in. A run that is still going is reported as it stands, and not waited for."""
        status, error, agents = status_of(reason), reason.diagnostic(), self._workers.agents

        def cut_short(position: int) -> Result:
            task = self._tasks[position]
            if isinstance(task.state, Done):
                return task.state.result
            if isinstance(task.state, Refused):
                return task.blank.failed(task.state.failure)
            so_far = agent.result() if (agent := agents.get(position)) else task.blank
            return so_far._replace(status=status, error=error)  # one diagnostic, as there may be 100,000

        try:
            self._save(self._workers.collect())
            unstarted = islice((at for at in self._open() if at not in agents), _RECORDED_UNSTARTED)
            self._save([Finished(position, cut_short(position)) for position in unstarted])
        except Exception as unexpected:  # what the journals hold is still reported, and a resume finds it
            status, error = "failed", as_failure(unexpected).diagnostic()
        for position in self._open():
            self._end(position, cut_short(position))
