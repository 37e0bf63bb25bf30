"""Reads a local caller's attachments for the task parser, and warns of those that are empty."""

import os
import re
from collections.abc import Callable, Iterable

from batchcode import codec
from batchcode.documents.text import MAX_TASK_BYTES, UNICODE, Encoding, read_text
from batchcode.failure import Diagnostic, warning
from batchcode.tasks.task import Attachment, Prompt, Task


def attachment_reader(encoding: Encoding = UNICODE, folder: str = "") -> Callable[[str], Attachment]:
    """Returns a reader whose relative paths start at `folder`. Raises Failure if the encoding is unknown."""
    encoding.checked()

    def read(path: str) -> Attachment:
        located = os.path.join(folder, os.path.expanduser(path))
        return Attachment.of(path, read_text(located, MAX_TASK_BYTES, encoding, "The attachment"))

    return read


def _is_blank(attachment: Attachment) -> bool:
    return bool(re.fullmatch(r"<file .*>\n\s*</file>\n\n", attachment.markup))


def empty_attachments(tasks: Iterable[Task]) -> list[Diagnostic]:
    """Returns one warning that counts the tasks with an empty or blank attachment, if there are any."""
    attached = (task.action.attachments for task in tasks if isinstance(task.action, Prompt))
    found = [paths for files in attached if (paths := [file.path for file in files if _is_blank(file)])]
    if not found:
        return []
    paths = list(dict.fromkeys(path for paths in found for path in paths))
    shown = ", ".join(codec.shorten(path, 200) for path in paths[:3])
    more = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
    text = f"An attachment is empty or blank: {shown}{more}. Check the file, or leave it out."
    return [warning("EMPTY_ATTACHMENT", text, count=len(found))]
