"""Remembers what a person has chosen in conversations: the last one, and the tools that need no yes again."""

import os
from contextlib import suppress

from batchcode import codec, files
from batchcode.home import Home
from batchcode.store.folder import Folder
from batchcode.store.index import is_id

_FORMAT = 1


def last_conversation(home: Home) -> str | None:
    session_id = (files.read(home.path("state", "last-conversation")) or b"").decode(errors="replace").strip()
    return session_id if is_id(session_id) else None


def remember_conversation(home: Home, session_id: str) -> None:
    with suppress(OSError):  # the run's own save reports a full disk
        path = home.path("state", "last-conversation")
        files.write(draft := f"{path}.{session_id}.draft", f"{session_id}\n".encode())
        os.replace(draft, path)  # not synced, as that would delay the answer


def approved_tools(folder: Folder) -> list[str]:
    """A damaged file approves nothing, so the person is asked again."""
    with suppress(ValueError, LookupError, TypeError):
        document = codec.parse_stored(files.read(folder.approvals) or b"")
        if document["format"] == _FORMAT and isinstance(document["tools"], list):
            return document["tools"]
    return []


def approve_tool(folder: Folder, tool: str) -> None:
    with suppress(OSError):  # then the person is asked again
        document = {"format": _FORMAT, "tools": [*approved_tools(folder), tool]}
        files.replace(folder.approvals, codec.encode_line(document))
