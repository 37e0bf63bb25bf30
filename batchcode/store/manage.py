"""Forks, configures and clears sessions, and rebuilds their index. Callers hold `Store.open`'s lock."""

import os
import re
import time
from contextlib import suppress

from batchcode import codec, files
from batchcode.context.history import History
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.profiles import Change, refuse_batch_only
from batchcode.store.claims import all_claims
from batchcode.store.folder import Folder, Stored
from batchcode.store.index import Index, SessionRef, check_name, index_path, is_id
from batchcode.store.sessions import Session, Store


def _writable(store: Store, ref: SessionRef) -> Session:
    session = store.take(ref)
    session.settle()
    return session


def fork(store: Store, source: SessionRef, name: str, part: str) -> SessionRef:
    """Copies a session's history (`part` is ctx), its settings (conf) or both (all) into a new one."""
    store.index.require_free(name)
    session = store.take(source)
    start = Stored(session.info(), History()) if part == "conf" else session.stored()
    return store.create(name, {} if part == "ctx" else session.conf(), start)


def configure(store: Store, ref: SessionRef, change: Change) -> None:
    refuse_batch_only(change.values)
    session = _writable(store, ref)
    _save_conf(session.folder, change.apply(session.conf()))


def clear_conf(store: Store, ref: SessionRef) -> None:
    _save_conf(folder := _writable(store, ref).folder, {})
    files.remove(folder.approvals)


def _save_conf(folder: Folder, conf: dict[str, object]) -> None:
    info = folder.info()._replace(last_write=codec.timestamp())
    files.replace_all([folder.conf_content(conf), folder.info_content(info)])


def clear_history(store: Store, ref: SessionRef) -> None:
    folder = store.unused(ref).folder
    files.remove(folder.compaction)  # its summary quotes the history
    files.remove(folder.inbox)
    if not files.attempt(lambda: _save_empty_history(_writable(store, ref).folder)):
        _clear_without_room(store.unused(ref))


def _save_empty_history(folder: Folder) -> None:
    try:
        folder.save_history(folder.info(), folder.stored().history.emptied())
    except Failure:
        folder.save_history(folder.info(), History())  # this is the way out of a damaged ctx.json
    files.remove(folder.cleared)


def _clear_without_room(session: Session) -> None:
    folder, info = session.folder, session.info()  # read first, for the IDs that the journal has used
    files.remove(folder.journal)
    files.sync([folder.path])
    if session.seed and not session.seed.snapshot:
        return  # such a seed has no history
    session.settle()
    with suppress(FileNotFoundError):
        os.replace(f"{folder.path}/ctx.json", folder.cleared)
    files.sync([folder.path])
    files.write(folder.cleared, b"")
    if files.attempt(lambda: folder.save_history(info, History())):
        files.remove(folder.cleared)


def reindex(home: Home) -> tuple[Index, str | None]:
    """Rebuilds the index from the folders and what is legible of it. Also returns where the old one is kept."""
    with files.locked(home.lock("index")):
        old = files.read(index_path(home))
        folders = filter(is_id, files.list_folder(home.path("session")))
        unnamed = {key for key in folders if os.listdir(home.path("session", key))}
        unnamed.update(key for claim in all_claims(home) for key in claim.seeded() if is_id(key))
        index = Index(home, {"schema_version": 1, "names": {}})
        for quoted, key in re.findall(rb'("(?:[^"\\]|\\.)+")\s*:\s*"(s_[0-9a-f]{32})"', old or b""):
            try:
                if key.decode() in unnamed:
                    unnamed.remove(index.add(SessionRef(check_name(codec.parse(quoted)), key.decode())).id)
            except (Failure, ValueError):
                pass  # it gets a new name below
        for key in sorted(unnamed):
            index.add(SessionRef(f"recovered-{key[2:]}", key))
        copy = home.path("state", f"session_index.{time.time_ns()}.json")
        files.replace_all([*([(copy, old)] if old else []), index.content()])
    return index, copy if old else None
