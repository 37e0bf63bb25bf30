"""Feeds the pool with the pieces of a map's long documents, and with each row's merge once they have ended."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence

from batchcode import files
from batchcode.context.exchange import Usage
from batchcode.runner.pool.feed import Finished
from batchcode.runner.pool.monitor import Monitor
from batchcode.runner.rows.answer_lines import encoded, reply_turns
from batchcode.runner.rows.feed import RowFeed
from batchcode.runner.rows.index import WAITING
from batchcode.runner.rows.jobs import RowRuns, Written
from batchcode.runner.rows.piece_jobs import MergeJob, PieceJob
from batchcode.runner.rows.pieces import Pieces
from batchcode.tasks.result import Result


class PieceFeed(RowFeed):
    """Takes the rows in order and puts merges first, so that a batch which is stopped has whole answers to show."""

    def __init__(self, runs: RowRuns, monitor: Monitor, pieces: Pieces) -> None:
        super().__init__(runs, monitor, None)
        self._pieces, self._rows = pieces, pieces.waiting_rows()
        self._ready = deque[PieceJob | MergeJob]()
        self._open: dict[int, bytes] = {}  # the lines of the rows that have begun, by key
        self._lacking: dict[int, int] = {}  # how many pieces each of them waits for
        self._awaited: dict[int, list[int]] = {}  # the rows that wait for each piece
        self._lock, self._spent = threading.Lock(), dict[int, Usage]()

    @property
    def is_done(self) -> bool:
        return super().is_done and (not self._ready or self._runs.has_stopped)

    def due(self, width: int) -> Iterator[PieceJob | MergeJob]:
        while len(self._jobs) < 2 * width and not self._runs.has_stopped:
            if self._ready:
                job = self._ready.popleft()
                self._jobs[job.position] = job
                yield job
            elif not (found := next(self._rows, None)):
                self._is_exhausted = True
                return
            elif found[0] not in self._open:
                self._open[found[0]] = found[1]
                self._advance(found[0])

    def _advance(self, key: int) -> None:
        row = self._index.rows.row(self._open[key])
        progress = self._pieces.progress(row)
        if not progress.due:
            self._ready.appendleft(MergeJob(self._runs, self._pieces, key, self._open[key]))
        due = {piece.key: piece for piece in progress.due}
        self._lacking[key] = len(due)
        for piece in due.values():
            if piece.key not in self._awaited:  # or another row has the same
                self._ready.append(PieceJob(self._runs, key, row, piece, self._write))
            self._awaited.setdefault(piece.key, []).append(key)

    def _write(self, job: PieceJob, result: Result) -> tuple[Written, Written]:
        """Writes a piece's line, and with it a step of its row, to which its cost is booked."""
        runs, attempt = self._runs, self._index.attempt
        own = encoded(job.position, attempt, result, reply_turns(result))
        with self._lock:
            before = self._spent.get(job.row_key) or self._index.spent.get(job.row_key, Usage())
            self._spent[job.row_key] = usage = before.plus(result.usage)
            step = job.blank._replace(status="running", usage=usage)
            try:
                offset = runs.log.append(own + encoded(job.row_key, attempt, step, {}))
            except OSError as error:
                return runs.unsaved(job.position, result, error), Written(job.row_key, None, step)
        return Written(job.position, offset, result), Written(job.row_key, offset + len(own), step)

    def save(self, waiting: Sequence[Finished]) -> Iterator[Finished]:
        jobs = [job for each in waiting if isinstance(job := self._jobs[each.position], PieceJob)]
        saved = super().save(waiting)
        for job in jobs:
            if not job.own:
                continue
            self._pieces.add(*job.own)
            if self._index.locations[job.row_key] == WAITING:  # its steps may have come out of order
                self._index.spent[job.row_key] = self._spent[job.row_key]
            for key in self._awaited.pop(job.position):
                self._lacking[key] -= 1
                if not self._lacking[key]:
                    self._advance(key)
        return saved

    def end(self) -> None:
        """Fails each row that has a failed piece and got no further, as the batch was stopped, perhaps by that."""
        runs, index = self._runs, self._index
        for key, line in () if runs.runtime.cancellation.reason else self._open.items():
            if index.locations[key] != WAITING:
                continue
            if failure := self._pieces.progress(row := index.rows.row(line)).failure:
                result = runs.spec(key, row).blank.failed(failure)
                try:
                    index.add(key, runs.log.append(encoded(key, index.attempt, result, {})), result)
                    files.sync([runs.log.path])
                except OSError:
                    return  # the rows go on waiting, and the reason to stop speaks for them
