"""Defines the rows of a call's input, whichever source they came from."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from batchcode.failure import Diagnostic


class Row(NamedTuple):
    """Holds one row's values, and where it came from."""

    values: Mapping[str, Any]  # by column
    place: str  # for messages
    spelled: Mapping[str, Any] | None = None  # the same with JSON's numbers as text, so that 1.50 stays 1.50
    readable: str | None = None
    match: str | None = None  # as the glob spelled it


class InputTable(NamedTuple):
    """Gives the rows of a file, once, or the matches of some globs. Columns and warnings grow as rows are read."""

    origin: str
    columns: list[str]
    rows: Iterable[Row]
    warnings: list[Diagnostic]
    delimiter: str = ","
    ending: str = "csv"  # of a table in the same format
