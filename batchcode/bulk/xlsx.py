"""Writes a table as an .xlsx workbook, a row at a time, with typed cells and a frozen header."""

import math
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, islice
from typing import IO, Any
from unicodedata import east_asian_width

from batchcode import codec, files
from batchcode.documents.workbook import MAX_COLUMNS
from batchcode.failure import Diagnostic, Failure, warning

MAX_ROWS, MAX_CELL = 1_048_576, 32_767  # Excel's limits for a sheet, and for a text in UTF-16 units
_SHEET_BYTES = 2_000_000_000  # a larger part would need ZIP64, which not every program reads
_EXACT_BELOW = 10**15  # Excel keeps 15 digits
_SAMPLE, _NARROWEST, _WIDEST = 1000, 8, 60
_CUT = "… [cut]"
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}:[0-9]{2})?")
_EPOCH, _FIRST_DAY = datetime(1899, 12, 30), datetime(1900, 3, 1)  # programs disagree about earlier days
# What XML cannot hold or would change, and text that looks like the escape for it.
_UNFIT = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_MARKUP = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})
_HEADER, _DATE, _MOMENT, _QUOTED, _WRAPPED, _INTEGER = range(1, 7)  # the styles below

_SPACE = "http://schemas.openxmlformats.org"
_MAIN, _RELATION = f'xmlns="{_SPACE}/spreadsheetml/2006/main"', f"{_SPACE}/officeDocument/2006/relationships"
_XML = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_FONT = '<font>{}<sz val="11"/><name val="Calibri"/></font>'
_STYLE = (
    '<xf numFmtId="{}" fontId="{}" fillId="0" borderId="0" xfId="0" {}><alignment vertical="top" {}/></xf>'
)
_APPLIED = 'applyNumberFormat="1" applyFont="1" applyAlignment="1"'
_QUOTE = f'{_APPLIED} quotePrefix="1"'  # so that it stays text when someone edits the cell
_STYLES = (
    f'<styleSheet {_MAIN}><numFmts count="2"><numFmt numFmtId="164" formatCode="yyyy\\-mm\\-dd"/>'
    '<numFmt numFmtId="165" formatCode="yyyy\\-mm\\-dd\\ hh:mm:ss"/></numFmts>'
    f'<fonts count="2">{_FONT.format("")}{_FONT.format("<b/>")}</fonts>'
    '<fills count="2"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill>'
    '</fills><borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>'
    '<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs><cellXfs count="7">'
    + _STYLE.format(0, 0, _APPLIED, "")
    + _STYLE.format(0, 1, _QUOTE, "")
    + _STYLE.format(164, 0, _APPLIED, "")
    + _STYLE.format(165, 0, _APPLIED, "")
    + _STYLE.format(0, 0, _QUOTE, "")
    + _STYLE.format(0, 0, _QUOTE, 'wrapText="1"')
    + _STYLE.format(1, 0, _APPLIED, "")
    + '</cellXfs><cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>'
)
_FROZEN = (
    '<sheetViews><sheetView workbookViewId="0">'
    '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>'
)


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _width(value: object) -> int:
    lines = codec.cell_text(value)[: 10 * _WIDEST].split("\n")
    return max(
        len(line) if line.isascii() else sum(1 + (east_asian_width(it) in "WF") for it in line)
        for line in lines
    )


def _serial(text: str) -> float | None:
    with suppress(ValueError):
        if _ISO.fullmatch(text) and (moment := datetime.fromisoformat(text)) >= _FIRST_DAY:
            return (moment - _EPOCH) / timedelta(days=1)
    return None


class _Writer:
    def __init__(
        self, archive: zipfile.ZipFile, columns: Sequence[str], sample: Sequence[Sequence[Any]]
    ) -> None:
        self._archive, self._columns, self._letters = (
            archive,
            columns,
            list(map(_letters, range(len(columns)))),
        )
        self.sheets: list[int] = []  # the rows of each, with its header
        self.cut_count, self.first_cut = 0, ""
        # The filter's button takes room in the header.
        needs = (
            max(_width(name) + 3, *(_width(row[at]) for row in sample), 0) for at, name in enumerate(columns)
        )
        self._widths = "".join(
            f'<col min="{at}" max="{at}" width="{min(_WIDEST, max(_NARROWEST, need)) + 2}" customWidth="1"/>'
            for at, need in enumerate(needs, 1)
        )

    def add_sheet(self, rows: Iterable[Sequence[Any]]) -> None:
        """Takes as many of the rows as one sheet holds."""
        header = "".join(
            self._text(f"{at}1", name, _HEADER) for at, name in zip(self._letters, self._columns, strict=True)
        )
        start = f'{_XML}<worksheet {_MAIN}>{_FROZEN}<cols>{self._widths}</cols><sheetData><row r="1">{header}</row>'
        with self._archive.open(f"xl/worksheets/sheet{len(self.sheets) + 1}.xml", "w") as part:
            number, size = 1, part.write(codec.utf8(start))
            for number, row in enumerate(islice(rows, MAX_ROWS - 1), 2):
                cells = (
                    self._cell(f"{at}{number}", value) for at, value in zip(self._letters, row, strict=True)
                )
                size += part.write(codec.utf8(f'<row r="{number}">{"".join(cells)}</row>'))
                if size > _SHEET_BYTES:
                    break
            part.write(f'</sheetData><autoFilter ref="A1:{self._letters[-1]}{number}"/></worksheet>'.encode())
        self.sheets.append(number)

    def _cell(self, place: str, value: object) -> str:
        if value is None or value == "":
            return ""
        if isinstance(value, bool):
            return f'<c r="{place}" t="b"><v>{value:d}</v></c>'
        if isinstance(value, int) and abs(value) < _EXACT_BELOW:
            return f'<c r="{place}" s="{_INTEGER}"><v>{value}</v></c>'
        if isinstance(value, float) and math.isfinite(value):
            return f'<c r="{place}"><v>{value!r}</v></c>'
        if len(text := codec.cell_text(value)) < 20 and (serial := _serial(text)):
            return f'<c r="{place}" s="{_MOMENT if "T" in text else _DATE}"><v>{serial:.15g}</v></c>'
        return self._text(place, text, _WRAPPED if len(text) > _WIDEST or "\n" in text else _QUOTED)

    def _text(self, place: str, text: str, style: int) -> str:
        if len(text) > MAX_CELL // 2 and len(units := text.encode("utf-16-le", "replace")) > 2 * MAX_CELL:
            text = units[: 2 * (MAX_CELL - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
            self.cut_count, self.first_cut = self.cut_count + 1, self.first_cut or place
        text = _UNFIT.sub(lambda found: f"_x{ord(found[0]):04X}_", text).translate(_MARKUP)
        return f'<c r="{place}" s="{style}" t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'

    def other_parts(self) -> dict[str, str]:
        names = {at: "Results" + f" {at}" * (at > 1) for at in range(1, len(self.sheets) + 1)}
        parts = {f"worksheets/sheet{at}.xml": "worksheet" for at in names} | {"styles.xml": "styles"}
        sheets = "".join(
            f'<sheet name="{name}" sheetId="{at}" r:id="rId{at}"/>' for at, name in names.items()
        )
        filters = "".join(
            f'<definedName name="_xlnm._FilterDatabase" localSheetId="{at - 1}" hidden="1">'
            f"'{name}'!$A$1:${self._letters[-1]}${self.sheets[at - 1]}</definedName>"
            for at, name in names.items()
        )
        types = "".join(
            f'<Override PartName="/xl/{part}" '
            f'ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.{kind}+xml"/>'
            for part, kind in {"workbook.xml": "sheet.main", **parts}.items()
        )
        return {
            "[Content_Types].xml": f'<Types xmlns="{_SPACE}/package/2006/content-types">'
            '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
            f'<Default Extension="xml" ContentType="application/xml"/>{types}</Types>',
            "_rels/.rels": _relations({"xl/workbook.xml": "officeDocument"}),
            "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_RELATION}"><bookViews><workbookView/></bookViews>'
            f"<sheets>{sheets}</sheets><definedNames>{filters}</definedNames></workbook>",
            "xl/_rels/workbook.xml.rels": _relations(parts),
            "xl/styles.xml": _STYLES,
        }


def _relations(kinds: dict[str, str]) -> str:
    listed = "".join(
        f'<Relationship Id="rId{at}" Type="{_RELATION}/{kind}" Target="{part}"/>'
        for at, (part, kind) in enumerate(kinds.items(), 1)
    )
    return f'<Relationships xmlns="{_SPACE}/package/2006/relationships">{listed}</Relationships>'


def _pack(file: IO[bytes], columns: Sequence[str], rows: Iterator[Sequence[Any]]) -> _Writer:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        writer = _Writer(archive, columns, sample := list(islice(rows, _SAMPLE)))
        writer.add_sheet(rows := chain(sample, rows))
        for row in rows:
            writer.add_sheet(chain([row], rows))
        for name, text in writer.other_parts().items():
            archive.writestr(name, _XML + text)
    return writer


def write_workbook(path: str, columns: Sequence[str], rows: Iterator[Sequence[Any]]) -> list[Diagnostic]:
    """Returns warnings about what Excel's limits have changed."""
    if len(columns) > MAX_COLUMNS:
        cause = f"The table has {len(columns):,} columns, and a sheet holds {MAX_COLUMNS:,}."
        raise Failure("INPUT_TOO_LARGE", cause, "Write it as .csv or .jsonl.")
    with files.nameless(os.path.dirname(path)) as file:
        writer = _pack(file, columns, rows)
        file.seek(0)
        files.publish(path, iter(partial(file.read, 1 << 20), b""))
    found = []
    if writer.cut_count:
        cause = f"{writer.cut_count:,} cell(s), from {writer.first_cut} on, are cut at Excel's {MAX_CELL:,} characters."
        found.append(
            warning("CELLS_CUT", f"{path}: {cause} A table in .csv or .jsonl has them whole, at no cost.")
        )
    if len(writer.sheets) > 1:
        cause = f"The rows are on {len(writer.sheets)} sheets, as Excel's hold {MAX_ROWS:,} with the header."
        found.append(
            warning("SEVERAL_SHEETS", f"{path}: {cause} A table in .csv or .jsonl has them together.")
        )
    return found
