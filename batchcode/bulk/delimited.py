"""Reads CSV and TSV into rows, with every value as it was typed."""

import csv
import re
from collections.abc import Sequence, Set
from contextlib import suppress

from batchcode import codec
from batchcode.bulk.header import UNDIVIDED, CsvRecord, HeaderRow, find_header, records
from batchcode.bulk.reading import Document
from batchcode.bulk.rows import InputTable, Row
from batchcode.bulk.templates import folded
from batchcode.failure import Diagnostic, Failure, warning

_UNIT = r"\W*|\(.{1,12}\)|\[.{1,12}\]"
_TOTAL = r"(?i)((grand |sub)?totals?|sum|summe|gesamt|```):?(\n|$)"


def _invalid(document: Document, line: int, cause: str, next_step: str) -> Failure:
    return Failure("INVALID_ROWS", f"{document.origin}, line {line}: {cause}", next_step)


def _from_header_on(document: Document, header: HeaderRow) -> list[CsvRecord]:
    try:
        return list(records(document.text, header.dialect, header.record.line))
    except csv.Error as error:
        line, reason = error.args
    if header.dialect.delimiter == "\t":  # databases and scripts write TSV in which a quote is only a quote
        with suppress(csv.Error):
            plain = list(records(document.text, header.dialect._replace(quoted=False), header.record.line))
            if all(len(record.cells) == len(header.record.cells) for record in plain):
                return plain
    fault = "is never closed" if "end of data" in reason else "has text after its closing quote"
    hint = 'Put the whole value in quotes, and double each quote inside it: "a ""b"" c".'
    raise _invalid(document, line, f"a quoted value in this row {fault}.", hint)


def _columns(
    document: Document, head: CsvRecord, body: Sequence[CsvRecord], wanted: Set[str]
) -> dict[str, int]:
    """Returns each column's name and place. One with no name or a repeated name gets its number."""
    columns: dict[str, int] = {}
    for at, name in enumerate(head.cells):
        if not name.strip():
            if not any(cell.strip() for record in body for cell in record.cells[at : at + 1]):
                continue
            name = f"column {at + 1}"
        elif name in columns and folded(name) in wanted:
            cause = f"columns {columns[name] + 1} and {at + 1} are both named {codec.compact(name)}."
            raise _invalid(document, head.line, cause, "Rename one of them.")
        while name in columns or (name != head.cells[at] and name in head.cells):
            name = f"{name} ({at + 1})"
        columns[name] = at
    return columns


def _notice(code: str, document: Document, lines: Sequence[int], text: str) -> list[Diagnostic]:
    shown = ", ".join(map(str, lines[:5])) + (f" and {len(lines) - 5} more" if len(lines) > 5 else "")
    place = f"{document.origin}, line{'s' * (len(lines) > 1)} {shown}"
    return [warning(code, f"{place}: {text}")] if lines else []


def _check_width(document: Document, record: CsvRecord, head: CsvRecord, needed: int) -> None:
    count, width = len(record.cells), len(head.cells)
    if count < needed or any(map(str.strip, record.cells[width:])):
        has = f"{count} value{'s' * (count > 1)}"
        cause = f"the row has {has}, but the header on line {head.line} has {width}."
        hint = (
            "Put quotes around a value that holds the delimiter or a line break, and remove what is no row."
        )
        raise _invalid(document, record.line, cause, hint)


def _odd_lines(body: Sequence[CsvRecord]) -> list[int]:
    """Units under the header, and totals at the end. They may be data, so they are told and not dropped."""
    units = [record for record in body[:1] if all(re.fullmatch(_UNIT, cell.strip()) for cell in record.cells)]
    totals = [record for record in body[1:][-1:] if re.match(_TOTAL, "\n".join(record.cells).strip())]
    return [record.line for record in (*units, *totals)]


def read_delimited(document: Document, wanted: Set[str]) -> InputTable:
    """Reads a table. `wanted` has the folded names of the columns that the templates use."""
    header = find_header(document, wanted)
    found = _from_header_on(document, header) if header else []
    if not header or not found:
        return InputTable(document.origin, (), [])
    head, *body = found
    columns = _columns(document, head, body, wanted)
    needed = max((at + 1 for name, at in columns.items() if folded(name) in wanted), default=0)
    width = max(columns.values()) + 1
    rows, repeats, short = [], [], []
    for record in body:
        cells = record.cells
        if len(columns) > 1 and [cells[0].lstrip("\ufeff"), *cells[1:]] == head.cells:
            repeats.append(record.line)
            continue
        _check_width(document, record, head, needed)
        if len(cells) < width:
            short.append(record.line)
            cells = cells + [""] * (width - len(cells))
        values = {name: cells[at] for name, at in columns.items()}
        rows.append(Row(values, f"{document.origin}, line {record.line}"))
    warnings = (
        *_notice("LINES_SKIPPED", document, header.titles, f"skipped, as the header is on line {head.line}."),
        *_notice("LINES_SKIPPED", document, repeats, "skipped as a repeat of the header."),
        *_notice("SHORT_ROWS", document, short, "fewer values than columns; the last are taken as empty."),
        *_notice(
            "ODD_ROWS", document, _odd_lines(body), "taken as a row, though it may be units or a total."
        ),
    )
    delimiter = header.dialect.delimiter
    if delimiter == UNDIVIDED:
        delimiter = "\t" if document.extension == ".tsv" else ","
    return InputTable(document.origin, tuple(columns), rows, delimiter, warnings)
