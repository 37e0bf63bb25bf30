"""Reads one sheet of a workbook into rows, whose numbers and booleans keep their types."""

from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import islice

from batchcode import codec
from batchcode.bulk.grid import Grid, table_in
from batchcode.bulk.header import SAMPLE_ROWS, Record, by_names, by_shape
from batchcode.bulk.reading import InputFile
from batchcode.bulk.rows import InputTable
from batchcode.bulk.templates import listing
from batchcode.documents.office import MAX_UNPACKED_ROWS, WORKBOOK, Package
from batchcode.documents.workbook import Sheet, SheetRow, Workbook
from batchcode.failure import Failure, did_you_mean, warning
from batchcode.home import locate
from batchcode.store.line_file import spooled_lines

_MOST_CELLS = 200_000_000  # rows times columns, empty cells included


def _records(rows: Iterable[SheetRow], columns: Sequence[int]) -> Iterator[Record]:
    for number, cells in rows:
        values = [cells.get(at, "") for at in columns]
        yield Record(list(map(codec.cell_text, values)), number, number, values)


def _sample(book: Workbook, sheet: Sheet) -> list[Record]:
    rows = list(islice(book.rows(sheet), SAMPLE_ROWS))
    return list(_records(rows, sorted({at for row in rows for at in row.cells})))


def _named(book: Workbook, name: str) -> Sheet:
    names = [sheet.name for sheet in book.sheets]
    alike = [each for each in book.sheets if each.name.strip().casefold() == name.strip().casefold()]
    if not alike:
        cause = f"{book.origin} has no sheet {codec.compact(codec.shorten(name, 60))}."
        raise Failure("INVALID_ROWS", cause, f"{did_you_mean(name, names)}It has {listing(names)}.")
    return min(alike, key=lambda each: each.name != name)


def _fit(sample: list[Record], wanted: Set[str]) -> tuple[bool, bool]:
    """Says whether a sheet has the columns. If none has, the error should be about a table, not a cover."""
    has_columns = by_names(sample, wanted) is not None
    return has_columns, len(sample) > 1 and (
        has_columns or not wanted or sum(each.filled > 1 for each in sample) > 1
    )


def _likeliest(book: Workbook, wanted: Set[str]) -> tuple[Sheet, list[str]]:
    """Returns the first sheet with the wanted columns, and the names of the others that could be meant."""
    samples = ((sheet, _sample(book, sheet)) for sheet in book.sheets if not sheet.is_hidden)
    if not (fits := {sheet: _fit(sample, wanted) for sheet, sample in samples if sample}):
        hidden = [sheet.name for sheet in book.sheets if sheet.is_hidden]
        hint = f"--sheet=NAME reads a hidden one: {listing(hidden)}." if hidden else "Add a header and rows."
        raise Failure("INVALID_ROWS", f"{book.origin} has no rows on any sheet.", hint)
    best = max(fits.values())
    first, *others = [sheet for sheet in fits if fits[sheet] == best]
    return first, [sheet.name for sheet in others]


def read_sheet(file: InputFile, wanted: Set[str]) -> InputTable:
    """`wanted` has the folded names of the columns that the templates use."""
    if (package := Package(file.stream, file.origin, MAX_UNPACKED_ROWS)).kind != WORKBOOK:
        cause = f"{file.origin} is a Word file, which has no rows."
        raise Failure("UNSUPPORTED_FILE", cause, "Give it with --attach, or copy its table into a workbook.")
    book, used = Workbook(package), set[int]()
    sheet, others = _likeliest(book, wanted) if file.sheet is None else (_named(book, file.sheet), [])
    origin = f"{file.origin}, sheet {codec.compact(sheet.name)}"

    def lines() -> Iterator[bytes]:
        size = 0
        for count, (number, cells) in enumerate(book.rows(sheet), 1):
            used.update(cells)
            size += len(line := codec.encode_line([number, list(cells), list(cells.values())]))
            if size > MAX_UNPACKED_ROWS or count * len(used) > _MOST_CELLS:
                cause = (
                    f"{origin} is over the limit of 2 GiB of text, or {_MOST_CELLS:,} in rows times columns."
                )
                raise Failure("INPUT_TOO_LARGE", cause, "Split it up.")
            yield line

    # Which columns there are is known only at the end, and the XML is too slow to read twice.
    spool, columns = spooled_lines(locate(), lines()), sorted(used)

    def records() -> Iterator[Record]:
        parsed = (codec.parse_line(line) for _, line in spool.lines())
        return _records((SheetRow(at, dict(zip(*cells, strict=True))) for at, *cells in parsed), columns)

    if not (sample := list(islice(records(), SAMPLE_ROWS))):
        return InputTable(origin, [], [], [])
    at = by_shape(sample) if (named := by_names(sample, wanted)) is None else named
    titles, numbers = [each.line for each in sample[:at]], [column + 1 for column in columns]
    table = table_in(
        Grid(origin, sample[at], titles, lambda: islice(records(), at + 1, None), "row", numbers), wanted
    )
    text = f"Only {origin} is read. --sheet=NAME reads another: {listing(others)}."
    table.warnings.extend((*[warning("OTHER_SHEETS", text)] * bool(others), *book.warnings(sheet)))
    return table
