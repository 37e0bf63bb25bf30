"""Reads CSV and TSV into rows, with every value as it was typed."""

import csv
from collections.abc import Iterator, Set
from itertools import islice

from batchcode.bulk.grid import Grid, table_in
from batchcode.bulk.header import UNDIVIDED, Dialect, HeaderRow, Record, find_header, records
from batchcode.bulk.reading import InputFile
from batchcode.bulk.rows import InputTable
from batchcode.failure import Failure


def _from_header_on(file: InputFile, header: HeaderRow) -> Iterator[Record]:
    try:
        yield from records(file.lines(), header.dialect, header.record.line)
    except csv.Error as error:
        line, reason = error.args
        fault = "is never closed" if "end of data" in reason else "has text after its closing quote"
        hint = 'Put the whole value in quotes, and double each quote inside it: "a ""b"" c".'
        cause = f"{file.origin}, line {line}: a quoted value in this row {fault}."
        raise Failure("INVALID_ROWS", cause, hint) from None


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


def read_delimited(file: InputFile, wanted: Set[str]) -> InputTable:
    """Reads a table. `wanted` has the folded names of the columns that the templates use."""
    if not (found := find_header(file, wanted)):
        return InputTable(file.origin, [], [], [])
    if not (head := next(_from_header_on(file, header := _with_true_quoting(file, found)), None)):
        return InputTable(file.origin, [], [], [])
    grid = Grid(file.origin, head, header.titles, lambda: islice(_from_header_on(file, header), 1, None))
    delimiter = header.dialect.delimiter
    if delimiter == UNDIVIDED:
        delimiter = "\t" if file.extension == ".tsv" else ","
    return table_in(grid, wanted)._replace(delimiter=delimiter, ending="tsv" if delimiter == "\t" else "csv")
