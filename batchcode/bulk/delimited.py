"""Reads CSV and TSV into rows, with every value as it was typed."""

import csv
import re
from collections.abc import Iterable, Iterator, Set

from batchcode import codec
from batchcode.bulk.header import UNDIVIDED, CsvRecord, Dialect, HeaderRow, find_header, records
from batchcode.bulk.reading import InputFile
from batchcode.bulk.rows import InputTable, Row
from batchcode.bulk.templates import folded
from batchcode.failure import Diagnostic, Failure, warning

_UNIT = r"\W*|\(.{1,12}\)|\[.{1,12}\]"
_TOTAL = r"(?i)((grand |sub)?totals?|sum|summe|gesamt|```):?(\n|$)"
_LINES_SHOWN = 5


def _invalid(file: InputFile, line: int, cause: str, next_step: str) -> Failure:
    return Failure("INVALID_ROWS", f"{file.origin}, line {line}: {cause}", next_step)


class _Notice:
    """Collects the lines that one warning is about."""

    def __init__(self, code: str, text: str, lines: Iterable[int] = ()) -> None:
        self._code, self._text, self._count, self._first = code, text, 0, list[int]()
        for line in lines:
            self.add(line)

    def add(self, line: int) -> None:
        self._count += 1
        self._first += [line] * (self._count <= _LINES_SHOWN)

    def warnings(self, origin: str) -> list[Diagnostic]:
        more = self._count - len(self._first)
        shown = ", ".join(map(str, self._first)) + (f" and {more} more" if more else "")
        place = f"{origin}, line{'s' * (self._count > 1)} {shown}"
        return [warning(self._code, f"{place}: {self._text}")] if self._count else []


def _from_header_on(file: InputFile, header: HeaderRow) -> Iterator[CsvRecord]:
    try:
        yield from records(file.lines(), header.dialect, header.record.line)
    except csv.Error as error:
        line, reason = error.args
        fault = "is never closed" if "end of data" in reason else "has text after its closing quote"
        hint = 'Put the whole value in quotes, and double each quote inside it: "a ""b"" c".'
        raise _invalid(file, line, f"a quoted value in this row {fault}.", hint) from None


def _widths(file: InputFile, header: HeaderRow, dialect: Dialect) -> set[int] | None:
    """Returns the numbers of cells that the rows have in this dialect, or None if it cannot read them."""
    try:
        return {len(record.cells) for record in records(file.lines(), dialect, header.record.line)}
    except csv.Error:
        return None


def _with_true_quoting(file: InputFile, header: HeaderRow) -> HeaderRow:
    """Databases and scripts write TSV in which a quote is only a quote."""
    plain = header.dialect._replace(quoted=False)
    is_broken = plain.delimiter == "\t" and _widths(file, header, header.dialect) is None
    is_plain = is_broken and _widths(file, header, plain) == {len(header.record.cells)}
    return header._replace(dialect=plain) if is_plain else header


def _columns(file: InputFile, header: HeaderRow, head: CsvRecord, wanted: Set[str]) -> dict[str, int]:
    """Returns each column's name and place. One with no name or a repeated name gets its number."""
    empty = {at for at, name in enumerate(head.cells) if not name.strip()}
    for record in _from_header_on(file, header) if empty else ():
        if not (empty := {at for at in empty if not "".join(record.cells[at : at + 1]).strip()}):
            break
    columns: dict[str, int] = {}
    for at, name in enumerate(head.cells):
        if at in empty:
            continue
        if not name.strip():
            name = f"column {at + 1}"
        elif name in columns and folded(name) in wanted:
            cause = f"columns {columns[name] + 1} and {at + 1} are both named {codec.compact(name)}."
            raise _invalid(file, head.line, cause, "Rename one of them.")
        while name in columns or (name != head.cells[at] and name in head.cells):
            name = f"{name} ({at + 1})"
        columns[name] = at
    return columns


def _check_width(file: InputFile, record: CsvRecord, head: CsvRecord, needed: int) -> None:
    count, width = len(record.cells), len(head.cells)
    if count < needed or any(map(str.strip, record.cells[width:])):
        has = f"{count} value{'s' * (count > 1)}"
        cause = f"the row has {has}, but the header on line {head.line} has {width}."
        hint = (
            "Put quotes around a value that holds the delimiter or a line break, and remove what is no row."
        )
        raise _invalid(file, record.line, cause, hint)


def read_delimited(file: InputFile, wanted: Set[str]) -> InputTable:
    """Reads a table. `wanted` has the folded names of the columns that the templates use."""
    if not (header := find_header(file, wanted)):
        return InputTable(file.origin, [], [], [])
    body = _from_header_on(file, header := _with_true_quoting(file, header))
    if not (head := next(body, None)):
        return InputTable(file.origin, [], [], [])
    columns, warnings = _columns(file, header, head, wanted), list[Diagnostic]()
    needed = max((at + 1 for name, at in columns.items() if folded(name) in wanted), default=0)
    width = max(columns.values()) + 1
    titles = _Notice("LINES_SKIPPED", f"skipped, as the header is on line {head.line}.", header.titles)
    repeats = _Notice("LINES_SKIPPED", "skipped as a repeat of the header.")
    short = _Notice("SHORT_ROWS", "fewer values than columns; the last are taken as empty.")
    odd = _Notice("ODD_ROWS", "taken as a row, though it may be units or a total.")  # so told, not dropped

    def rows() -> Iterator[Row]:
        number = 0
        for number, record in enumerate(body):
            cells = record.cells
            if not number and all(re.fullmatch(_UNIT, cell.strip()) for cell in cells):
                odd.add(record.line)
            if len(columns) > 1 and [cells[0].lstrip("\ufeff"), *cells[1:]] == head.cells:
                repeats.add(record.line)
                continue
            _check_width(file, record, head, needed)
            if len(cells) < width:
                short.add(record.line)
                cells = cells + [""] * (width - len(cells))
            yield Row({name: cells[at] for name, at in columns.items()}, f"{file.origin}, line {record.line}")
        if number and re.match(_TOTAL, "\n".join(record.cells).strip()):
            odd.add(record.line)
        warnings.extend(
            each for notice in (titles, repeats, short, odd) for each in notice.warnings(file.origin)
        )

    delimiter = header.dialect.delimiter
    if delimiter == UNDIVIDED:
        delimiter = "\t" if file.extension == ".tsv" else ","
    return InputTable(
        file.origin, list(columns), rows(), warnings, delimiter, "tsv" if delimiter == "\t" else "csv"
    )
