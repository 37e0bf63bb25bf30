"""Carries out tasks on a pool of threads. Every task that a worker takes comes back with a result."""

import queue
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from batchcode.agent.run import Agent
from batchcode.agent.runtime import Runtime
from batchcode.agent.session_recorder import SessionRecorder
from batchcode.deadline import start_watchdog
from batchcode.failure import Failure, as_failure, no_thread
from batchcode.runner.plan.states import Done, PlannedTask, Refused, Runnable
from batchcode.runner.pool.saver import Finished
from batchcode.store.claims import Snapshots
from batchcode.tasks.events import Activity, Emit
from batchcode.tasks.result import Result

_BACKLOG = 256  # of unsaved results; workers wait beyond this, which bounds memory
_LINGER_SECONDS = 0.1  # results gather for this long, unless something waits for one
_GRACE_SECONDS = 0.5  # for cancelled runs to record their ends


class ReadyTask(NamedTuple):
    """Holds a task whose needs have ended."""

    position: int
    planned: PlannedTask
    inputs: tuple[Result, ...] = ()
    is_awaited: bool = False  # by another task


class Workers:
    """Takes tasks with `submit` and gives their results to `collect`. It never waits for a thread to end."""

    def __init__(
        self, runtime: Runtime, snapshots: Snapshots, fail_fast: bool, emit_text: Emit | None
    ) -> None:
        self._runtime, self._snapshots, self._fail_fast, self._emit = runtime, snapshots, fail_fast, emit_text
        self._ready: queue.SimpleQueue[ReadyTask | None] = queue.SimpleQueue()
        self._finished: queue.SimpleQueue[Finished] = queue.SimpleQueue()
        self._room, self._due = threading.Semaphore(_BACKLOG), threading.Event()
        self._busy: set[int] = set()  # from a worker's taking a task until it hands it back
        self.agents: dict[int, Agent] = {}  # from a run's start until it is saved
        self.count = 0

    def start(self, width: int) -> None:
        """Starts that many threads, or as many as the system allows."""
        try:
            start_watchdog()
            while self.count < width:
                threading.Thread(target=self._work, daemon=True).start()
                self.count += 1
        except RuntimeError:
            if not self.count:
                raise no_thread() from None

    def submit(self, task: ReadyTask) -> None:
        self._ready.put(task)

    def collect(self) -> list[Finished]:
        """Returns the results that have gathered, after a short wait for more."""
        self._due.wait(_LINGER_SECONDS)
        self._due.clear()
        return [self._finished.get() for _ in range(self._finished.qsize())]

    def saved(self, finished: Finished) -> None:
        self.agents.pop(finished.position, None)
        if finished.recorder:
            self._room.release()

    def activities(self) -> Iterator[Activity | None]:
        yield from map(Agent.activity, list(self.agents.values()))

    def stop(self) -> None:
        """Lets the threads end, and gives cancelled runs a moment to hand in their results."""
        for _ in range(self.count):
            self._ready.put(None)
        self._room.release(self.count + 1)
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._busy and self._runtime.cancellation.reason and time.monotonic() < deadline:
            time.sleep(0.005)
        self._due.set()

    def _work(self) -> None:
        while task := self._ready.get():
            self._busy.add(task.position)
            if self._runtime.cancellation.reason:
                return self._busy.discard(task.position)
            try:
                finished = self._carry_out(task)
            except BaseException as error:  # or the batch would wait for this result for ever
                finished = Finished(task.position, task.planned.blank.failed(as_failure(error)))
            if self._fail_fast and finished.result.error:
                cause = f"It was not started, as {finished.result.name} failed and --fail-fast is set."
                self._runtime.halt(Failure("FAIL_FAST", cause, "Mend that, then resume the batch."))
            if finished.recorder:
                self._room.acquire()
            self._finished.put(finished)
            self._busy.discard(task.position)
            is_idle = not self._busy and self._ready.empty()
            if task.is_awaited or is_idle or self._finished.qsize() >= _BACKLOG // 2:
                self._due.set()
        return None

    def _carry_out(self, task: ReadyTask) -> Finished:
        position, state, blank = task.position, task.planned.state, task.planned.blank
        if isinstance(state, Done):
            return Finished(position, state.result)
        if unmet := next((each for each in task.inputs if each.status != "completed"), None):
            cause = f"It needs {unmet.name}, which did not complete."
            state = Refused(Failure("DEPENDENCY_FAILED", cause, "Mend that first."))
        if isinstance(state, Refused):
            status = "skipped" if state.failure.code == "DEPENDENCY_FAILED" else ""
            return Finished(position, blank.failed(state.failure, status))
        assert isinstance(state, Runnable), "a held task is never submitted"
        if reason := self._runtime.reason_not_to_start(state.spec.effective):
            status = "" if reason.code == "BUDGET_EXCEEDED" else "skipped"
            return Finished(position, blank.failed(reason, status))
        spec = state.spec._replace(inputs=task.inputs) if task.inputs else state.spec
        recorder = SessionRecorder(state.session, spec, self._snapshots)
        agent = self.agents[position] = Agent(spec, self._runtime, recorder)
        result = agent.run(self._emit)
        return Finished(position, result, recorder if recorder.has_begun else None, agent.note_paths)
