"""Writes a table of results as CSV, TSV, JSON, JSON Lines or a workbook."""

import csv
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from types import SimpleNamespace
from typing import Any

from batchcode import codec, files
from batchcode.bulk.table import ResultTable, table_of
from batchcode.failure import Diagnostic
from batchcode.tasks.result import Outcome

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]?([0-9][0-9.,]*|[.,][0-9]+)([eE][+-]?[0-9]+)?%?\s*")


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return codec.cell_text(value)
    text = value.replace("\0", "\ufffd")
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _delimited(table: ResultTable, delimiter: str, line_end: str) -> Iterator[str]:
    line_of = csv.writer(SimpleNamespace(write=str), delimiter=delimiter).writerow  # returns what it writes
    for cells in chain([table.columns], (map(row.get, table.columns) for row in table.read())):
        yield line_of(map(_cell, cells))[:-2] + line_end


def lines_of(table: ResultTable, ending: str, line_end: str = "\n") -> Iterator[str]:
    """Yields the table's text, a row at a time. `line_end` is for delimited text."""
    if ending in ("csv", "tsv"):  # Excel splits no .csv at tabs
        yield from _delimited(
            table, "\t" if ending == "tsv" else table.delimiter.replace("\t", ","), line_end
        )
    elif ending == "jsonl":
        yield from (codec.compact(row) + "\n" for row in table.read())
    else:
        yield "[\n"
        yield from (",\n" * bool(number) + codec.compact(row) for number, row in enumerate(table.read()))
        yield "\n]\n"


def _ending_of(path: str) -> str:
    return path.lower().rpartition(".")[2]


def write(table: ResultTable, path: str) -> tuple[int, list[Diagnostic]]:
    """Returns the number of rows, and warnings about what the format could not hold."""
    count, warnings = 0, []

    def counted() -> Iterator[Mapping[str, Any]]:
        nonlocal count
        for row in table.read():
            count += 1
            yield row

    if (ending := _ending_of(path)) == "xlsx":
        from batchcode.bulk.xlsx import write_workbook

        warnings = write_workbook(
            path, table.columns, (list(map(row.get, table.columns)) for row in counted())
        )
    else:
        mark = "\ufeff" * (ending == "csv")  # Excel needs it to take the file for UTF-8
        files.publish(
            path, map(codec.utf8, chain([mark], lines_of(table._replace(read=counted), ending, "\r\n")))
        )
    return count, warnings


def write_outcome(outcome: Outcome, path: str) -> tuple[int, list[Diagnostic]]:
    return write(table_of(outcome, _ending_of(path)), path)
