"""Reads a caller's files as attachments. Media and long texts are saved by hash only on admission."""

import os
from functools import partial
from typing import BinaryIO

from batchcode import codec
from batchcode.deadline import Deadline
from batchcode.documents.blobs import Blob, Blobs, Load
from batchcode.documents.kinds import PDF, PLAIN_TEXT
from batchcode.documents.reading import MAX_FILE_BYTES, Content, read_content
from batchcode.documents.text import UNICODE, Encoding, read_bytes, unreadable
from batchcode.failure import Failure
from batchcode.home import Home, locate
from batchcode.tasks.attachment import Attachment, read_or_report

_STORED_FROM = 1024  # characters; a shorter text takes less room in place than as a file of its own


class AttachmentReader:
    """Reads the files of one call. Making it raises Failure if the encoding is unknown."""

    def __init__(self, encoding: Encoding = UNICODE, folder: str = "", home: Home | None = None) -> None:
        """Relative paths start at `folder`."""
        self._encoding, self._folder, self._blobs = encoding.checked(), folder, Blobs(home or locate())

    def read(self, path: str) -> Attachment:
        located = os.path.join(self._folder, os.path.expanduser(path))
        origin = f"The attachment {codec.shorten(located, 500)}"
        if "\0" in path:
            raise Failure(
                "INVALID_ARGUMENT", f"The path {codec.shorten(ascii(path), 200)} has a NUL.", "Correct it."
            )
        try:
            with open(located, "rb") as file:
                content = read_content(file, origin, self._encoding)
        except OSError as error:
            raise unreadable(origin, error) from None
        # A folder of photos fits neither memory nor a second copy, so each is read again when it is saved.
        again = partial(_read_again, os.path.abspath(located), content.blob) if content.blob else None
        return self._of_content(path, content, origin, again if os.path.isfile(located) else None)

    def read_or_report(self, path: str) -> Attachment:
        return read_or_report(self.read, path)

    def read_open(self, path: str, file: BinaryIO) -> Attachment:
        origin = f"The attachment {codec.shorten(path, 500)}"
        return self._of_content(path, read_content(file, origin, self._encoding), origin)

    def of_text(self, path: str, text: str) -> Attachment:
        whole = Attachment.of(path, text)
        if len(text) < _STORED_FROM or whole.is_blank:
            return whole
        blob = Blob.of(data := codec.utf8(text), PLAIN_TEXT)
        return Attachment.of_blob(path, blob, self._blobs.spool(blob, data))._replace(digest=whole.key)

    def _of_content(self, path: str, content: Content, origin: str, load: Load | None = None) -> Attachment:
        if not (blob := content.blob):
            return self.of_text(path, content.text)._replace(problems=tuple(content.warnings))
        if blob.type == PDF and not self._blobs.has(blob):  # one that is stored has passed before
            from batchcode.documents.pdf import Pdf

            Pdf(lambda: content.data, origin).facts(Deadline(float("inf")))
        return Attachment.of_blob(path, blob, load or self._blobs.spool(blob, content.data))


def _read_again(path: str, blob: Blob) -> bytes:
    if codec.digest(data := read_bytes(path, MAX_FILE_BYTES, "The attachment")) != blob.sha256:
        cause = f"The attachment {codec.shorten(path, 500)} has changed since this call read it."
        raise Failure("LOCAL_OPERATION_FAILED", cause, "Repeat the command.")
    return data
