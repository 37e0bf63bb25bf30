"""Puts the tables of a batch's shards back together."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.bulk.table import SHARD_KEY, ResultTable
from batchcode.documents.text import decode
from batchcode.failure import Failure

_HINT = "Merge the files that `batchcode task --shard=K/N --out=PART.jsonl` wrote."
_AGAIN = " `batchcode batch show BATCH --out=PART.jsonl` writes one for a shard that has run."


class Merged(NamedTuple):
    """Holds the joined table, and says which of its rows are missing or unfinished."""

    table: ResultTable
    total: int
    unfinished: int  # rows that are there, but whose task did not complete
    gaps: list[range]


class _Place(NamedTuple):
    position: int
    total: int
    completed: bool
    delimiter: str


def _rows(path: str) -> Iterator[tuple[_Place, dict[str, Any]]]:
    with open(path, "rb") as file:
        text = decode(file.read(), path)
    if text.lstrip()[:1] not in ("", "[", "{"):
        raise Failure("INVALID_TASKS", f"{path} is not JSON.", _HINT + _AGAIN)
    if text.lstrip().startswith("["):
        rows = codec.parse_input(text, path, as_rows=True)
    else:
        lines = enumerate(text.split("\n"), 1)
        rows = [codec.parse_input(line, path, number, as_rows=True) for number, line in lines if line.strip()]
    for number, row in enumerate(rows, 1):
        try:
            note = row.pop(SHARD_KEY)
            place = _Place(note["index"], note["total"], bool(note["completed"]), note["delimiter"])
            if place.position not in range(place.total) or len(place.delimiter) != 1:
                raise TypeError
        except (KeyError, TypeError, AttributeError):
            cause = f"Row {number} of {path} is not from a shard's table."
            raise Failure("INVALID_TASKS", cause, _HINT) from None
        yield place, row


def merge(paths: Sequence[str]) -> Merged:
    """Joins the tables. Of two rows for one task, a completed one wins, and otherwise the later."""
    found: dict[int, tuple[_Place, dict[str, Any]]] = {}
    total, delimiter = None, ","
    for path in paths:
        for place, row in _rows(path):
            if total not in (None, place.total):
                cause = f"{path} is from an input of {place.total} tasks, and an earlier part from one of {total}."
                raise Failure("INPUT_CONFLICT", cause, "Run every shard on the same input.")
            total, delimiter = place.total, place.delimiter
            if place.completed or place.position not in found or not found[place.position][0].completed:
                found[place.position] = place, row
    if total is None:
        raise Failure("INVALID_TASKS", "The parts hold no rows.", "Give the tables of all shards.")
    rows = [found[position][1] for position in sorted(found)]
    table = ResultTable(list(dict.fromkeys(key for row in rows for key in row)), rows, delimiter)
    neighbours = pairwise((-1, *sorted(found), total))
    gaps = [range(after + 1, before) for after, before in neighbours if before > after + 1]
    return Merged(table, total, sum(not place.completed for place, _ in found.values()), gaps)
