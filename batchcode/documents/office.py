"""Reads the XML parts of a .docx or .xlsx file as streams, within limits on size and memory."""

import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from batchcode import codec
from batchcode.deadline import Deadline
from batchcode.documents.kinds import save_as
from batchcode.documents.text import too_large
from batchcode.failure import Failure

MAX_UNPACKED_ROWS, MAX_UNPACKED_TEXT = 2 << 30, 256 << 20  # of all XML in a file that is read as such
WORD, WORKBOOK = "document", "workbook"  # the root elements of their main parts
_MOST_BYTES, _MOST_ELEMENTS, _DEEPEST = 64 << 20, 1_000_000, 200  # of what is held at once: a table or a row
_MOST_RATIO, _ANY_RATIO_BYTES = 500, 16 << 20  # only a part that repeats one thing packs so well
_BLOCK_BYTES = 1 << 16
_NOT_PLAIN = "a part is not the plain XML that Office writes"
_OTHER_PROGRAMS = {  # a member that shows which program wrote the file, and the ending that it gives it
    "xl/workbook.bin": ".xlsb",
    "ppt/presentation.xml": ".pptx",
    "index/document.iwa": ".key",
}
_OPEN_DOCUMENTS = {b"spreadsheet": ".ods", b"text": ".odt", b"presentation": ".odp"}
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ParseError,
    EOFError,
    OverflowError,
    ValueError,
    LookupError,
    NotImplementedError,
)


class Relation(NamedTuple):
    """Points from one part of a file to another."""

    kind: str  # the last word of its type, such as `styles`
    part: str


def attribute(element: Element | None, name: str = "val") -> str | None:
    """Returns an attribute in any namespace, as the strict and the usual form of Office XML differ in those."""
    if element is None:
        return None
    return next((value for key, value in element.items() if _local(key) == name), None)


class Package:
    """Holds an open Office file. Its elements' tags have no namespace."""

    def __init__(self, stream: IO[bytes], origin: str, limit: int, deadline: Deadline | None = None) -> None:
        """Raises Failure unless it is a Word file or a workbook, with at most `limit` bytes of XML."""
        self.origin, self._limit, self._unpacked = origin, limit, 0
        self._deadline = deadline or Deadline(float("inf"))
        with self.reading():
            self._zip = zipfile.ZipFile(stream)
            members = self._zip.infolist()
            self._members = {each.filename.replace("\\", "/").lower(): each for each in members}
            if any(each.flag_bits & 1 for each in members):
                raise Failure("UNSUPPORTED_FILE", f"{origin} is an encrypted ZIP file.", "Unpack it first.")
            self._refuse_other_programs()
            main = (each.part for each in self.relations("").values() if each.kind == "officeDocument")
            self.main = next(main, "")
            self.kind = next((each.tag for _, each in self._events(self.main)), "") if self.main else ""
        if self.kind not in (WORD, WORKBOOK):
            cause = f"{origin} is a ZIP file, but no Word file or workbook."
            raise Failure("UNSUPPORTED_FILE", cause, "Unpack it, or save it as .docx, .xlsx or a PDF.")
        if sum(each.file_size for name, each in self._members.items() if name.endswith(".xml")) > limit:
            raise too_large(f"{origin}, unpacked,", limit)

    def _refuse_other_programs(self) -> None:
        ending = next((ending for name, ending in _OTHER_PROGRAMS.items() if name in self._members), "")
        if "mimetype" in self._members:
            with self._zip.open(self._members["mimetype"]) as member:
                ending = _OPEN_DOCUMENTS.get(member.read(100).partition(b"opendocument.")[2], ending)
        if ending:
            cause = f"{self.origin} is in a format that is not read."
            raise Failure("UNSUPPORTED_FILE", cause, save_as(self.origin) or save_as(f"file{ending}"))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Reports whatever a malformed file makes the code in the block raise."""
        try:
            yield
        except _DAMAGE as error:
            reason = (
                "a part is missing" if isinstance(error, LookupError) else codec.one_line(str(error), 120)
            )
            cause = f"{self.origin} is a damaged Office or ZIP file: {reason or 'it is cut short'}."
            raise Failure("UNSUPPORTED_FILE", cause, "Open it in its program, and save it again.") from None

    def relations(self, part: str) -> dict[str, Relation]:
        """Returns the parts that one points to, by ID."""
        folder, name = posixpath.split(part)
        if (listing := posixpath.join(folder, "_rels", f"{name}.rels")) not in self._members:
            return {}
        found = {}
        for each in self.elements(listing, 1):
            target = posixpath.normpath(
                posixpath.join("/", folder, each.get("Target", "").replace("\\", "/"))
            )
            target = min(
                (target[1:].lower(), unquote(target[1:]).lower()), key=lambda it: it not in self._members
            )
            if target in self._members:
                found[each.get("Id", "")] = Relation(each.get("Type", "").rpartition("/")[2], target)
        return found

    def related(self, kind: str, depth: int) -> Iterator[Element]:
        """Yields elements of the main part's styles, footnotes or the like, or none if it has no such part."""
        parts = [each.part for each in self.relations(self.main).values() if each.kind == kind]
        return self.elements(parts[0], depth) if parts else iter(())

    def elements(self, part: str, depth: int) -> Iterator[Element]:
        """Yields each element that lies so far below the root, whole, and then lets go of it."""
        parents: list[Element] = []
        for is_start, element in self._events(part, depth):
            if is_start:
                parents.append(element)
                continue
            parents.pop()
            if len(parents) == depth:
                yield element
            if parents:
                parents[-1].remove(element)

    def _events(self, part: str, depth: int = 0) -> Iterator[tuple[bool, Element]]:
        """Yields the starts and ends of the elements down to this depth."""
        parser: XMLPullParser[Element] = XMLPullParser(("start", "end"))
        tags: dict[str, str] = {}
        level = held_bytes = held = 0
        for block in self._blocks(part):
            parser.feed(block) if block else parser.close()
            held_bytes += len(block)
            for event, element in parser.read_events():  # type: ignore[misc]
                assert isinstance(element, Element)
                if event == "start":
                    level, held = level + 1, held + 1
                    element.tag = tags.get(element.tag) or tags.setdefault(element.tag, _local(element.tag))
                    if level > _DEEPEST:
                        raise ValueError(f"it is nested deeper than {_DEEPEST}")
                    if level <= depth + 1:
                        yield True, element
                elif (level := level - 1) <= depth:
                    held_bytes = held = 0
                    yield False, element
            if not tags:  # no element has begun in the first block, so a later one could declare entities
                raise ValueError(_NOT_PLAIN)
            if held_bytes > _MOST_BYTES or held > _MOST_ELEMENTS or len(tags) > _MOST_ELEMENTS // 100:
                cause = (
                    f"{self.origin} has a table, paragraph or row of over 64 MiB or a million XML elements."
                )
                raise Failure("INPUT_TOO_LARGE", cause, "Split it up.")

    def _blocks(self, part: str) -> Iterator[bytes]:
        """Yields a part's bytes, and then none. zipfile reads no more than the size that is checked here."""
        if (member := self._members[part]).file_size > self._limit:
            raise too_large(f"{self.origin}, unpacked,", self._limit)
        if member.file_size > max(_ANY_RATIO_BYTES, _MOST_RATIO * member.compress_size):
            cause = f"{self.origin} has a part that unpacks to over {_MOST_RATIO} times its size."
            raise Failure("INPUT_TOO_LARGE", cause, "Open it in its program, and save it again.")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others unpack unbounded
            raise ValueError("it is packed in a way that Office does not use")
        with self._zip.open(member) as stream:
            block = stream.read(_BLOCK_BYTES)
            if b"<!ENTITY" in block.replace(b"\0", b""):
                raise ValueError(_NOT_PLAIN)
            while block:
                self._deadline.check()
                self._unpacked += len(block)
                if self._unpacked > 2 * self._limit:  # many sheets or headers can be one and the same part
                    raise too_large(f"{self.origin}, unpacked,", self._limit)
                yield block
                block = stream.read(_BLOCK_BYTES)
        yield b""


def _local(tag: str) -> str:
    return tag.rpartition("}")[2]
