"""Gives a table a row for each item of one column's lists."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from batchcode import codec
from batchcode.bulk.result_rows import free_names
from batchcode.bulk.table import ResultTable
from batchcode.failure import Failure, did_you_mean
from batchcode.schema.schema import schema_of

_NOT_LISTS = frozenset(("string", "number", "integer", "boolean", "object", "null"))


def _may_be_list(node: object) -> bool:
    kinds = node.get("type", "array") if isinstance(node, dict) else "array"
    return not _NOT_LISTS.issuperset([kinds] if isinstance(kinds, str) else kinds)


def _lists_in(schema_text: str) -> Iterator[str]:
    root = (schema := schema_of(schema_text)).parsed.root
    nodes = root.get("properties", {}) if isinstance(root, dict) else {}
    yield from (name for name in schema.properties() if _may_be_list(nodes.get(name)))
    yield from ["answer"] * (not schema.properties() and _may_be_list(root))


def check_field(field: str, schemas: Iterable[str | None]) -> None:
    """Raises Failure unless an answer in one of these schemas can have a list under that name."""
    lists = dict.fromkeys(name for schema in set(schemas) if schema for name in _lists_in(schema))
    if field not in lists:
        cause = f"--explode={codec.shorten(field, 60)} names no list in the answer."
        known = f"{did_you_mean(field, lists)}Its lists are: {', '.join(lists)}."
        raise Failure(
            "INVALID_ARGUMENT", cause, known if lists else "Ask for one, as in --extract=items:list."
        )


def _items(row: Mapping[str, Any], column: str) -> list[Any]:
    """An empty list, or a row that has failed, still gets a row, so that no input goes missing."""
    return value or [None] if isinstance(value := row.get(column), list) else [value]


def exploded_by_name(table: ResultTable, field: str) -> ResultTable:
    """Explodes a table whose schema is not known. The answer's column may have given way to the input's."""
    names = [name for name in (f"answer_{field}", f"task_{field}") if name in table.columns]
    return exploded(table, next(iter(names), field), must_have_lists=True)


def exploded(table: ResultTable, column: str, must_have_lists: bool = False) -> ResultTable:
    """An item that is an object gets a column for each of its keys, in the place of the list's."""
    if column not in table.columns:
        cause = f"--explode={codec.shorten(column, 60)} names no column."
        raise Failure("INVALID_ARGUMENT", cause, f"{did_you_mean(column, table.columns)}Correct it.")
    keys, has_others, kinds = dict[str, object](), False, set[type]()
    for row in table.read():
        kinds.add(type(row.get(column)))
        for item in _items(row, column):
            keys |= item if isinstance(item, dict) else {}
            has_others |= not isinstance(item, dict | None)
    if must_have_lists and list not in kinds and kinds - {type(None)}:
        raise Failure(
            "INVALID_ARGUMENT", f"The column {codec.shorten(column, 60)} has no list.", "Correct --explode."
        )
    others = [name for name in table.columns if name != column or has_others or not keys]
    names = free_names(keys, f"{column}_", {name.strip().casefold() for name in others})
    at = table.columns.index(column) + (column in others)
    columns = [*others[:at], *names.values(), *others[at:]]

    def read() -> Iterator[dict[str, Any]]:
        for row in table.read():
            for item in _items(row, column):
                parts, whole = (item, None) if isinstance(item, dict) else ({}, item)
                cells = {**row, column: whole, **{name: parts.get(key) for key, name in names.items()}}
                yield {name: cells[name] for name in columns if name in cells}

    return table._replace(columns=columns, read=read)
