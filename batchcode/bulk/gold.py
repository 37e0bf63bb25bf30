"""Judges an answer against the known one in its row, which is called its gold."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.bulk.cells import date_in, numbers_in, plain_text, truth_in
from batchcode.bulk.templates import column_for, folded, known_column, listing
from batchcode.failure import Failure
from batchcode.schema.schema import schema_of
from batchcode.tasks.result import Result
from batchcode.tasks.votes import normal_form

WHOLE = "answer"


def _is_same_text(answer: object, gold: object) -> bool:
    one, other = (plain_text(each).removesuffix(".") for each in (answer, gold))
    if re.fullmatch(r"\d{4}-\d\d-\d\d", one):
        return one == date_in(other)
    if one == other or any(re.match("0[0-9]", each) for each in (one, other)):  # 007 is no 7
        return one == other
    return not set(numbers_in(one)).isdisjoint(numbers_in(other))


def _parsed(gold: object) -> object:
    with suppress(ValueError):
        return codec.parse(gold) if isinstance(gold, str) else gold
    return gold


def is_same(answer: Any, gold: object) -> bool:
    """Reads the gold as whatever type the answer has. The order of a list does not count."""
    if isinstance(answer, bool):
        return answer is truth_in(gold)
    if isinstance(answer, (int, float)):
        return numbers_in(answer)[0] in numbers_in(gold)
    if isinstance(answer, dict):
        return normal_form(answer) == normal_form(_parsed(gold))
    if isinstance(answer, list):
        items = (
            items if isinstance(items := _parsed(gold), list) else re.split("[,;|\n]", codec.cell_text(gold))
        )
        wanted, given = ({plain_text(item).strip("[]'") for item in each} - {""} for each in (items, answer))
        return wanted == given
    return answer is not None and _is_same_text(answer, gold)


def fields_of(schema: str | None) -> dict[str, Mapping[str, Any]]:
    """Returns what the schema says of each field. An answer that has none is the one field `answer`."""
    root = schema_of(schema).parsed.root if schema else {}
    root, names = root if isinstance(root, dict) else {}, schema_of(schema).properties() if schema else []
    nodes = {name: root.get("properties", {}).get(name) for name in names} or {WHOLE: root}
    return {name: node if isinstance(node, dict) else {} for name, node in nodes.items()}


def _kinds_of(node: Mapping[str, Any]) -> set[str]:
    return {kinds} if isinstance(kinds := node.get("type", ()), str) else set(kinds) - {"null"}


def labels_of(node: Mapping[str, Any]) -> list[Any]:
    values = [True, False] if _kinds_of(node) == {"boolean"} else node.get("enum", ())
    return [value for value in values if value is not None]


class Verdict(NamedTuple):
    """Compares one field of a row's answer with its gold."""

    field: str
    gold: str  # spelled as the label that it means, if the field has labels
    answer: str | None  # None if the row has failed
    is_right: bool


class GoldField:
    """Knows the column that has one field's gold, and the values that the field can take."""

    def __init__(self, name: str, column: str, node: Mapping[str, Any], is_whole: bool) -> None:
        self.name, self.column, self._node, self._is_whole = name, column, node, is_whole
        self._kinds, self._values = _kinds_of(node), labels_of(node)
        self.labels = list(map(codec.cell_text, self._values))
        self._by_spelling = {folded(label): label for label in self.labels}

    def _label_for(self, gold: object) -> str | None:
        if (text := codec.cell_text(gold).strip()) in self.labels:
            return text
        alike = (codec.cell_text(value) for value in self._values if is_same(value, gold))
        return self._by_spelling.get(folded(text)) or next(alike, None)

    def can_match(self, gold: str) -> bool:
        """Says whether any valid answer could equal the gold of a verdict."""
        if self.labels:
            return gold in self.labels
        if self._node.get("format") == "date":
            return bool(date_in(gold))
        return not (self._kinds and self._kinds <= {"number", "integer"}) or bool(numbers_in(gold))

    @property
    def wanted(self) -> str:
        """Says what its gold has to be."""
        if self.labels:
            return "one of the labels"
        return (
            "a date with one reading, such as 2026-05-03"
            if self._node.get("format") == "date"
            else "a number"
        )

    def gold_in(self, row: Mapping[str, Any]) -> str:
        """Returns nothing if the row has none."""
        text = codec.cell_text(row.get(self.column)).strip()
        return (self._label_for(text) if self.labels and text else None) or text

    def verdict(self, gold: str, result: Result) -> Verdict:
        if result.status != "completed":
            return Verdict(self.name, gold, None, False)
        parts = result.answer if isinstance(result.answer, dict) else {}
        text = codec.cell_text(answer := result.answer if self._is_whole else parts.get(self.name))
        return Verdict(self.name, gold, text, text == gold if self.labels else is_same(answer, gold))


def _pairs(specs: Sequence[str], columns: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields each field, which may be empty, with its column. A column's own name may hold a comma or an =."""
    for spec in specs:
        for part in [spec] if column_for(spec, columns) else spec.split(","):
            field, _, column = ("", "", part) if column_for(part, columns) else part.rpartition("=")
            yield field.strip(), known_column(column.strip(), columns, "--gold")


class Gold:
    """Judges whole rows. Making it raises Failure if a column or a field is unknown."""

    def __init__(self, specs: Sequence[str], columns: Sequence[str], schema: str | None) -> None:
        nodes, is_whole = fields_of(schema), not (schema and schema_of(schema).properties())
        fields, self.fields = list(nodes), dict[str, GoldField]()
        for field, column in _pairs(specs, columns):
            name = column_for(field or column, fields) or (fields[0] if not (field or fields[1:]) else None)
            if not name or name in self.fields:
                cause = (
                    f"--gold names the field {name} twice."
                    if name
                    else "--gold names no field of the answer."
                )
                hint = f"Write FIELD=COLUMN, once for each field. The fields are {listing(fields)}."
                raise Failure("INVALID_ARGUMENT", cause, hint)
            self.fields[name] = GoldField(name, column, nodes[name], is_whole)
        self.columns = [field.column for field in self.fields.values()]

    def is_in(self, row: Mapping[str, Any]) -> bool:
        return any(field.gold_in(row) for field in self.fields.values())

    def verdicts(self, row: Mapping[str, Any], result: Result) -> list[Verdict]:
        """Returns one for each field that has gold, and none for a row that has not had its turn."""
        known = ((field, field.gold_in(row)) for field in self.fields.values() if result.has_had_its_turn)
        return [field.verdict(gold, result) for field, gold in known if gold]

    def is_right(self, row: Mapping[str, Any], result: Result) -> bool | None:
        verdicts = self.verdicts(row, result)
        return all(each.is_right for each in verdicts) if verdicts else None
