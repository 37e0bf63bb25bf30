"""Puts the tables of a batch's shards back together."""

import json
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.bulk.reading import InputFile, json_items, opened
from batchcode.bulk.result_rows import SHARD_KEY
from batchcode.bulk.table import ResultTable
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.store.line_file import spooled_lines

_MOST_ROWS = 100_000_000  # at nine bytes of memory each
_MISSING, _UNFINISHED, _COMPLETED = range(3)
_HINT = "Merge the files that `task` or `map` wrote with --shard=K/N --out=PART.jsonl."
_AGAIN = " `batchcode batch show BATCH --out=PART.jsonl` writes one for a shard that has run."


class Merged(NamedTuple):
    """Holds the joined table, and says which of its rows are missing or unfinished."""

    table: ResultTable
    total: int
    missing: int
    unfinished: int  # rows that are there, but whose task did not complete
    gaps: Iterator[range]


class _Place(NamedTuple):
    position: int
    total: int
    completed: bool
    delimiter: str


def _rows(file: InputFile) -> Iterator[tuple[_Place, dict[str, Any]]]:
    start, path = next(blocks := file.blocks(), ""), file.origin
    if start.lstrip()[:1] not in ("", "[", "{"):
        raise Failure("INVALID_TASKS", f"{path} is not JSON.", _HINT + _AGAIN)
    for number, (row, *_) in enumerate(json_items(chain([start], blocks), path, "Row", as_rows=True), 1):
        try:
            note = row.pop(SHARD_KEY)
            place = _Place(note["index"], note["total"], bool(note["completed"]), note["delimiter"])
            if not codec.is_integer(place.position) or place.position not in range(place.total):
                raise TypeError
            ord(place.delimiter)
        except (KeyError, TypeError, AttributeError):
            cause = f"Row {number} of {path} is not from a shard's table."
            raise Failure("INVALID_TASKS", cause, _HINT) from None
        yield place, row


class _Joiner:
    """Notes where each row is, while the rows themselves go to a file."""

    def __init__(self) -> None:
        self.states, self.offsets, self.delimiter = bytearray(), array("q"), ","
        self.columns: dict[str, Any] = {}
        self._size = 0

    def lines(self, file: InputFile) -> Iterator[bytes]:
        for place, row in _rows(file):
            self._check_total(place.total, file.origin)
            if (state := _COMPLETED if place.completed else _UNFINISHED) >= self.states[place.position]:
                self.states[place.position], self.offsets[place.position] = state, self._size
                self.columns |= row
                self.delimiter, line = place.delimiter, codec.encode_line(row)
                self._size += len(line)
                yield line

    def _check_total(self, total: int, path: str) -> None:
        if total > _MOST_ROWS:
            cause = (
                f"{path} is from an input of {total:,} rows, over the limit of {_MOST_ROWS:,} for a merge."
            )
            raise Failure("INPUT_TOO_LARGE", cause, "Keep the parts apart, or join them with cat.")
        if not self.states:
            self.states, self.offsets = bytearray(total), array("q", [0]) * total
        if total != len(self.states):
            cause = f"{path} is from an input of {total} tasks, and an earlier part from one of {len(self.states)}."
            raise Failure("INPUT_CONFLICT", cause, "Run every shard on the same input.")


def merge(home: Home, paths: Sequence[str]) -> Merged:
    """Joins the tables. Of two rows for one task, a completed one wins, and otherwise the later."""
    joiner = _Joiner()

    def lines() -> Iterator[bytes]:
        for path in paths:
            with opened(home, path) as file:
                yield from joiner.lines(file)

    spool, states = spooled_lines(home, lines()), joiner.states
    if not states:
        raise Failure("INVALID_TASKS", "The parts hold no rows.", "Give the tables of all shards.")

    def rows() -> Iterator[dict[str, Any]]:
        return (
            json.loads(spool.line_at(at)) for at, state in zip(joiner.offsets, states, strict=True) if state
        )

    table, gaps = ResultTable(list(joiner.columns), rows, joiner.delimiter), re.finditer(rb"\0+", states)
    counts = len(states), states.count(_MISSING), states.count(_UNFINISHED)
    return Merged(table, *counts, (range(*gap.span()) for gap in gaps))
