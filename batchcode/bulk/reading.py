"""Holds the caller's files, and reads the JSON values in them."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.documents.text import UNICODE, Encoding, decode
from batchcode.failure import Failure

_scan = json.JSONDecoder().raw_decode


class Document(NamedTuple):
    """Holds the text of one of the caller's files."""

    text: str
    origin: str  # what messages call it
    extension: str = ""


class InputFile(NamedTuple):
    """Holds the bytes of one of the caller's files, or of standard input."""

    data: bytes
    origin: str
    extension: str = ""

    def decoded(self, encoding: Encoding = UNICODE) -> Document:
        return Document(decode(self.data, self.origin, encoding), self.origin, self.extension)


class Item(NamedTuple):
    """Holds one JSON value of a file."""

    value: Any
    place: str  # for messages


def is_sequence(document: Document) -> bool:
    """Says whether it is objects one after another, as in JSON Lines, and not one array."""
    return bool(re.match(r"\s*\{", document.text))


def pieces(document: Document) -> Iterator[tuple[str, int]]:
    """Yields the source of each value of a sequence, and the line on which it starts."""
    text, line, start, end = document.text, 1, 0, 0
    next_value = re.compile(r"[^\s\ufeff]").search  # files joined by cat keep their byte-order marks
    while found := next_value(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            end = _scan(text, start)[1]
        except (ValueError, RecursionError):
            # The strict parser will say why. A line that is cut short must not be blamed on the next one.
            end = text.find("\n{", start)
            end = len(text) if end < 0 else end
        yield text[start:end].rstrip(), line


def _line(source: str, origin: str, line: int, as_rows: bool) -> Item:
    place = f"{origin}, line {line}"
    return Item(codec.parse_input(source, f"{place},", line, as_rows), place)


def json_items(document: Document, noun: str, as_rows: bool = False) -> list[Item]:
    """Returns the members of a JSON array, or the values of JSON Lines. Other JSON has none."""
    origin = document.origin
    if is_sequence(document):
        return [_line(source, origin, line, as_rows) for source, line in pieces(document)]
    values = codec.parse_input(document.text, origin, as_rows=as_rows)
    if not isinstance(values, list):
        return []
    return [Item(value, f"{noun} {number}") for number, value in enumerate(values, 1)]


def _with_plain_keys(item: Item) -> Item:
    """Turns `Fork From` into `fork_from`, as a list from a spreadsheet may spell it so."""
    if not isinstance(item.value, dict) or all(key.islower() and " " not in key for key in item.value):
        return item
    record = {"_".join(key.lower().split()): value for key, value in item.value.items()}
    if len(record) < len(item.value):
        cause = f"{item.place}: two of its keys differ only in case or spaces."
        raise Failure("INVALID_TASK", cause, "Remove one of them.")
    return item._replace(value=record)


def task_items(document: Document) -> list[Item]:
    return [_with_plain_keys(item) for item in json_items(document, "Task")]
