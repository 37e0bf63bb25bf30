"""Reads a caller's files as attachments. Media and long texts are set aside, to be saved by hash on admission."""

import os
from typing import BinaryIO

from batchcode import codec
from batchcode.deadline import Deadline
from batchcode.documents.blobs import Blob, Blobs
from batchcode.documents.kinds import PDF, PLAIN_TEXT
from batchcode.documents.reading import Content, read_content
from batchcode.documents.text import UNICODE, Encoding, unreadable
from batchcode.failure import Failure
from batchcode.home import Home, locate
from batchcode.tasks.attachment import Attachment

_STORED_FROM = 1024  # characters; a shorter text takes less room in place than as a file of its own


class AttachmentReader:
    """Reads the files of one call. Making it raises Failure if the encoding is unknown."""

    def __init__(self, encoding: Encoding = UNICODE, folder: str = "", home: Home | None = None) -> None:
        """Relative paths start at `folder`."""
        self._encoding, self._folder, self._blobs = encoding.checked(), folder, Blobs(home or locate())

    def read(self, path: str) -> Attachment:
        located = os.path.join(self._folder, os.path.expanduser(path))
        origin = f"The attachment {codec.shorten(located, 500)}"
        try:
            with open(located, "rb") as file:
                content = read_content(file, origin, self._encoding)
        except OSError as error:
            raise unreadable(origin, error) from None
        return self._of_content(path, content, origin)

    def read_or_report(self, path: str) -> Attachment:
        """If the file cannot be read, returns an attachment that says why, which fails its own task alone."""
        try:
            return self.read(path)
        except Failure as failure:
            return Attachment.unreadable(path, failure)

    def read_open(self, path: str, file: BinaryIO) -> Attachment:
        origin = f"The attachment {codec.shorten(path, 500)}"
        return self._of_content(path, read_content(file, origin, self._encoding), origin)

    def of_text(self, path: str, text: str) -> Attachment:
        whole = Attachment.of(path, text)
        if len(text) < _STORED_FROM or whole.is_blank:
            return whole
        blob = Blob.of(data := codec.utf8(text), PLAIN_TEXT)
        return Attachment.of_blob(path, blob, self._blobs.spool(blob, data))._replace(digest=whole.key)

    def _of_content(self, path: str, content: Content, origin: str) -> Attachment:
        if not (blob := content.blob):
            return self.of_text(path, content.text)._replace(problem=next(iter(content.warnings), None))
        if blob.type == PDF and not self._blobs.has(blob):  # one that is stored has passed before
            from batchcode.documents.pdf import Pdf

            Pdf(lambda: content.data, origin).facts(Deadline(float("inf")))
        return Attachment.of_blob(path, blob, self._blobs.spool(blob, content.data))
