"""Makes changes to the index and to session folders together, and completes them after a kill."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from batchcode import codec, files
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.store import tombstones
from batchcode.store.folder import Folder
from batchcode.store.index import Index
from batchcode.store.worktree import Worktree


def _path(home: Home) -> str:
    return home.path("state", "index-transaction.json")


def transact(home: Home, change: Mapping[str, Any]) -> None:
    files.replace(_path(home), codec.encode_line(change))
    _apply(home, change)


def delete(home: Home, index: Index, ids: Sequence[str]) -> None:
    """Deletes the sessions that have been taken out of `index`, even on a full disk."""
    change = {"op": "delete", "index": index.document(), "id": ids[0], "also": ids[1:]}
    if not os.path.lexists(_path(home)) and files.attempt(lambda: transact(home, change)):
        return
    unmarked = []
    for key in ids:
        if tombstones.place(home, key, tombstones.DELETED, create=False):
            _remove_files(Folder(home, key))
        else:
            unmarked.append(key)
    # A session without files needs a new one for its tombstone, so that is the last resort.
    if not files.attempt(lambda: finish_transaction(home, unmarked)):
        for key in unmarked:
            tombstones.place(home, key, tombstones.DELETED)
    files.sync([home.root])


def finish_transaction(home: Home, also_deleted: Sequence[str] = ()) -> None:
    """Completes the pending transaction, and then the deletions that a full disk has held up."""
    marked = [key for key, kind in tombstones.find(home).items() if kind == tombstones.DELETED]
    data = files.read(_path(home))
    if data is not None:
        try:
            _apply(home, codec.parse_stored(data))
        except (ValueError, LookupError, TypeError):
            hint = "Move it away to give up that one create, rename or delete."
            raise Failure("JOURNAL_CORRUPT", f"{_path(home)} is damaged.", hint) from None
    if marked or also_deleted:
        for key in (*marked, *also_deleted):
            _remove_files(Folder(home, key))
        files.replace_all([Index.load(home).without(also_deleted).content()])
        for key in marked:
            files.remove(tombstones.path(home, key, tombstones.DELETED))


def pending_index(home: Home) -> Index | None:
    """Returns the index of a transaction that could not be completed, less the sessions that it has yet to write."""
    if (data := files.read(_path(home))) is None:
        return None
    change = codec.parse_stored(data)
    created = (Folder(home, entry["id"]) for entry in change.get("entries", ()))
    unwritten = (folder.id for folder in created if not folder.is_written())
    return Index(home, change["index"]).without((*unwritten, *tombstones.find(home)))


def _apply(home: Home, change: Mapping[str, Any]) -> None:
    index = Index(home, change["index"])
    if change["op"] not in ("create", "rename", "delete"):
        raise ValueError
    keys = (change["id"], *change.get("also", ())) if change["op"] == "delete" else ()
    deleted = [Folder(home, key) for key in keys]
    for entry in change["entries"] if change["op"] == "create" else ():
        documents = {"config.json": entry["conf"], "ctx.json": entry["ctx"], "info.json": entry["info"]}
        Folder(home, entry["id"]).write_documents(documents)
    for folder in deleted:  # first, to make room for the index
        _remove_files(folder)
    files.replace_all([index.content()])
    files.remove(_path(home))
    files.sync([home.path("state")])  # were it to come back after a power cut, it would undo later changes


def _remove_files(folder: Folder) -> None:
    Worktree(folder.home, folder.id).remove()
    files.remove_tree(folder.path)
    files.remove(folder.write_lock)
    files.remove(folder.run_lock)
