"""Makes finished tasks durable, many at a time: a sync for each would cost more than the rest of the task."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from batchcode import files
from batchcode.failure import Failure, as_failure
from batchcode.runner.job import Job
from batchcode.runner.record import result_line
from batchcode.runner.result import Result
from batchcode.runner.run import Run
from batchcode.runner.services import Services
from batchcode.store.batches import BatchFolder
from batchcode.store.claims import Claim, first_conf
from batchcode.store.folder import Content, Folder
from batchcode.store.journal import save_failed

_BACKLOG = 256  # workers wait beyond this, which bounds memory
_GROUP_BYTES = 16 << 20
_LINGER_SECONDS = 0.1
_UNSTARTED_FOLDERS = 256  # further sessions that never ran stay seeds until something writes to them
_FOLDS_AFTER_CANCEL = 128  # further journals are synced as they are, to end within a second


class BatchContext(NamedTuple):
    folder: BatchFolder
    attempt: int
    claim: Claim
    services: Services
    fail_fast: bool


class Ended(NamedTuple):
    job: Job
    result: Result
    run: Run | None = None
    written: bool = False  # the session's own files are up to date


class Committer:
    def __init__(self, context: BatchContext, on_durable: Callable[[list[Ended]], None]) -> None:
        self._record, self._attempt, self._services = context.folder, context.attempt, context.services
        self._on_durable = on_durable
        self._queue: queue.SimpleQueue[Ended | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(_BACKLOG)
        self._due = threading.Event()
        self._unstarted, self._late_folds = _UNSTARTED_FOLDERS, _FOLDS_AFTER_CANCEL
        self.thread = threading.Thread(target=self._serve, daemon=True)

    def put(self, ended: Ended, urgent: bool) -> None:
        if ended.run:
            self._room.acquire()
        self._queue.put(ended)
        if urgent or self._queue.qsize() >= _BACKLOG // 2:
            self._due.set()

    def hurry(self, workers: int) -> None:
        """After a cancel, no worker waits for room."""
        self._room.release(workers + 1)
        self._due.set()

    def close(self) -> None:
        self._queue.put(None)
        self._due.set()

    def _serve(self) -> None:
        while first := self._queue.get():
            self._due.wait(_LINGER_SECONDS)
            self._due.clear()
            waiting = [first, *(self._queue.get() for _ in range(self._queue.qsize()))]
            self._commit_all([ended for ended in waiting if ended])
            if waiting[-1] is None:
                return

    def _commit_all(self, waiting: list[Ended]) -> None:
        group: list[tuple[Ended, list[Content]]] = []
        size = 0
        for ended in waiting:
            try:
                contents = self._contents(ended)
            except Exception as error:
                ended, contents = self._unsaved(ended, error), []
            group.append((ended._replace(written=bool(contents)), contents))
            size += sum(len(data) for _, data in contents)
            if size > _GROUP_BYTES or ended.job is waiting[-1].job:
                durable = self._record_results(self._write_sessions(group))
                if runs := sum(ended.run is not None for ended in durable):
                    self._room.release(runs)
                self._on_durable(durable)
                group, size = [], 0

    def _contents(self, ended: Ended) -> list[Content]:
        job, run = ended.job, ended.run
        if self._services.cancellation.reason:
            self._late_folds -= 1
        if run and run.log:
            return run.contents() if self._late_folds >= 0 or run.log.journal.broken else []
        self._unstarted -= 1
        if job.session and job.seed and min(self._unstarted, self._late_folds) >= 0:
            folder = Folder(self._services.home, job.session.id)
            if not folder.is_written():
                stored = self._services.snapshots.stored(folder.id, job.seed)
                return [*first_conf(folder, job.seed), *folder.contents(stored)]
        return []

    def _write_sessions(self, group: Sequence[tuple[Ended, list[Content]]]) -> list[Ended]:
        runs = [(ended, ended.run) for ended, _ in group if ended.run and ended.run.log]
        contents = [content for _, own in group for content in own]
        others = [self._services.home.path("session")] if runs or contents else []
        for ended, run in runs:
            others += () if ended.written else (run.folder.journal, run.folder.path)
            others += (*filter(os.path.isfile, ended.result.artifacts), *run.note_paths)
        try:
            files.replace_all(contents, also_sync=others)
            for ended, run in runs:
                if ended.written:
                    files.remove(run.folder.journal)
        except Exception as error:
            if len(group) == 1:
                return [self._unsaved(group[0][0], error)]
            return [ended for one in group for ended in self._write_sessions([one])]
        return [ended for ended, _ in group]

    def _record_results(self, group: list[Ended]) -> list[Ended]:
        try:
            lines = (result_line(ended.job.key, self._attempt, ended.result) for ended in group)
            files.sync([self._record.append_results(lines), self._record.path()])
        except Exception as error:
            return [self._unsaved(ended, error)._replace(written=ended.written) for ended in group]
        return group

    @staticmethod
    def _unsaved(ended: Ended, error: Exception) -> Ended:
        """Its answer is still printed, but not as completed."""
        failure: Failure = save_failed(error) if isinstance(error, OSError) else as_failure(error)
        result = ended.result if ended.result.error else ended.result.failed(failure)
        return ended._replace(result=result, written=False)
