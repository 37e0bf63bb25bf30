"""Reads a file of any kind that a model can be given: as its text, or as a picture or a PDF."""

import io
from collections.abc import Iterable, Sequence
from typing import BinaryIO, NamedTuple

from batchcode import codec
from batchcode.deadline import Deadline
from batchcode.documents.blobs import Blob
from batchcode.documents.kinds import PDF, PLAIN_TEXT, START_BYTES, ZIP, is_named_like_a_document, kind_of
from batchcode.documents.text import MAX_TASK_BYTES, UNICODE, Encoding, decode, read_stream, too_large
from batchcode.failure import Diagnostic, Failure, warning

MAX_FILE_BYTES = 256 << 20  # of a picture, a PDF or an Office file


class Content(NamedTuple):
    """Holds a file's text, or else its bytes and what they are."""

    text: str = ""
    warnings: Sequence[Diagnostic] = ()  # about what the text leaves out
    blob: Blob | None = None
    data: bytes = b""


def read_content(
    stream: BinaryIO, origin: str, encoding: Encoding = UNICODE, deadline: Deadline | None = None
) -> Content:
    """Raises Failure if the file cannot be given to a model. A PDF is not looked into yet."""
    kind = kind_of(start := stream.read(START_BYTES), origin)
    data = read_stream(stream, origin, MAX_TASK_BYTES if kind == PLAIN_TEXT else MAX_FILE_BYTES, start)
    if kind == PLAIN_TEXT:
        return Content(decode(data, origin, encoding), _misnamed(data, origin))
    return _office_text(data, origin, deadline) if kind == ZIP else media_in(data, kind, origin)


def _misnamed(text: bytes, origin: str) -> list[Diagnostic]:
    """A download that has failed leaves nothing, or a web page, under the document's name."""
    if not is_named_like_a_document(origin):
        return []
    if not text:
        raise Failure("UNSUPPORTED_FILE", f"{origin} has no bytes.", "Download or save it again.")
    return [
        warning("MISNAMED_FILE", f"{origin} is plain text, whatever its name says, and is sent so. Check it.")
    ]


def media_in(data: bytes, kind: str, origin: str) -> Content:
    from batchcode.documents.pictures import picture_size

    return Content(
        blob=Blob.of(data, kind, *(() if kind == PDF else picture_size(data, kind, origin))), data=data
    )


def _office_text(data: bytes, origin: str, deadline: Deadline | None) -> Content:
    from batchcode.documents.office import MAX_UNPACKED_TEXT, WORD, Package

    if (package := Package(io.BytesIO(data), origin, MAX_UNPACKED_TEXT, deadline)).kind == WORD:
        from batchcode.documents.word import WordFile

        body = _joined((document := WordFile(package)).lines(), origin)
        parts = (document.margin("header"), body.rstrip(), "\n\n", document.margin("footer"))
        return Content(_joined(parts, origin), document.warnings())
    from batchcode.documents.workbook import Workbook

    text = _joined((book := Workbook(package)).lines(), origin)
    return Content(text, [*book.warnings(), *book.picture_warnings()])


def _joined(parts: Iterable[str], origin: str) -> str:
    text = io.StringIO()
    for part in parts:
        text.write(part)
        if text.tell() > MAX_TASK_BYTES:
            raise too_large(f"{origin}, as text,", MAX_TASK_BYTES)
    return codec.well_formed(text.getvalue().strip("\n"))
