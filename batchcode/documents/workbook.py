"""Reads an .xlsx workbook's sheets a row at a time, with each cell as its author means it."""

import csv
import functools
import os
import re
import struct
import weakref
from collections.abc import Iterator
from types import SimpleNamespace
from typing import NamedTuple
from xml.etree.ElementTree import Element

from batchcode import codec, files
from batchcode.documents.number_formats import BUILT_IN, Converter, converter_for, number_in
from batchcode.documents.office import Package, attribute
from batchcode.documents.text import too_large, with_plain_line_ends
from batchcode.failure import Diagnostic, warning
from batchcode.home import locate

Value = str | int | float | bool
MAX_COLUMNS = 16_384
_ROW_CHARS = 4 << 20  # as each of its cells may name one and the same long text
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_SPAN = struct.Struct("QI")


class Sheet(NamedTuple):
    """Names a worksheet, and the part of the file that has its cells."""

    name: str
    part: str
    is_hidden: bool


class SheetRow(NamedTuple):
    """Holds the cells of a row that are not empty."""

    number: int  # from 1, as the spreadsheet shows it
    cells: dict[int, Value]  # by column, from 0


def _unescaped(text: str) -> str:
    if "_x" in text:
        text = codec.well_formed(_ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)).replace(
            "\0", "\ufffd"
        )
    return with_plain_line_ends(text) if "\r" in text else text


def _string_in(item: Element) -> str:
    """Joins the runs of a text, without the phonetic guide that Japanese Excel adds."""
    runs = (each.text if each.tag == "t" else each.findtext("t") if each.tag == "r" else "" for each in item)
    return _unescaped("".join(filter(None, runs)))


@functools.lru_cache(maxsize=MAX_COLUMNS)
def _column_of(letters: str) -> int:
    number = functools.reduce(lambda before, letter: before * 26 + int(letter, 36) - 9, letters[:4], 0)
    if not 0 < number <= MAX_COLUMNS:
        raise ValueError(f"a cell is in the column {letters[:8]!r}")
    return number - 1


class _SharedStrings:
    """Keeps a workbook's texts in nameless files, as they may be as large as all its rows."""

    def __init__(self, items: Iterator[Element]) -> None:
        self._texts, self._spans = files.nameless(root := locate().root), files.nameless(root)
        for file in (self._texts, self._spans):
            weakref.finalize(self, file.close)
        offset = 0
        for data in (codec.utf8(_string_in(item)) for item in items if item.tag == "si"):
            self._spans.write(_SPAN.pack(offset, self._texts.write(data)))
            offset += len(data)
        self._texts.flush()
        self._spans.flush()

    def __getitem__(self, number: int) -> str:
        if number < 0 or not (span := os.pread(self._spans.fileno(), _SPAN.size, number * _SPAN.size)):
            raise IndexError
        offset, size = _SPAN.unpack(span)
        return os.pread(self._texts.fileno(), size, offset).decode()


class Workbook:
    """Reads one workbook's sheets. Each method raises Failure if the file is damaged."""

    def __init__(self, package: Package) -> None:
        self._package, self.origin, self.sheets = package, package.origin, list[Sheet]()
        self._uncalculated: dict[Sheet, tuple[str, int]] = {}  # the first such formula's cell, and how many
        self._distrusts_zero = False
        with package.reading():
            relations, is_1904 = package.relations(package.main), False
            for section in package.elements(package.main, 1):
                is_1904 |= section.tag == "workbookPr" and section.get("date1904") in ("1", "true")
                # XlsxWriter stores 0 for every formula, and so asks the program that opens the file to calculate.
                self._distrusts_zero |= section.tag == "calcPr" and section.get("fullCalcOnLoad") in (
                    "1",
                    "true",
                )
                for each in section if section.tag == "sheets" else ():
                    relation = relations.get(attribute(each, "id") or "")
                    if relation and relation.kind == "worksheet":
                        is_hidden = each.get("state", "visible") != "visible"
                        self.sheets.append(Sheet(_unescaped(each.get("name", "")), relation.part, is_hidden))
            self._converters = self._converters_by_style(is_1904)
            self._strings = _SharedStrings(package.related("sharedStrings", 1))

    def _converters_by_style(self, is_1904: bool) -> dict[str | None, Converter]:
        codes, styles = dict(BUILT_IN), list[int]()
        for section in self._package.related("styles", 1):
            if section.tag == "numFmts":
                codes |= {int(each.get("numFmtId", 0)): each.get("formatCode", "") for each in section}
            elif section.tag == "cellXfs":
                styles = [int(each.get("numFmtId", 0)) for each in section]
        found = {key: converter_for(codes[key], is_1904) for key in codes.keys() & styles}
        return {str(at): converter for at, key in enumerate(styles) if (converter := found.get(key))}

    def rows(self, sheet: Sheet) -> Iterator[SheetRow]:
        """Yields the rows that are not blank, hidden ones too."""
        number = 0
        self._uncalculated.pop(sheet, None)
        with self._package.reading():
            for row in self._package.elements(sheet.part, 2):
                if row.tag != "row":
                    continue
                number, column, size, cells = int(float(row.get("r", number + 1))), -1, 0, {}
                for cell in row:
                    place = cell.get("r")
                    column = _column_of(place.rstrip("0123456789")) if place else column + 1
                    if len(cell) and (value := self._value(cell, sheet)) != "":
                        cells[column] = value
                        if isinstance(value, str) and (size := size + len(value)) > _ROW_CHARS:
                            raise too_large(f"{self.origin}, row {number},", _ROW_CHARS)
                if any(not isinstance(value, str) or value.strip() for value in cells.values()):
                    yield SheetRow(number, cells)

    def _value(self, cell: Element, sheet: Sheet) -> Value:
        kind, text = cell.get("t"), cell.findtext("v")
        if kind == "inlineStr" and (item := cell.find("is")) is not None:
            return _string_in(item)
        is_doubtful = text == "0" and self._distrusts_zero if text else text is None or kind != "str"
        if is_doubtful and cell.find("f") is not None:
            first, count = self._uncalculated.get(sheet, (cell.get("r", "a cell"), 0))
            self._uncalculated[sheet] = first, count + 1
        if not text:
            return ""
        if kind == "s":
            return self._strings[int(text)]
        if kind == "b":
            return text.strip() in ("1", "true")
        if kind == "d":
            return re.sub(r"T00:00(:00(\.0+)?)?Z?$", "", text)
        if kind not in (None, "n"):
            return _unescaped(text)
        converter = self._converters.get(cell.get("s", "0"))
        return converter(number_in(text)) if converter else number_in(text)

    def warnings(self, only: Sheet | None = None) -> list[Diagnostic]:
        """Tells of the formulas with no stored value in one sheet, or in all that have been read."""
        hint = "Open the file in a spreadsheet program and save it, which calculates them."
        return [
            warning(
                "FORMULAS_NOT_CALCULATED",
                f"{self.origin}, sheet {codec.compact(sheet.name)}: {count:,} formula(s) from {first} on seem "
                f"never to have been calculated, and are read as empty or 0. {hint}",
            )
            for sheet, (first, count) in self._uncalculated.items()
            if only in (None, sheet)
        ]

    def picture_warnings(self) -> list[Diagnostic]:
        with self._package.reading():
            shown = (
                (each.name, self._package.relations(each.part)) for each in self.sheets if not each.is_hidden
            )
            names = [name for name, found in shown if any(each.kind == "drawing" for each in found.values())]
        listed = codec.shorten(", ".join(map(codec.compact, names)), 200)
        text = f"{self.origin} has pictures, charts or text boxes on {listed}, which the model does not see."
        return [warning("PICTURES_NOT_SENT", f"{text} If they matter, save it as a PDF.")] if names else []

    def lines(self) -> Iterator[str]:
        """Yields each visible sheet as CSV under a heading, with a blank line for blank rows."""
        # With `str` as the file's write, writerow returns the line.
        line_of = csv.writer(SimpleNamespace(write=str), lineterminator="\n").writerow
        for sheet in self.sheets:
            last = 0
            for number, cells in () if sheet.is_hidden else self.rows(sheet):
                gap = "\n" * (number > last + 1) if last else f"\n# Sheet {codec.compact(sheet.name)}\n\n"
                yield gap + line_of(codec.cell_text(cells.get(at, "")) for at in range(max(cells) + 1))
                last = number
