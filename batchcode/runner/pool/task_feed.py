"""Feeds the pool with a stage's tasks, each once the tasks that it needs are saved."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from batchcode.agent.run import Agent
from batchcode.agent.session_recorder import SessionRecorder
from batchcode.agent.spec import RunSpec
from batchcode.failure import Diagnostic, Failure
from batchcode.runner.plan.states import Done, PlannedTask, Refused, Runnable
from batchcode.runner.pool.feed import Finished
from batchcode.runner.pool.monitor import Monitor
from batchcode.runner.pool.saver import Saver
from batchcode.store.audit import status_of
from batchcode.store.claims import Snapshots
from batchcode.tasks.result import Result

_RECORDED_UNSTARTED = 128  # after a cancel; that the rest have no result in the record says the same


class TaskJob:
    """Runs a task whose needs have ended, in its session."""

    def __init__(
        self, position: int, task: PlannedTask, inputs: tuple[Result, ...], snapshots: Snapshots
    ) -> None:
        self.position, self.blank, self.is_awaited = position, task.blank, False
        self._state, self._inputs, self._snapshots = task.state, inputs, snapshots
        self._recorder: SessionRecorder | None = None

    def spec(self) -> RunSpec | Result:
        if isinstance(state := self._state, Done):
            return state.result
        if unmet := next((each for each in self._inputs if each.status != "completed"), None):
            cause = f"It needs {unmet.name}, which did not complete."
            state = Refused(Failure("DEPENDENCY_FAILED", cause, "Mend that first."))
        if isinstance(state, Refused):
            return self.blank.failed(
                state.failure, "skipped" if state.failure.code == "DEPENDENCY_FAILED" else state.status
            )
        assert isinstance(state, Runnable), "a held task is never submitted"
        return state.spec._replace(inputs=self._inputs) if self._inputs else state.spec

    def recorder(self, spec: RunSpec) -> SessionRecorder:
        assert isinstance(self._state, Runnable)
        self._recorder = SessionRecorder(self._state.session, spec, self._snapshots)
        return self._recorder

    def finish(self, result: Result, note_paths: Sequence[str] = ()) -> Finished:
        begun = self._recorder if self._recorder and self._recorder.has_begun else None
        return Finished(self.position, result, begun, note_paths)


class TaskFeed:
    """Gives out the tasks of a graph, and collects a result for each."""

    def __init__(
        self, tasks: Sequence[PlannedTask], snapshots: Snapshots, saver: Saver, monitor: Monitor
    ) -> None:
        self._tasks, self._snapshots, self._saver, self._monitor = tasks, snapshots, saver, monitor
        self._results = {at: result for at, task in enumerate(tasks) if (result := task.settled)}
        self._unmet = dict.fromkeys(self._open(), 0)  # how many results each task still waits for
        self._dependants: dict[int, list[int]] = {}
        for position in self._unmet:
            for needed in (at for at in tasks[position].needs if at not in self._results):
                self._unmet[position] += 1
                self._dependants.setdefault(needed, []).append(position)
        self._due = [position for position, unmet in self._unmet.items() if not unmet]

    def _open(self) -> list[int]:
        return [position for position in range(len(self._tasks)) if position not in self._results]

    @property
    def is_done(self) -> bool:
        return len(self._results) == len(self._tasks)

    def results(self) -> list[Result]:
        return [self._results[position] for position in range(len(self._tasks))]

    def due(self, width: int) -> Iterator[TaskJob]:
        due, self._due = self._due, []
        return map(self._job, due)

    def waiting_in(self, session_ids: Collection[str]) -> list[TaskJob]:
        waiting = [
            at
            for at, unmet in self._unmet.items()
            if unmet > 0 and self._tasks[at].blank.sessionid in session_ids
        ]
        # These go below 0 as their needs end, so they never fall due.
        self._unmet.update(dict.fromkeys(waiting, 0))
        return [TaskJob(at, self._tasks[at], (), self._snapshots) for at in waiting]

    def _job(self, position: int) -> TaskJob:
        task = self._tasks[position]
        needed = ((self._tasks[at].task.alias, self._results[at]) for at in task.needs)
        inputs = tuple(result._replace(name=alias) if alias else result for alias, result in needed)
        job = TaskJob(position, task, inputs, self._snapshots)
        job.is_awaited = position in self._dependants
        return job

    def save(self, waiting: Sequence[Finished]) -> Iterator[Finished]:
        for finished in self._saver.save(waiting):
            self._end(finished.position, finished.result._replace(spans=()))  # the record has the spans
            for dependant in self._dependants.get(finished.position, ()):
                self._unmet[dependant] -= 1
                if not self._unmet[dependant]:
                    self._due.append(dependant)
            yield finished

    def _end(self, position: int, result: Result) -> None:
        self._results[position] = result
        self._monitor.ended(self._tasks[position].task, result)

    def unstarted(self, reason: Failure, running: Mapping[int, Agent]) -> list[Finished]:
        positions = islice((at for at in self._open() if at not in running), _RECORDED_UNSTARTED)
        status, error = status_of(reason), reason.diagnostic()
        return [Finished(at, self._cut_short(at, None, status, error)) for at in positions]

    def abandon(self, reason: Failure, running: Mapping[int, Agent]) -> None:
        status, error = status_of(reason), reason.diagnostic()  # one diagnostic, as there may be 100,000
        for position in self._open():
            self._end(position, self._cut_short(position, running.get(position), status, error))

    def _cut_short(self, position: int, agent: Agent | None, status: str, error: Diagnostic) -> Result:
        task = self._tasks[position]
        if isinstance(task.state, Done):
            return task.state.result
        if isinstance(task.state, Refused):
            return task.blank.failed(*task.state)
        return (agent.result() if agent else task.blank)._replace(status=status, error=error)
