"""Finds a table's header, and the delimiter of delimited text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from batchcode.bulk.reading import InputFile
from batchcode.bulk.templates import folded
from batchcode.failure import Failure

_DELIMITERS = ",;\t|"
UNDIVIDED = "\x1f"  # the delimiter of a single column, in which `1,5` is one value
SAMPLE_ROWS = 50
_SAMPLE_BLOCKS = 2


class Record(NamedTuple):
    """Holds the cells of one record, and the lines that it stands on."""

    cells: list[str]
    line: int
    last_line: int
    values: Sequence[object] = ()  # if they have types, as in a workbook

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class Dialect(NamedTuple):
    """Says how a file separates and quotes its cells."""

    delimiter: str
    padded: bool = False  # a space follows each delimiter
    quoted: bool = True
    strict: bool = True


class HeaderRow(NamedTuple):
    """Holds a table's header, its dialect, and the title lines above it."""

    record: Record
    dialect: Dialect
    titles: tuple[int, ...]  # the lines above it that are not blank


def records(lines: Iterable[str], dialect: Dialect, first_line: int = 1) -> Iterator[Record]:
    """Yields the records that are not blank. A csv.Error gets the record's first line as its argument."""
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(
        islice(lines, first_line - 1, None),
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.padded,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        strict=dialect.strict,
    )
    line = first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Record(cells, line, first_line + reader.line_num - 1)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise csv.Error(line, str(error)) from None


class _Guess(NamedTuple):
    header: HeaderRow
    merit: tuple[bool, bool, float]  # it has the wanted columns; it has several; the share of rows as wide


def _is_title(above: list[Record], header: Record) -> bool:
    """Says whether a row is a title: it is prose, is set apart by a blank row, or is narrower than the table."""
    if not above or above[-1].last_line + 1 < header.line or header.filled == 1:
        return True
    return all(sum(bool(cell[:1].strip()) for cell in record.cells) < header.filled for record in above)


def by_names(sample: list[Record], wanted: Set[str]) -> int | None:
    """Picks the first row that has all the wanted names, unless what is above it is a table too."""
    names = ({folded(cell) for cell in record.cells if len(cell) < 1000} for record in sample)
    named = [at for at, own in enumerate(names) if wanted <= own] if wanted else []
    if len(named) > 1 and sample[named[0]].filled == 1 < sample[named[1]].filled and named[1] == named[0] + 1:
        del named[0]  # a title that is also the name of a column
    return named[0] if named and _is_title(sample[: named[0]], sample[named[0]]) else None


def by_shape(sample: list[Record]) -> int:
    """Picks the first row that is as wide as most are, and is no title padded with empty cells."""
    width = Counter(len(record.cells) for record in sample[::-1]).most_common(1)[0][0]
    most = max(record.filled for record in sample)
    least = min(2, most)
    enough = (at for at, each in enumerate(sample) if len(each.cells) >= width and each.filled >= least)
    at = next(enough, 0) if width > 1 else 0
    is_prose = all(cell.startswith(" ") for cell in sample[at].cells[1:])  # a single column's value
    return at if _is_title(sample[:at], sample[at]) and not is_prose else 0


def _guess(text: str, delimiter: str, first_line: int, wanted: Set[str]) -> _Guess | None:
    dialect, sample = Dialect(delimiter, strict=False), []
    with suppress(csv.Error):
        sample = list(islice(records(io.StringIO(text), dialect, first_line), SAMPLE_ROWS))
    if not sample:
        return None
    unquoted = [each._replace(cells=[cell.strip().strip('"') for cell in each.cells]) for each in sample]
    named = by_names(sample, wanted)
    named = by_names(unquoted, wanted) if named is None else named
    at = by_shape(sample) if named is None else named
    record, body = sample[at], sample[at + 1 :]
    width = len(record.cells)
    padded = width > 1 and all(cell[:1] in ("", " ") for cell in record.cells[1:]) and any(record.cells[1:])
    agreement = sum(len(each.cells) == width for each in body) / len(body) if body else 1
    header = HeaderRow(record, Dialect(delimiter, padded), tuple(each.line for each in sample[:at]))
    return _Guess(header, (named is not None, width > 1, agreement))


def find_header(file: InputFile, wanted: Set[str]) -> HeaderRow | None:
    """Finds the header, which is the row with all the `wanted` folded names if there is one."""
    text = "".join(islice(file.blocks(), _SAMPLE_BLOCKS))
    declared = re.match(r'(?i)"?sep=([^"\n])"?[,;\t]*\n', text)  # Excel's way to name the delimiter
    delimiters = declared[1] if declared else _DELIMITERS
    guesses = [guess for each in delimiters if (guess := _guess(text, each, 2 if declared else 1, wanted))]
    if not guesses:
        return None
    merit = max(guess.merit for guess in guesses)
    best = [guess.header for guess in guesses if guess.merit == merit]
    usual = "\t" if file.extension in (".tsv", ".tab") else ""
    best.sort(key=lambda each: (each.dialect.delimiter != usual, -len(each.record.cells), each.record.line))
    header = best[0]
    if len(header.record.cells) == 1:
        return header._replace(dialect=Dialect(UNDIVIDED))
    has_rival = len(best) > 1 and len(best[1].record.cells) == len(header.record.cells)
    if has_rival and header.dialect.delimiter != usual:
        first, second = (each.dialect.delimiter for each in best[:2])
        cause = f"{file.origin}, line {header.record.line}: both {first!r} and {second!r} could divide the columns."
        raise Failure("INVALID_ROWS", cause, "Name the delimiter in a first line such as sep=;")
    return header
