"""Lets a person write a message in their own editor."""

import os
import subprocess
import tempfile

from batchcode import codec
from batchcode.chat.messages import Edited, Notice
from batchcode.documents.text import MAX_TASK_BYTES, read_text
from batchcode.failure import Failure, as_failure


def edit_outside(text: str) -> Edited | Notice:
    command = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        with tempfile.TemporaryDirectory(prefix="batchcode-") as folder:
            with open(path := f"{folder}/message.md", "wb") as file:
                file.write(codec.utf8(text))
            # The variable may hold arguments, so a shell reads it, as for git.
            if status := subprocess.call(["sh", "-c", f'{command} "$1"', "sh", path]):
                return Notice(
                    f"The editor {command} ended with status {status}, so your text is as it was.", "error"
                )
            return Edited(read_text(path, MAX_TASK_BYTES).rstrip("\n"))
    except (Failure, OSError) as error:
        return Notice.of(as_failure(error).diagnostic())
