"""Arranges a batch's results as a table, with a row for each task in input order."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from batchcode.tasks.result import Outcome, Result
from batchcode.tasks.stage import Layout
from batchcode.tasks.task import Prompt, Task

if TYPE_CHECKING:
    from batchcode.tasks.tally import RowResults

SHARD_KEY = "_shard"  # in a shard's JSON rows: what `batch merge` needs


class ResultTable(NamedTuple):
    """Holds a table of results that is ready to be written."""

    columns: Sequence[str]
    read: Callable[[], Iterable[Mapping[str, Any]]]  # gives the rows, as often as needed
    delimiter: str = ","


def _input_of(task: Task, result: Result) -> Mapping[str, Any]:
    if task.origin and task.origin.row is not None:
        return task.origin.row
    return {"name": result.name, "content": task.action.content if isinstance(task.action, Prompt) else None}


def _properties(schema: str | None) -> list[str]:
    if schema is None:
        return []
    from batchcode.schema.schema import schema_of

    return schema_of(schema).properties()


def free_names(wanted: Iterable[str], prefix: str, taken: set[str]) -> dict[str, str]:
    """Names our columns so that they give way to the input's."""
    names = {}
    for name in wanted:
        free = name
        while free.strip().casefold() in taken:
            free = prefix + free
        names[name] = free
        taken.add(free.strip().casefold())
    return names


class Columns:
    """Names a table's columns: the input's, then status and error, then the answer or its properties."""

    def __init__(self, inputs: Sequence[str], has_whole: bool, properties: Iterable[str]) -> None:
        taken = {SHARD_KEY, *(column.strip().casefold() for column in inputs)}
        self._own = free_names(("status", "error", *["answer"][:has_whole]), "task_", taken)
        self._properties = free_names(dict.fromkeys(properties), "answer_", taken)
        self.names = [*inputs, *self._own.values(), *self._properties.values()]

    def name_of(self, field: str) -> str:
        """Returns the column that has a property of the answer, or the whole `answer`."""
        return self._properties.get(field) or self._own.get(field, field)

    def cells(self, result: Result, is_spread: bool) -> dict[str, Any]:
        """Returns the new cells of a row. If `is_spread`, an object's properties each have their column."""
        parts = result.answer if is_spread and isinstance(result.answer, dict) else None
        error = result.error and f"{result.error.code}: {result.error.text}"
        cells: dict[str, Any] = {self._own["status"]: result.status, self._own["error"]: error}
        if "answer" in self._own:
            cells[self._own["answer"]] = result.answer if parts is None else None
        for key, name in self._properties.items():
            cells[name] = parts.get(key) if parts else None
        return cells


def _shard_note(result: Result, layout: Layout) -> dict[str, Any]:
    place = {"index": result.position, "total": layout.total}
    return {SHARD_KEY: dict(place, completed=result.status == "completed", delimiter=layout.delimiter)}


_Entries = Callable[[], Iterable[tuple[Mapping[str, Any], Result, bool]]]  # input, result and `is_spread`


def _of_tasks(outcome: Outcome) -> tuple[Columns, _Entries]:
    asked = [pair for pair in zip(outcome.tasks, outcome.results, strict=True) if not pair[0].role]
    declared = {
        schema: _properties(schema) for schema in dict.fromkeys(task.answer_schema for task, _ in asked)
    }
    entries = [
        (_input_of(task, result), result, bool(declared[task.answer_schema])) for task, result in asked
    ]
    typed = [result.answer for _, result, is_spread in entries if is_spread and result.answer is not None]
    objects = [answer for answer in typed if isinstance(answer, dict)]
    has_whole = not all(declared.values()) or len(objects) < len(typed)
    inputs = dict.fromkeys(chain(outcome.layout.columns, *(given for given, *_ in entries)))
    return Columns(list(inputs), has_whole, chain(*declared.values(), *objects)), lambda: entries


def _of_rows(rows: "RowResults", layout: Layout) -> tuple[Columns, _Entries]:
    declared, tally = _properties(rows.call.schema), rows.tally
    properties = (*declared, *tally.answer_keys) if declared else ()
    columns = Columns(layout.columns, not declared or tally.has_other_answers, properties)
    return columns, lambda: ((row.values, result, bool(declared)) for row, result in rows.read())


def table_of(outcome: Outcome, ending: str = "", inputs: Sequence[Mapping[str, Any]] = ()) -> ResultTable:
    """A shard's JSON has what `batch merge` needs. `inputs` are the caller's own rows, in place of the stored."""
    layout = outcome.layout
    columns, entries = _of_rows(outcome.rows, layout) if outcome.rows else _of_tasks(outcome)
    for_merge = layout.total is not None and ending.startswith("json")

    def read() -> Iterator[dict[str, Any]]:
        for given, result, is_spread in entries():
            note = _shard_note(result, layout) if for_merge else {}
            yield {
                **(inputs[result.position] if inputs else given),
                **columns.cells(result, is_spread),
                **note,
            }

    table = ResultTable(columns.names, read, layout.delimiter)
    if not outcome.explode:
        return table
    from batchcode.bulk.explode import exploded

    return exploded(table, columns.name_of(outcome.explode))
