"""Makes changes to the index and to session folders together, and completes them after a kill."""

from collections.abc import Mapping
from typing import Any

from batchcode import codec, files
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.store.folder import Folder
from batchcode.store.index import Index
from batchcode.store.worktree import Worktree


def _path(home: Home) -> str:
    return home.path("state", "index-transaction.json")


def transact(home: Home, change: Mapping[str, Any]) -> None:
    files.replace(_path(home), codec.encode_line(change))
    _apply(home, change)


def finish_transaction(home: Home) -> None:
    data = files.read(_path(home))
    if data is not None:
        try:
            _apply(home, codec.parse_stored(data))
        except (ValueError, LookupError, TypeError):
            hint = "Move it away to give up that one create, rename or delete."
            raise Failure("JOURNAL_CORRUPT", f"{_path(home)} is damaged.", hint) from None


def pending_index(home: Home) -> Index | None:
    """Returns the index of a transaction that could not be completed, less the sessions that it has yet to write."""
    if (data := files.read(_path(home))) is None:
        return None
    change = codec.parse_stored(data)
    created = (Folder(home, entry["id"]) for entry in change.get("entries", ()))
    return Index(home, change["index"]).without(each.id for each in created if not each.is_written())


def _apply(home: Home, change: Mapping[str, Any]) -> None:
    index = Index(home, change["index"])
    if change["op"] not in ("create", "rename", "delete"):
        raise ValueError
    keys = (change["id"], *change.get("also", ())) if change["op"] == "delete" else ()
    deleted = [Folder(home, key) for key in keys]
    for entry in change["entries"] if change["op"] == "create" else ():
        documents = {"config.json": entry["conf"], "ctx.json": entry["ctx"], "info.json": entry["info"]}
        Folder(home, entry["id"]).write_documents(documents)
    files.replace_all([index.content()])
    for folder in deleted:
        Worktree(home, folder.id).remove()
        files.remove_tree(folder.path)
        files.remove(folder.write_lock)
        files.remove(folder.run_lock)
    files.remove(_path(home))
    files.sync([home.path("state")])  # were it to come back after a power cut, it would undo later changes
