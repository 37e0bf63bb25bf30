"""Defines the pool's jobs for a row with pieces: one for each piece, and one that merges their answers."""

import time
from collections.abc import Callable, Sequence

from batchcode import codec
from batchcode.agent.recorder import InMemoryRecorder
from batchcode.agent.spec import RunSpec
from batchcode.context.history import TEXT, Block, History, Numbering
from batchcode.failure import Failure
from batchcode.runner.pool.feed import Finished
from batchcode.runner.rows.jobs import RowJob, RowRuns, Written
from batchcode.runner.rows.pieces import Piece, Pieces, Progress
from batchcode.tasks.result import Result
from batchcode.tasks.rows import MapRow


class PieceJob:
    """Asks for one piece."""

    is_awaited = True
    keys: Sequence[int] = ()

    def __init__(
        self,
        runs: RowRuns,
        row_key: int,
        row: MapRow,
        piece: Piece,
        write: Callable[["PieceJob", Result], tuple[Written, Written]],
    ) -> None:
        self._runs, self._write, self.row_key, self.position = runs, write, row_key, piece.key
        self._spec = runs.spec(piece.key, row)._replace(action=piece.prompt)
        self.blank = self._spec.blank
        self.own: Written | None = None
        self.written: Sequence[Written] | None = None  # the step of its row, once it has finished

    def spec(self) -> RunSpec:
        return self._spec

    def recorder(self, spec: RunSpec) -> InMemoryRecorder:
        return InMemoryRecorder()

    def finish(self, result: Result, note_paths: Sequence[str] = ()) -> Finished:
        self.written = ()
        if result.started or not self._runs.has_stopped:  # or it goes on waiting
            self.own, *self.written = self._write(self, result)
        return Finished(self.position, result)


class MergeJob(RowJob):
    """Asks for the one answer of a row whose pieces have ended."""

    is_awaited = True
    _progress = Progress()

    def __init__(self, runs: RowRuns, pieces: Pieces, key: int, line: bytes) -> None:
        super().__init__(runs, key, line)
        self._pieces = pieces

    def _asked(self, spec: RunSpec, row: MapRow) -> RunSpec | Result:
        assert self._recorder
        self._progress = progress = self._pieces.progress(row)
        if progress.failure or progress.due:
            lost = Failure("RECORD_DAMAGED", "A piece's answer cannot be read.", "Repeat the command.")
            return spec.blank.failed(progress.failure or lost)
        self._recorder.prompt = (
            progress.merge.content if progress.merge else self._runs.call.content(row.fill)
        )
        if progress.merge:
            return spec._replace(action=progress.merge)
        self._has_begun = True  # it costs nothing, so it counts even if the batch has just been stopped
        return spec.blank._replace(submitted=True, answer=progress.answers[0], started=round(time.time(), 3))

    def finish(self, result: Result, note_paths: Sequence[str] = ()) -> Finished:
        progress = self._progress
        if not result.error and progress.answers and self._recorder:
            warnings = tuple(dict.fromkeys((*progress.warnings, *result.warnings)))
            try:
                answer = self._pieces.merger.merged(progress.answers, result.answer)
                result = result._replace(status="completed", answer=answer, warnings=warnings)
            except Failure as failure:
                result = result._replace(answer=None, submitted=False).failed(failure)
            if result.has_answer and not progress.merge:  # so that the row reads and continues like any other
                reply = [Block(TEXT, result.answer_text)]
                self._recorder.append([Numbering(History()).turn(reply, codec.timestamp())])
        return super().finish(result, note_paths)
