"""Turns the records under a header into rows, alike for delimited text and a workbook's sheet."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from batchcode import codec
from batchcode.bulk.header import Record
from batchcode.bulk.rows import InputTable, Row
from batchcode.bulk.templates import folded
from batchcode.failure import Diagnostic, Failure, warning

_UNIT = r"\W*|\(.{1,12}\)|\[.{1,12}\]"
_TOTAL = r"(?i)((grand |sub)?totals?|sum|summe|gesamt|```):?(\n|$)"
_LINES_SHOWN = 5


class Grid(NamedTuple):
    """Holds a table's header, and reads the records under it as often as needed."""

    origin: str
    head: Record
    titles: Sequence[int]  # the lines above it that are not blank
    body: Callable[[], Iterator[Record]]
    unit: str = "line"  # what messages call one
    numbers: Sequence[int] = range(1, 2**31)  # of the columns, for messages and for those with no name

    def place(self, line: int) -> str:
        return f"{self.origin}, {self.unit} {line}"

    def invalid(self, line: int, cause: str, next_step: str) -> Failure:
        return Failure("INVALID_ROWS", f"{self.place(line)}: {cause}", next_step)


class _Notice:
    """Collects the lines that one warning is about."""

    def __init__(self, code: str, text: str, lines: Iterable[int] = ()) -> None:
        self._code, self._text, self._count, self._first = code, text, 0, list[int]()
        for line in lines:
            self.add(line)

    def add(self, line: int) -> None:
        self._count += 1
        self._first += [line] * (self._count <= _LINES_SHOWN)

    def warnings(self, grid: Grid) -> list[Diagnostic]:
        more = self._count - len(self._first)
        shown = ", ".join(map(str, self._first)) + (f" and {more} more" if more else "")
        place = f"{grid.origin}, {grid.unit}{'s' * (self._count > 1)} {shown}"
        return [warning(self._code, f"{place}: {self._text}")] if self._count else []


def _columns(grid: Grid, wanted: Set[str]) -> dict[str, int]:
    """Returns each column's name and place. One with no name or a repeated name gets its number."""
    head, numbers = grid.head, grid.numbers
    empty = {at for at, name in enumerate(head.cells) if not name.strip()}
    for record in grid.body() if empty else ():
        if not (empty := {at for at in empty if not "".join(record.cells[at : at + 1]).strip()}):
            break
    columns: dict[str, int] = {}
    for at, name in enumerate(head.cells):
        if at in empty:
            continue
        if not name.strip():
            name = f"column {numbers[at]}"
        elif name in columns and folded(name) in wanted:
            cause = (
                f"columns {numbers[columns[name]]} and {numbers[at]} are both named {codec.compact(name)}."
            )
            raise grid.invalid(head.line, cause, "Rename one of them.")
        while name in columns or (name != head.cells[at] and name in head.cells):
            name = f"{name} ({numbers[at]})"
        columns[name] = at
    return columns


def _check_width(grid: Grid, record: Record, needed: int) -> None:
    count, width = len(record.cells), len(grid.head.cells)
    if count < needed or any(map(str.strip, record.cells[width:])):
        has = f"{count} value{'s' * (count > 1)}"
        cause = f"the row has {has}, but the header on line {grid.head.line} has {width}."
        hint = (
            "Put quotes around a value that holds the delimiter or a line break, and remove what is no row."
        )
        raise grid.invalid(record.line, cause, hint)


def table_in(grid: Grid, wanted: Set[str]) -> InputTable:
    """`wanted` has the folded names of the columns that the templates use."""
    head, columns, warnings = grid.head, _columns(grid, wanted), list[Diagnostic]()
    needed = max((at + 1 for name, at in columns.items() if folded(name) in wanted), default=0)
    width = max(columns.values()) + 1
    titles = _Notice("LINES_SKIPPED", f"skipped, as the header is on {grid.unit} {head.line}.", grid.titles)
    repeats = _Notice("LINES_SKIPPED", "skipped as a repeat of the header.")
    short = _Notice("SHORT_ROWS", "fewer values than columns; the last are taken as empty.")
    odd = _Notice("ODD_ROWS", "taken as a row, though it may be units or a total.")  # so told, not dropped

    def rows() -> Iterator[Row]:
        number = 0
        for number, record in enumerate(grid.body()):
            cells = record.cells
            if not number and all(re.fullmatch(_UNIT, cell.strip()) for cell in cells):
                odd.add(record.line)
            if len(columns) > 1 and [cells[0].lstrip("\ufeff"), *cells[1:]] == head.cells:
                repeats.add(record.line)
                continue
            _check_width(grid, record, needed)
            if len(cells) < width:
                short.add(record.line)
                cells = cells + [""] * (width - len(cells))
            values = record.values or cells
            yield Row({name: values[at] for name, at in columns.items()}, grid.place(record.line))
        if number and re.match(_TOTAL, "\n".join(record.cells).strip()):
            odd.add(record.line)
        warnings.extend(each for notice in (titles, repeats, short, odd) for each in notice.warnings(grid))

    return InputTable(grid.origin, list(columns), rows(), warnings)
