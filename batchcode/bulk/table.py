"""Arranges a batch's results as a table, with a row for each task in input order."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from batchcode.bulk.result_rows import SHARD_KEY, ResultRows
from batchcode.bulk.templates import known_column
from batchcode.failure import Failure
from batchcode.tasks.result import Outcome, Result
from batchcode.tasks.stage import Layout


class ResultTable(NamedTuple):
    """Holds a table of results that is ready to be written."""

    columns: Sequence[str]
    read: Callable[[], Iterable[Mapping[str, Any]]]  # gives the rows, as often as needed
    delimiter: str = ","


def _shard_note(result: Result, layout: Layout) -> dict[str, Any]:
    place = {"index": result.position, "total": layout.total}
    return {SHARD_KEY: dict(place, completed=result.status == "completed", delimiter=layout.delimiter)}


def chosen_columns(fields: Sequence[str], usual: Sequence[str], known: Sequence[str]) -> list[str]:
    """Reads --fields, in which a column's own name may hold a comma. Raises Failure for an unknown one."""
    names = [name for field in fields for name in ([field] if field in known else field.split(","))]
    adds = names[0].startswith("+") and names[0] not in known
    names = [name if name in known else name.strip().removeprefix("+") for name in names]
    if not (chosen := [known_column(name, known, "--fields") for name in names if name]):
        raise Failure(
            "INVALID_ARGUMENT", "--fields names no column.", "Give some, as in --fields=id,label,cost."
        )
    return list(dict.fromkeys((*(usual if adds else ()), *chosen)))


def with_columns(table: ResultTable, fields: Sequence[str], usual: Sequence[str]) -> ResultTable:
    """Keeps the columns that `fields` choose, or else the usual ones."""
    columns = chosen_columns(fields, usual, table.columns) if fields else usual
    kept = [*columns, SHARD_KEY]
    return table._replace(
        columns=columns,
        read=lambda: ({name: row[name] for name in kept if name in row} for row in table.read()),
    )


def table_of(outcome: Outcome, ending: str = "", inputs: Sequence[Mapping[str, Any]] = ()) -> ResultTable:
    """A shard's JSON has what `batch merge` needs. `inputs` are the caller's own rows, in place of the stored."""
    rows, layout, view = ResultRows(outcome), outcome.layout, outcome.view
    for_merge = layout.total is not None and ending.startswith("json")
    has_facts = view.fields or rows.usual_columns != rows.columns.names

    def read() -> Iterator[dict[str, Any]]:
        for entry in rows.entries():
            given, result, is_spread = entry
            yield {
                **(inputs[result.position] if inputs else given),
                **rows.columns.cells(result, is_spread),
                **(rows.facts(entry) if has_facts else {}),
                **(_shard_note(result, layout) if for_merge else {}),
            }

    table = ResultTable(rows.all_columns if has_facts else rows.columns.names, read, layout.delimiter)
    if view.explode:
        from batchcode.bulk.explode import exploded

        table = exploded(table, rows.columns.name_of(view.explode))
    if not has_facts:
        return table
    unusual = set(rows.all_columns) - set(rows.usual_columns)
    return with_columns(table, view.fields, [name for name in table.columns if name not in unusual])
