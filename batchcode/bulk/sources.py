"""Reads the rows of a table file, or the matches of a glob."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain

from batchcode import codec
from batchcode.bulk.form import Form
from batchcode.bulk.reading import InputFile, json_items
from batchcode.bulk.rows import InputTable, Row
from batchcode.bulk.templates import listing
from batchcode.documents.kinds import ZIP, binary_hint, kind_of
from batchcode.documents.text import UNICODE
from batchcode.failure import Failure, warning

_JSON_ENDINGS = (".json", ".jsonl", ".ndjson")
_CLUTTER = re.compile(r"(^|/)(~\$[^/]*\.(doc|xls|ppt)[xm]?|Thumbs\.db)$")  # Office's locks, Windows' previews
_with_numbers_as_text = json.JSONDecoder(parse_float=str).decode


def _json_table(file: InputFile, is_array: bool) -> InputTable:
    columns, known = list[str](), set[str]()

    def rows() -> Iterator[Row]:
        for value, place, source in json_items(
            file.blocks(), file.origin, f"{file.origin}, row", as_rows=True
        ):
            if not isinstance(value, dict):
                cause = f"{place}: it is not a JSON object."
                raise Failure("INVALID_ROWS", cause, 'Write each row as {"column":"value"}.')
            columns.extend(key for key in value if key not in known)
            known.update(value)
            if value:
                has_floats = float in map(type, value.values())
                yield Row(value, place, _with_numbers_as_text(source) if has_floats else None)

    return InputTable(file.origin, columns, rows(), [], ending="json" if is_array else "jsonl")


def table_of(file: InputFile, form: Form) -> InputTable:
    """Reads a workbook, JSON, JSON Lines or delimited text. The encoding is only the last one's."""
    data = next(file.raw_blocks(), b"")[:4096]
    start = data.decode(json.detect_encoding(data), "replace").lstrip("\ufeff").lstrip()
    if kind_of(data) == ZIP:
        from batchcode.bulk.sheets import read_sheet

        table = read_sheet(file, form.wanted)
    elif file.sheet is not None and not binary_hint(data, file.origin):
        raise Failure("INPUT_CONFLICT", f"{file.origin} is no .xlsx workbook.", "Leave out --sheet.")
    elif file.extension in _JSON_ENDINGS or re.match(r'\{\s*["}]|\[\s*[\[\]{"]', start):
        table = _json_table(file._replace(encoding=UNICODE), start.startswith("["))
    else:
        from batchcode.bulk.delimited import read_delimited

        table = read_delimited(file, form.wanted)
    if not (first := next(rows := iter(table.rows), None)):
        hint = "Give a header line with rows under it, or JSON objects."
        raise Failure("INVALID_ROWS", f"{table.origin} has no rows.", hint)
    return table._replace(rows=chain([first], rows))


def _match_row(match: str) -> Row:
    # Absolute, as a tool's relative paths start elsewhere, and a workdir would open the match's neighbours too.
    folder, name = os.path.split(match.rstrip("/") or "/")
    path = os.path.normpath(os.path.join(os.path.realpath(folder), name))
    if path != codec.well_formed(path):
        hint = "Rename it, or use a UTF-8 locale."
        raise Failure("UNSUPPORTED_FILE", f"The path {path!a} is not UTF-8.", hint)
    name = os.path.basename(path)
    stem = name if os.path.isdir(path) else os.path.splitext(name)[0]
    values = {"path": path, "name": name, "stem": stem}
    return Row(values, match, readable=os.path.realpath(path), match=os.path.normpath(match))


def matches_of(patterns: Sequence[str], own_table: str | None = None) -> InputTable:
    import glob

    rows: dict[str, Row] = {}
    skipped = []
    for pattern in patterns:
        expanded = os.path.expanduser(pattern)
        # A name such as `notes [old].txt` means itself.
        matches = [expanded] if os.path.exists(expanded) else sorted(glob.glob(expanded, recursive=True))
        if own_table:
            matches = [match for match in matches if os.path.realpath(match) != own_table]
        usable = [match for match in matches if os.path.isfile(match) or os.path.isdir(match)]
        usable = [match for match in usable if match == expanded or not _CLUTTER.search(match)]
        if not usable:
            hint = "Patterns start at the current folder; ** crosses folders, and * skips hidden names."
            raise Failure("INVALID_ROWS", f"No file or folder matches {pattern}.", hint)
        skipped += sorted(set(matches) - set(usable))
        for row in map(_match_row, usable):
            rows.setdefault(row.values["path"], row)
    text = f"Skipped, as neither a folder nor a file with content: {listing(skipped)}."
    warnings = [warning("MATCHES_SKIPPED", text)] if skipped else []
    return InputTable("--each", ["path", "name", "stem"], list(rows.values()), warnings)
