"""Fills in a call's templates from each of its rows."""

from collections.abc import Sequence
from typing import Any

from batchcode import codec
from batchcode.bulk.rows import InputTable, Row
from batchcode.bulk.templates import INDEX, Template, column_for, doubled_braces, folded, listing
from batchcode.failure import Diagnostic, Failure, warning

_MOST_SHAPES = 1000  # remembered; every row of a JSON file may have other keys


class Form:
    """Holds the templates of one call, and fills them in from a row."""

    def __init__(
        self,
        content: Template,
        name: Template | None,
        attach: Sequence[Template],
        command: Template | None = None,
    ) -> None:
        """`command` is the template of the setting `check`."""
        self.content, self._name, self.attach, self._command = content, name, attach, command
        self._templates = [content, *attach, *filter(None, [name, command])]
        self._names = list(dict.fromkeys(name for template in self._templates for name in template.names))
        self.wanted = frozenset(map(folded, self._names)) - {INDEX}
        self._columns_by_shape: dict[tuple[str, ...], dict[str, str | None]] = {}

    def check(self, table: InputTable) -> None:
        for template in self._templates:
            template.check(table.columns, table.origin)

    def same_prompt(self, table: InputTable, count: int) -> list[Diagnostic]:
        if count < 2 or any(template.names for template in (self.content, *self.attach)):
            return []
        text = f"The content has no placeholder, so every task asks the same. The columns are {listing(table.columns)}."
        return [warning("SAME_PROMPT", text)]

    def doubled_braces(self, table: InputTable, **where: object) -> list[Diagnostic]:
        return doubled_braces(self._templates, (INDEX, *table.columns), **where)

    def _columns(self, row: Row) -> dict[str, str | None]:
        """Returns the column for each placeholder."""
        if (columns := self._columns_by_shape.get(shape := tuple(row.values))) is None:
            columns = {name: column_for(name, shape) for name in self._names}
            for name, column in columns.items():
                if column is None and folded(name) != INDEX:
                    cause = f"The row has no value for {{{name}}}; its keys are {listing(shape)}."
                    raise Failure("INVALID_ROWS", cause, "Add the key, with null if it is to be empty.")
            if len(self._columns_by_shape) < _MOST_SHAPES:
                self._columns_by_shape[shape] = columns
        return columns

    def texts(self, row: Row, position: int) -> dict[str, str]:
        """Returns what stands for each placeholder."""
        columns = self._columns(row).items()
        return {name: str(position) if column is None else _text(row, column) for name, column in columns}

    def record(self, row: Row, position: int) -> dict[str, Any]:
        """Returns the row's batch object."""
        try:
            return self.record_of(self.texts(row, position))
        except Failure as failure:
            raise failure.within(row.place) from None

    def portable_record(self, row: Row, position: int) -> dict[str, Any]:
        """Returns the record that chooses a shard, which is the same wherever the matches are kept."""
        matched = row if row.match is None else row._replace(values={**row.values, "path": row.match})
        record = self.record(matched, position)
        record.pop("check", None)  # like any other setting
        return record if row.match is None else {**record, "attach": [row.match, *record["attach"]]}

    def record_of(self, texts: dict[str, str]) -> dict[str, Any]:
        paths = [template.render(texts) for template in self.attach]
        if not all(map(str.strip, paths)):
            raise Failure("INVALID_ROWS", "The path for --attach is empty.", "Fill it in, or remove the row.")
        content = self.content.render(texts)
        if not content.strip():
            cause = "The row leaves the content empty."
            raise Failure("MISSING_CONTENT", cause, "Fill it in, or remove the row.")
        record = {"content": content, "name": self._name and self._name.render(texts), "attach": paths}
        return {**record, "check": self._command.render_command(texts)} if self._command else record


def _text(row: Row, column: str) -> str:
    value = row.values[column]
    if isinstance(value, float) and row.spelled:
        value = row.spelled[column]
    return codec.cell_text(value)
