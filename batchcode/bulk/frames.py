"""Takes rows from Python: a list of dicts, or a data frame, which is known by its methods alone."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from batchcode import codec
from batchcode.bulk.rows import InputTable, Row
from batchcode.failure import Failure

_WANTED = 'Pass a path, a data frame, or a list of dicts such as [{"text": "…"}].'


def records_of(rows: Any) -> list[Any]:
    """Returns the rows with their values as they are."""
    if hasattr(rows, "collect_schema") and hasattr(rows, "collect"):  # a lazy frame of polars
        rows = rows.collect()
    if hasattr(rows, "to_dicts"):  # polars
        return list(rows.to_dicts())
    if hasattr(rows, "to_pylist"):  # pyarrow
        return list(rows.to_pylist())
    if hasattr(rows, "to_dict") and hasattr(rows, "columns"):  # pandas
        if len(set(rows.columns)) < len(rows.columns):
            raise Failure("INVALID_ROWS", "Two columns of the frame have one name.", "Rename one of them.")
        return list(rows.to_dict(orient="records"))
    if isinstance(rows, (Mapping, bytes)) or not isinstance(rows, Iterable):
        raise Failure("INVALID_ROWS", f"map() cannot take a {type(rows).__name__} as its rows.", _WANTED)
    return list(rows)


def _plain(value: Any, depth: int) -> Any:
    """Returns a value as JSON holds it. Whatever stands for a missing one becomes None."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if depth >= codec.MAX_DEPTH or isinstance(value, (bytes, bytearray)):
        cause = "is nested too deep" if depth >= codec.MAX_DEPTH else "is bytes"
        raise Failure("INVALID_ROWS", f"A value {cause}.", "Convert it to text, or drop its column.")
    if isinstance(value, Mapping):
        return {str(key): _plain(part, depth + 1) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(part, depth + 1) for part in value]
    if str(value) in ("<NA>", "NaT"):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return _plain(value.tolist(), depth + 1) if hasattr(value, "tolist") else str(value)


def _cell(column: object, value: Any) -> Any:
    try:
        return _plain(value, 1)
    except Failure as failure:
        raise failure.within(f"column {column}") from None


def table_of_records(records: Iterable[Any]) -> InputTable:
    columns, known = list[str](), set[str]()

    def rows() -> Iterator[Row]:
        for number, record in enumerate(records):
            try:
                if not isinstance(record, Mapping):
                    raise Failure("INVALID_ROWS", f"It is a {type(record).__name__}, not a dict.", _WANTED)
                values = {str(column): _cell(column, value) for column, value in record.items()}
            except Failure as failure:
                raise failure.within(f"Row {number}") from None
            columns.extend(key for key in values if key not in known)
            known.update(values)
            yield Row(values, f"Row {number}")

    return InputTable("the rows", columns, rows(), [], ending="jsonl")
