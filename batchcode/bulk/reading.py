"""Holds the caller's files, and reads the JSON values in them one at a time."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

from batchcode import codec
from batchcode.documents.text import UNICODE, Encoding, decode_blocks, unreadable
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.store.line_file import spooled

_BLOCK_BYTES = 1 << 20
_LONGEST_WORD = 16  # of JSON, such as -Infinity or an escaped pair of surrogates
_scan = json.JSONDecoder().raw_decode
_next_sign = re.compile(r"[^\s\ufeff]").search  # files joined by cat keep their byte-order marks


class Document(NamedTuple):
    """Holds the text of one of the caller's files."""

    text: str
    origin: str  # what messages call it


class InputFile(NamedTuple):
    """Reads one of the caller's files as often as needed, never all at once."""

    stream: IO[bytes]  # which can seek
    origin: str
    extension: str = ""
    encoding: Encoding = UNICODE
    sheet: str | None = None  # of a workbook

    def raw_blocks(self) -> Iterator[bytes]:
        offset = 0
        while self.stream.seek(offset) == offset and (block := self.stream.read(_BLOCK_BYTES)):
            offset += len(block)
            yield block

    def blocks(self) -> Iterator[str]:
        return decode_blocks(self.raw_blocks(), self.origin, self.encoding)

    def lines(self) -> Iterator[str]:
        unended: list[str] = []
        for block in self.blocks():
            whole, end, rest = block.rpartition("\n")
            if end:
                yield from io.StringIO("".join((*unended, whole, end)))
                unended = []
            unended.append(rest)
        yield from filter(None, ["".join(unended)])

    def decoded(self) -> Document:
        return Document("".join(self.blocks()), self.origin)


@contextmanager
def copied(home: Home, stream: IO[bytes], origin: str) -> Iterator[InputFile]:
    """Reads a stream to its end, into a nameless file."""
    with spooled(home, iter(partial(stream.read, _BLOCK_BYTES), b"")) as copy:
        yield InputFile(copy, origin)


@contextmanager
def opened(home: Home, path: str) -> Iterator[InputFile]:
    """Opens a file of any size. A pipe is copied, as it can be read only once."""
    with ExitStack() as held:
        try:
            stream = held.enter_context(open(os.path.expanduser(path), "rb"))
        except OSError as error:
            raise unreadable(f"The file {codec.shorten(path, 500)}", error) from None
        file = (
            InputFile(stream, path) if stream.seekable() else held.enter_context(copied(home, stream, path))
        )
        yield file._replace(extension=os.path.splitext(path)[1].lower())


class Item(NamedTuple):
    """Holds one JSON value of a file."""

    value: Any
    place: str  # for messages
    source: str = ""


class _Cursor:
    """Moves through JSON text that comes in blocks, and keeps only what it has not passed."""

    def __init__(self, blocks: Iterable[str]) -> None:
        self._blocks, self._text, self._at = iter(blocks), "", 0
        self.line, self.column = 1, 0

    def _read_more(self) -> bool:
        """Doubles what is ahead, so that a long value is not scanned anew for every block."""
        parts, size = [self._text[self._at :]], 0
        while size <= len(parts[0]) and (block := next(self._blocks, None)) is not None:
            parts.append(block)
            size += len(block)
        if size:
            self._text, self._at = "".join(parts), 0
        return bool(size)

    def take(self, count: int) -> str:
        passed = self._text[self._at : self._at + count]
        breaks, self._at = passed.count("\n"), self._at + count
        self.line += breaks
        self.column = len(passed.rpartition("\n")[2]) + (0 if breaks else self.column)
        return passed

    def next_sign(self) -> str:
        """Skips space, and returns the character that follows it; nothing at the end."""
        while not (found := _next_sign(self._text, self._at)):
            if not self._read_more():
                return ""
        self.take(found.start() - self._at)
        return found[0]

    def take_value(self) -> str:
        """Returns the source of the next value, which may be malformed."""
        while True:
            try:
                return self.take(_scan(self._text, self._at)[1] - self._at)
            except (ValueError, RecursionError) as error:
                may_be_cut = getattr(error, "pos", 0) > len(self._text) - _LONGEST_WORD
                if not ((may_be_cut or "Unterminated" in str(error)) and self._read_more()):
                    # The strict parser will say why. A line that is cut short must not be blamed on the next one.
                    end = self._text.find("\n{", self._at)
                    return self.take((len(self._text) if end < 0 else end) - self._at).rstrip()


def _sequence(cursor: _Cursor, origin: str, as_rows: bool) -> Iterator[Item]:
    while cursor.next_sign():
        line, source = cursor.line, cursor.take_value()
        place = f"{origin}, line {line}"
        yield Item(codec.parse_input(source, f"{place},", line, as_rows), place, source)


def _members(cursor: _Cursor, origin: str, noun: str, as_rows: bool) -> Iterator[Item]:
    cursor.take(1)
    number = 0
    while (sign := cursor.next_sign()) != "]":
        if number and not (sign == "," and cursor.take(1)):
            raise _malformed(cursor, origin, "Expecting ',' delimiter")
        if cursor.next_sign() in ("", "]", ","):
            raise _malformed(cursor, origin, "Expecting value")
        number, line, column, source = number + 1, cursor.line, cursor.column, cursor.take_value()
        try:
            value = codec.parse(source, as_rows)
        except ValueError:
            value = codec.parse_input(" " * column + source, origin, line, as_rows)  # to name the true column
        yield Item(value, f"{noun} {number}", source)
    if cursor.take(1) and cursor.next_sign():
        raise _malformed(cursor, origin, "Extra data")


def _malformed(cursor: _Cursor, origin: str, reason: str) -> Failure:
    cause = f"{origin} is not valid JSON: {reason} at line {cursor.line}, column {cursor.column + 1}."
    return Failure("INVALID_JSON", cause, "Correct it and try again.")


def json_items(blocks: Iterable[str], origin: str, noun: str, as_rows: bool = False) -> Iterator[Item]:
    """Yields the members of a JSON array, or the values of JSON Lines. Other JSON has none."""
    cursor = _Cursor(blocks)
    if (sign := cursor.next_sign()) == "{":
        yield from _sequence(cursor, origin, as_rows)
    elif sign == "[":
        yield from _members(cursor, origin, noun, as_rows)
    elif sign or not as_rows:
        codec.parse_input(cursor.take_value(), origin, cursor.line, as_rows)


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
    return list(map(_with_plain_keys, json_items([document.text], document.origin, "Task")))
