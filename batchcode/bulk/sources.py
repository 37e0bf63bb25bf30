"""Reads the rows of a table file or a glob, and fills in templates to make a batch object of each."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

from batchcode import codec
from batchcode.bulk import reading
from batchcode.bulk.reading import Document, InputFile
from batchcode.bulk.rows import InputTable, Row
from batchcode.bulk.templates import INDEX, Template, column_for, doubled_braces, folded, listing
from batchcode.documents.text import UNICODE, Encoding
from batchcode.failure import Diagnostic, Failure, warning

_JSON_ENDINGS = (".json", ".jsonl", ".ndjson")
_with_numbers_as_text = json.JSONDecoder(parse_float=str).decode


class Form:
    """Holds the templates of one call, and fills them in from a row."""

    def __init__(self, content: Template, name: Template | None, attach: Sequence[Template]) -> None:
        self._content, self._name, self._attach = content, name, attach
        self._templates = [content, *attach, *filter(None, [name])]
        self._names = list(dict.fromkeys(name for template in self._templates for name in template.names))
        self.wanted = frozenset(map(folded, self._names)) - {INDEX}
        self._columns_by_shape: dict[tuple[str, ...], dict[str, str | None]] = {}

    def check(self, table: InputTable) -> tuple[Diagnostic, ...]:
        for template in self._templates:
            template.check(table.columns, table.origin)
        if len(table.rows) < 2 or any(template.names for template in (self._content, *self._attach)):
            return ()
        text = f"The content has no placeholder, so every task asks the same. The columns are {listing(table.columns)}."
        return (warning("SAME_PROMPT", text),)

    def doubled_braces(self, table: InputTable) -> list[Diagnostic]:
        return doubled_braces(self._templates, (INDEX, *table.columns), count=len(table.rows))

    def _columns(self, row: Row) -> dict[str, str | None]:
        """Returns the column for each placeholder. The rows of a JSON file may each have other keys."""
        shape = tuple(row.values)
        if shape not in self._columns_by_shape:
            columns = {name: column_for(name, shape) for name in self._names}
            for name, column in columns.items():
                if column is None and folded(name) != INDEX:
                    cause = f"The row has no value for {{{name}}}; its keys are {listing(shape)}."
                    raise Failure("INVALID_ROWS", cause, "Add the key, with null if it is to be empty.")
            self._columns_by_shape[shape] = columns
        return self._columns_by_shape[shape]

    def record(self, row: Row, position: int) -> dict[str, Any]:
        try:
            return self._record(row, position)
        except Failure as failure:
            raise failure.within(row.place) from None

    def portable_record(self, row: Row, position: int) -> dict[str, Any]:
        """Returns the record that chooses a shard, which is the same wherever the matches are kept."""
        if row.match is None:
            return self.record(row, position)
        record = self.record(row._replace(values={**row.values, "path": row.match}), position)
        return {**record, "attach": [row.match, *record["attach"]]}

    def _record(self, row: Row, position: int) -> dict[str, Any]:
        columns = self._columns(row).items()
        values = {name: str(position) if column is None else _text(row, column) for name, column in columns}
        paths = [template.render(values) for template in self._attach]
        if not all(map(str.strip, paths)):
            raise Failure("INVALID_ROWS", "The path for --attach is empty.", "Fill it in, or remove the row.")
        content = self._content.render(values)
        if not content.strip():
            cause = "The row leaves the content empty."
            raise Failure("MISSING_CONTENT", cause, "Fill it in, or remove the row.")
        return {"content": content, "name": self._name and self._name.render(values), "attach": paths}


def _text(row: Row, column: str) -> str:
    value = row.values[column]
    if isinstance(value, float) and row.spelled:
        value = row.spelled[column]
    return value if isinstance(value, str) else "" if value is None else codec.compact(value)


def _json_table(document: Document) -> InputTable:
    items = reading.json_items(document, f"{document.origin}, row", as_rows=True)
    for item in items:
        if not isinstance(item.value, dict):
            cause = f"{item.place}: it is not a JSON object."
            raise Failure("INVALID_ROWS", cause, 'Write each row as {"column":"value"}.')
    spelled: list[Any] = [None] * len(items)
    if any(isinstance(value, float) for item in items for value in item.value.values()):
        if reading.is_sequence(document):
            spelled = [_with_numbers_as_text(source) for source, _ in reading.pieces(document)]
        else:
            spelled = _with_numbers_as_text(document.text)
    pairs = zip(items, spelled, strict=True)
    rows = [Row(item.value, item.place, twin) for item, twin in pairs if item.value]
    return InputTable(document.origin, tuple(dict.fromkeys(key for row in rows for key in row.values)), rows)


def table_of(file: InputFile, form: Form, encoding: Encoding = UNICODE) -> InputTable:
    """Reads JSON, JSON Lines or delimited text. The encoding is only the last one's: JSON is always Unicode."""
    start = file.data[:4096].decode(json.detect_encoding(file.data), "replace").lstrip("\ufeff")
    is_json = file.extension in _JSON_ENDINGS or re.match(r'\s*(\{\s*["}]|\[\s*[\[\]{"])', start)
    document = file.decoded(UNICODE if is_json else encoding)
    if is_json:
        table = _json_table(document) if document.text.strip() else InputTable(document.origin, (), [])
    else:
        from batchcode.bulk.delimited import read_delimited

        table = read_delimited(document, form.wanted)
    if not table.rows:
        hint = "Give a header line with rows under it, or JSON objects."
        raise Failure("INVALID_ROWS", f"{document.origin} has no rows.", hint)
    return table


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
        if not usable:
            hint = "Patterns start at the current folder; ** crosses folders, and * skips hidden names."
            raise Failure("INVALID_ROWS", f"No file or folder matches {pattern}.", hint)
        skipped += sorted(set(matches) - set(usable))
        for row in map(_match_row, usable):
            rows.setdefault(row.values["path"], row)
    text = f"Skipped, as neither a file nor a folder: {listing(skipped)}."
    warnings = (warning("MATCHES_SKIPPED", text),) if skipped else ()
    return InputTable("--each", ("path", "name", "stem"), list(rows.values()), warnings=warnings)
