"""Knows which pieces of a map's long documents have an answer, and what each such row needs next.

A piece has lines in the file of answers like a row, under a key of its own. If the answers of a row's pieces do
not fit one request, they are first merged in groups, and each of those merges counts as a piece too.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.failure import Diagnostic, Failure
from batchcode.runner.rows.index import WAITING, RowIndex
from batchcode.runner.rows.row_file import has_pieces
from batchcode.tasks.result import Result
from batchcode.tasks.rows import MapRow, Merger
from batchcode.tasks.task import Prompt


class Piece(NamedTuple):
    """Holds one request on the way to a row's answer."""

    key: int
    prompt: Prompt
    label: str  # for messages


class Progress(NamedTuple):
    """Says where a row stands: which pieces are due and if one has failed, or else all that its merge needs."""

    due: Sequence[Piece] = ()
    failure: Failure | None = None
    answers: Sequence[Any] = ()  # of the document's own pieces
    warnings: Sequence[Diagnostic] = ()
    merge: Prompt | None = None  # unless no model is needed for it


class Pieces:
    """Reads the pieces' answers once, and is then told of each new result."""

    def __init__(self, index: RowIndex, merger: Merger) -> None:
        self._index, self.merger = index, merger
        self._answered = index.other_answers()
        self._results: dict[int, Result] = {}  # those that have failed in this call, or have no line of ours

    def add(self, key: int, offset: int | None, result: Result) -> None:
        if offset is None or result.error:
            self._results[key] = result
        else:
            self._answered[key] = self._index.location_of(offset)

    def _result(self, key: int) -> Result | None:
        location = self._answered.get(key)
        return self._results.get(key) or (None if location is None else self._index.result_at(location))

    def progress(self, row: MapRow) -> Progress:
        prompts, noun = [self.merger.piece(row, each) for each in row.pieces], "Piece"
        first: list[Result] = []
        while not first or len(prompts) > 1:
            pieces = [
                Piece(_key(prompt, row), prompt, f"{noun} {at} of {len(prompts)}")
                for at, prompt in enumerate(prompts, 1)
            ]
            found = [(piece, self._result(piece.key)) for piece in pieces]
            due = [piece for piece, result in found if not result]
            for piece, result in found:
                if result and (error := result.error):
                    return Progress(due, Failure(error.code, error.text).within(piece.label))
            if due:
                return Progress(due)
            results = [result for _, result in found if result]
            first, noun = first or results, "Partial merge"
            prompts = self.merger.prompts(row, [result.answer for result in results])
        warnings = [*(note for each in row.attachments for note in each.warnings())]
        warnings += (note for result in first for note in result.warnings)
        answers = [result.answer for result in first]
        return Progress((), None, answers, list(dict.fromkeys(warnings)), prompts[0] if prompts else None)

    def waiting_rows(self) -> Iterator[tuple[int, bytes]]:
        index = self._index
        return (
            (key, line)
            for key, line in index.due_lines()
            if has_pieces(line) and index.locations[key] == WAITING
        )

    def due_keys(self) -> Iterator[int]:
        return (
            piece.key
            for _, line in self.waiting_rows()
            for piece in self.progress(self._index.rows.row(line)).due
        )


def _key(prompt: Prompt, row: MapRow) -> int:
    asked = [prompt.content, [each.key for each in prompt.attachments], row.readable, "piece"]
    return int(codec.digest(codec.encode(asked))[:24], 16)
