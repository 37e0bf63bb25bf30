"""Reads a local caller's attachments for the task parser."""

import os
from collections.abc import Callable

from batchcode.documents.text import MAX_TASK_BYTES, UNICODE, Encoding, read_text
from batchcode.tasks.task import Attachment


def attachment_reader(encoding: Encoding = UNICODE, folder: str = "") -> Callable[[str], Attachment]:
    """Returns a reader whose relative paths start at `folder`. Raises Failure if the encoding is unknown."""
    encoding.checked()

    def read(path: str) -> Attachment:
        located = os.path.join(folder, os.path.expanduser(path))
        return Attachment.of(path, read_text(located, MAX_TASK_BYTES, encoding, "The attachment"))

    return read
