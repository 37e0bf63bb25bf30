"""Writes a batch's results as a table, with a row for each task in input order."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from batchcode import codec, files
from batchcode.tasks.result import Outcome, Result
from batchcode.tasks.task import Prompt, Task

SHARD_KEY = "_shard"  # in a shard's JSON rows: what `batch merge` needs
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]?([0-9][0-9.,]*|[.,][0-9]+)([eE][+-]?[0-9]+)?%?\s*")


class ResultTable(NamedTuple):
    """Holds a table of results that is ready to be written."""

    columns: Sequence[str]
    rows: Sequence[Mapping[str, Any]]
    delimiter: str = ","


def _input_of(task: Task, result: Result) -> Mapping[str, Any]:
    if task.origin and task.origin.row is not None:
        return task.origin.row
    return {"name": result.name, "content": task.action.content if isinstance(task.action, Prompt) else None}


def _properties(task: Task) -> list[str]:
    if task.answer_schema is None:
        return []
    from batchcode.schema.schema import schema_of

    return schema_of(task.answer_schema).properties()


def _free_names(wanted: Iterable[str], prefix: str, taken: set[str]) -> dict[str, str]:
    """Names our columns so that they give way to the input's."""
    names = {}
    for name in wanted:
        free = name
        while free.strip().casefold() in taken:
            free = prefix + free
        names[name] = free
        taken.add(free.strip().casefold())
    return names


def table_of(outcome: Outcome, for_merge: bool = False) -> ResultTable:
    layout = outcome.layout
    asked = [pair for pair in zip(outcome.tasks, outcome.results, strict=True) if not pair[0].role]
    inputs = [_input_of(task, result) for task, result in asked]
    by_schema = {task.answer_schema: task for task, _ in asked}
    declared = {schema: _properties(task) for schema, task in by_schema.items()}
    typed = (result.answer if declared[task.answer_schema] else None for task, result in asked)
    spread = [answer if isinstance(answer, dict) else None for answer in typed]
    whole = [each.answer if parts is None else None for (_, each), parts in zip(asked, spread, strict=True)]
    has_whole = not all(declared.values()) or any(answer is not None for answer in whole)

    columns = list(dict.fromkeys((*layout.columns, *(key for row in inputs for key in row))))
    taken = {SHARD_KEY, *(column.strip().casefold() for column in columns)}
    own = _free_names(("status", "error", *["answer"][:has_whole]), "task_", taken)
    keys = (key for group in (*declared.values(), *filter(None, spread)) for key in group)
    properties = _free_names(dict.fromkeys(keys), "answer_", taken)
    rows = []
    for (_, result), given, parts, answer in zip(asked, inputs, spread, whole, strict=True):
        error = result.error and f"{result.error.code}: {result.error.text}"
        values = {"status": result.status, "error": error, "answer": answer}
        row = {**given, **{name: values[key] for key, name in own.items()}}
        row.update({name: (parts or {}).get(key) for key, name in properties.items()})
        if for_merge and layout.total is not None:
            place = {"index": result.position, "total": layout.total}
            row[SHARD_KEY] = dict(place, completed=result.status == "completed", delimiter=layout.delimiter)
        rows.append(row)
    return ResultTable([*columns, *own.values(), *properties.values()], rows, layout.delimiter)


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else codec.compact(value)
    text = value.replace("\0", "\ufffd")
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _delimited(table: ResultTable, delimiter: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(map(_cell, table.columns))
    writer.writerows([_cell(row.get(column)) for column in table.columns] for row in table.rows)
    return text.getvalue()


def write(table: ResultTable, path: str) -> None:
    ending = path.lower().rpartition(".")[2]
    if ending == "csv":  # Excel needs the BOM to take it for UTF-8, and splits no .csv at tabs
        text = "\ufeff" + _delimited(table, "," if table.delimiter == "\t" else table.delimiter)
    elif ending == "tsv":
        text = _delimited(table, "\t")
    elif ending == "jsonl":
        text = "".join(codec.compact(row) + "\n" for row in table.rows)
    else:
        text = "[\n" + ",\n".join(map(codec.compact, table.rows)) + "\n]\n"
    files.publish(path, codec.utf8(text))


def write_outcome(outcome: Outcome, path: str) -> None:
    write(table_of(outcome, for_merge=path.lower().endswith((".jsonl", ".json"))), path)
