"""Marks sessions as deleted while the disk has no room for a new index."""

import os
import re

from batchcode import files
from batchcode.home import Home

DELETED, ERASED = "deleted", "erased"  # the text of an erased session has yet to leave the batch records
_NAME = rf"s_[0-9a-f]{{32}}\.({DELETED}|{ERASED})"


def path(home: Home, session_id: str, kind: str) -> str:
    return home.path(f"{session_id}.{kind}")  # not in a folder, as there may be no room to make one


def find(home: Home) -> dict[str, str]:
    """Returns the kind of each tombstone by its session's ID."""
    return dict(name.split(".") for name in files.list_folder(home.root) if re.fullmatch(_NAME, name))


def place(home: Home, session_id: str, kind: str, *, create: bool = True) -> bool:
    """Renames one of the session's files to its tombstone, which takes no room, and says whether it has one."""
    own = (home.path("session", session_id, name) for name in ("info.json", "config.json", "journal.jsonl"))
    if os.path.lexists(path(home, session_id, ERASED)):
        return True
    if spare := next(filter(os.path.lexists, (home.lock(session_id), *own)), None):
        os.replace(spare, path(home, session_id, kind))
    elif create:
        files.write(path(home, session_id, kind), b"")
    return create or bool(spare)
