"""Defines the rows of a call's input, whichever source they came from."""

from collections.abc import Mapping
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
    """Holds the rows of one file, or the matches of some globs."""

    origin: str
    columns: tuple[str, ...]
    rows: list[Row]
    delimiter: str = ","
    warnings: tuple[Diagnostic, ...] = ()
