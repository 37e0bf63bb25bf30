"""Defines the pool's jobs for a row with pieces, one for each piece and one to merge, and the pieces' feed."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from batchcode import files
from batchcode.agent.recorder import InMemoryRecorder
from batchcode.agent.run import Agent
from batchcode.agent.spec import RunSpec
from batchcode.context.exchange import Usage
from batchcode.failure import Failure
from batchcode.runner.pool.feed import Finished
from batchcode.runner.pool.workers import BACKLOG
from batchcode.runner.rows.answer_lines import encoded, reply_turns
from batchcode.runner.rows.jobs import RowJob, RowRuns, Written
from batchcode.runner.rows.pieces import Piece, Pieces, Progress
from batchcode.tasks.result import Result
from batchcode.tasks.rows import MapRow


class PieceJob:
    """Asks for one piece."""

    is_awaited = False

    def __init__(self, feed: "PieceFeed", row_key: int, row: MapRow, piece: Piece) -> None:
        self._feed, self.row_key, self.position = feed, row_key, piece.key
        spec = feed.runs.spec(piece.key, row)
        self._spec, self.blank = spec._replace(action=piece.prompt), spec.blank
        self.written: tuple[Written, Written] | None = None  # its own line, and its row's

    def spec(self) -> RunSpec:
        return self._spec

    def recorder(self, spec: RunSpec) -> InMemoryRecorder:
        return InMemoryRecorder()

    def finish(self, result: Result, note_paths: Sequence[str] = ()) -> Finished:
        if result.started or not self._feed.runs.has_stopped:  # or it goes on waiting
            self.written = self._feed.write(self, result)
        return Finished(self.position, result)


class PieceFeed:
    """Gives out the pieces that are due. What one costs is booked to its row at once, as a step of that row."""

    def __init__(self, runs: RowRuns, pieces: Pieces) -> None:
        self.runs, self._pieces, self._due, self._is_exhausted = runs, pieces, pieces.due(), False
        self._jobs: dict[int, PieceJob] = {}
        self._lock, self._spent = threading.Lock(), dict[int, Usage]()

    def write(self, job: PieceJob, result: Result) -> tuple[Written, Written]:
        runs, attempt = self.runs, self.runs.index.attempt
        own = encoded(job.position, attempt, result, reply_turns(result))
        with self._lock:
            before = self._spent.get(job.row_key) or runs.index.spent.get(job.row_key, Usage())
            self._spent[job.row_key] = usage = before.plus(result.usage)
            step = job.blank._replace(status="running", usage=usage)
            try:
                offset = runs.log.append(own + encoded(job.row_key, attempt, step, {}))
            except OSError as error:
                return runs.unsaved(job.position, result, error), Written(job.row_key, None, step)
        return Written(job.position, offset, result), Written(job.row_key, offset + len(own), step)

    @property
    def is_done(self) -> bool:
        return not self._jobs and (self._is_exhausted or self.runs.has_stopped)

    def due(self, width: int) -> list[PieceJob]:
        room = 0 if self.runs.has_stopped else max(0, 2 * width + BACKLOG - len(self._jobs))
        jobs = [PieceJob(self, *each) for each in islice(self._due, room)]
        self._jobs.update((job.position, job) for job in jobs)
        self._is_exhausted |= len(jobs) < room
        return jobs

    def save(self, waiting: Sequence[Finished]) -> Iterator[Finished]:
        try:
            files.sync([self.runs.log.path] if waiting else ())
        except OSError as error:
            self.runs.unsaved(0, self.runs.nameless, error)
        for finished in waiting:
            if (
                job := self._jobs.pop(finished.position)
            ).written is None:  # perhaps its worker met an error of ours
                job.finish(finished.result)
            if job.written:
                own, step = job.written
                self._pieces.add(*own)
                self.runs.index.add(step.key, step.offset, step.result._replace(usage=self._spent[step.key]))
        return iter(waiting)

    def unstarted(self, reason: Failure, running: Mapping[int, Agent]) -> Sequence[Finished]:
        return ()

    def abandon(self, reason: Failure, running: Mapping[int, Agent]) -> None:
        """Leaves the pieces waiting. A run that ends later has its line, which a resume finds."""


class MergeJob(RowJob):
    """Asks for the one answer of a row whose pieces have ended."""

    _progress = Progress()

    def __init__(self, pieces: Pieces, runs: RowRuns, key: int, line: bytes) -> None:
        super().__init__(runs, key, line)
        self._pieces = pieces

    def _asked(self, spec: RunSpec, row: MapRow) -> RunSpec | Result:
        assert self._recorder
        self._progress = progress = self._pieces.progress(row)
        if progress.failure or progress.due:
            lost = Failure("RECORD_DAMAGED", "A piece's answer cannot be read.", "Repeat the command.")
            return spec.blank.failed(progress.failure or lost)
        if progress.merge:
            self._recorder.prompt = progress.merge.content
            return spec._replace(action=progress.merge)
        answer = progress.answers[0]
        return spec.blank._replace(
            status="completed", submitted=True, answer=answer, started=round(time.time(), 3)
        )

    def finish(self, result: Result, note_paths: Sequence[str] = ()) -> Finished:
        if result.status == "completed" and (answers := self._progress.answers):
            result = result._replace(
                warnings=tuple(dict.fromkeys((*self._progress.warnings, *result.warnings)))
            )
            try:
                result = result._replace(answer=self._pieces.merger.merged(answers, result.answer))
            except Failure as failure:
                result = result._replace(answer=None, submitted=False).failed(failure)
        return super().finish(result, note_paths)
