"""Runs admitted work on a thread of its own, so that no slow reader of its events can hold it up."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

from batchcode.failure import Failure, as_failure, cancelled, interrupted, no_thread
from batchcode.runner.batch import Batch
from batchcode.runner.plan.states import PlannedTask
from batchcode.tasks.events import Event, Progress

if TYPE_CHECKING:
    from batchcode.context.steps import Step
    from batchcode.tasks.preview import TaskPreview
    from batchcode.tasks.steering import Accepted, Stopped

T = TypeVar("T")


class EventQueue:
    """Keeps events until they are read. A Progress that finds the last one unread is dropped."""

    def __init__(self) -> None:
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._has_progress = False

    def put(self, event: Event | None) -> None:
        """Adds an event, and never blocks. None only wakes the reader."""
        if isinstance(event, Progress):
            if self._has_progress:
                return
            self._has_progress = True
        self._events.put(event)

    def until(self, ended: threading.Event) -> Iterator[Event]:
        while not (ended.is_set() and self._events.empty()):
            if event := self._events.get():
                self._has_progress &= not isinstance(event, Progress)
                yield event


class Handle(Generic[T]):
    """Follows, steers, waits for or cancels a batch or one stage of it. An error in its `with` block cancels the work."""

    def __init__(
        self, batch: Batch, tasks: Sequence[PlannedTask], events: EventQueue, work: Callable[[], T]
    ) -> None:
        self._batch, self._tasks, self._events, self._work = batch, tasks, events, work
        self.batch_id, self.batch_name = batch.folder.id, batch.options.name
        self._begun, self._ended = threading.Lock(), threading.Event()
        self._ends: list[T | Failure] = []
        self._on_end: list[Callable[[Handle[T]], None]] = []

    def __enter__(self) -> Handle[T]:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error:
            self.cancel(as_failure(error))
        self.wait()

    @property
    def planned(self) -> list[TaskPreview]:
        """Returns what was planned for each of the admitted tasks."""
        return [task.preview() for task in self._tasks]

    @property
    def counts(self) -> tuple[int, int]:
        """Returns how many of the batch's tasks have ended, and how many it has."""
        return self._batch.monitor.done, self._batch.monitor.total

    @property
    def cancel_reason(self) -> Failure | None:
        return self._batch.runtime.cancellation.reason

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    def start(self, on_end: Callable[[Handle[T]], None] | None = None) -> Handle[T]:
        """Begins the work unless it has begun, as whatever waits for it does. `on_end` runs on its thread."""
        self._on_end += [on_end] if on_end else []
        try:
            if not self._begun.locked():
                threading.Thread(target=self._run_once, daemon=True).start()
        except RuntimeError:
            self.cancel(no_thread())
            self._run_once()  # it only records that
        return self

    def _run_once(self) -> None:
        if not self._begun.acquire(blocking=False):
            return
        try:
            self._ends.append(self._work())
        except BaseException as error:
            self._ends.append(as_failure(error))
        self._ended.set()
        self._events.put(None)
        for on_end in self._on_end:
            on_end(self)

    def events(self) -> Iterator[Event]:
        """Yields each event once, to one reader, until the work has ended."""
        self.start()
        return self._events.until(self._ended)

    def listen(self, on_event: Callable[[Event], None], on_end: Callable[[], None]) -> None:
        """Begins the work, and reads its events on a further thread."""

        def relay() -> None:
            for event in self.events():
                on_event(event)
            on_end()

        threading.Thread(target=relay, daemon=True).start()

    def wait(self, seconds: float | None = None) -> bool:
        """Returns whether the work has ended, with its results saved."""
        self.start()
        return self._ended.wait(seconds)

    def cancel(self, reason: Failure | None = None) -> None:
        """Interrupts the batch from any thread. What it has recorded is kept, and it can be resumed."""
        self._batch.runtime.cancellation.cancel(reason or cancelled("batch"))

    def send(self, session: str, text: str) -> Accepted:
        """Gives one agent a message before its next request. Raises Failure if that is too late."""
        from batchcode.api.steering import send

        return send(self._batch.folder.home, session, text)

    def cancel_session(self, session: str) -> Stopped:
        """Interrupts one agent while the others go on, and returns once that is saved."""
        from batchcode.api.steering import cancel

        self.start()
        return cancel(self._batch.folder.home, session)

    def steps(self, session: str) -> Iterator[Step]:
        """Yields one agent's steps as they are recorded, from its input until it has ended."""
        from batchcode.api.watching import SessionWatcher
        from batchcode.context.steps import steps_of

        self.start()
        for _, turns in SessionWatcher(self._batch.folder.home, session).follow():
            yield from (step for turn in turns for step in steps_of(turn))

    def outcome(self) -> T:
        """Waits for the end. A task's failure is in its result; this raises only that of the work itself."""
        self.wait()
        if isinstance(end := self._ends[0], Failure):
            raise end
        return end

    def follow(self, on_event: Callable[[Event], None] = lambda _: None) -> T:
        """Passes on each event and returns the outcome. Ctrl-C cancels the work, and is not raised."""
        with self:
            try:
                return self._relay(on_event)
            except KeyboardInterrupt:
                self.cancel(interrupted())
                return self._relay(on_event)

    def _relay(self, on_event: Callable[[Event], None]) -> T:
        for event in self.events():
            on_event(event)
        return self.outcome()
