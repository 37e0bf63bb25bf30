"""Remembers what a person has chosen in conversations: the last one, tools that need no yes, and trusted folders."""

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
        files.replace_unsynced(path, f"{session_id}\n".encode(), session_id)  # a sync would delay the answer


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


def trusted_folders(home: Home) -> dict[str, bool]:
    """Returns the person's answer for each folder. A damaged file has none, so they are asked again."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        document = codec.parse_stored(files.read(home.path("state", "trust.json")) or b"")
        if document["format"] == _FORMAT:
            return {folder: answer is True for folder, answer in document["folders"].items()}
    return {}


def remember_trust(home: Home, folder: str, is_trusted: bool) -> None:
    with suppress(OSError), files.locked(home.lock("trust")):  # then the person is asked again
        document = {"format": _FORMAT, "folders": {**trusted_folders(home), folder: is_trusted}}
        files.replace(home.path("state", "trust.json"), codec.encode_line(document))
