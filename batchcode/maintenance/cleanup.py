"""Cleans up the home during an install. The caller holds the lifecycle lock exclusively."""

import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from batchcode import codec, files
from batchcode.failure import Diagnostic, Failure, as_failure, warning
from batchcode.home import Home
from batchcode.settings.profiles import MODEL, SEARCH, Profiles
from batchcode.settings.shipped import SELECTION
from batchcode.settings.table import RETIRED
from batchcode.store.folder import Folder
from batchcode.store.index import Index, is_id
from batchcode.store.sessions import Store


class CleanupResult(NamedTuple):
    """A CleanupResult reports what an install changed in the home and what it had to skip."""

    backup: str | None  # where the originals of the cleaned files are
    locks_removed: int
    notices: list[Diagnostic]


def clean_home(home: Home) -> CleanupResult:
    """Sets profile modes, and removes orphan locks and retired settings. Damaged files only get a notice."""
    notices: list[Diagnostic] = []
    _write_selection(home)
    _make_profiles_private(home)
    try:
        with Store.open(home) as store:  # first, as a transaction that this completes may write a conf
            removed = _remove_orphan_locks(store.index, notices)
    except Failure as failure:
        notices.append(warning("LOCK_SKIPPED", f"No lock file was removed. {failure.cause}"))
        removed = 0
    return CleanupResult(_remove_retired_setting(home, notices), removed, notices)


def _write_selection(home: Home) -> None:
    path = home.path("startup", "selection.json")
    if not os.path.lexists(path):
        default = files.read(home.path("startup", "selection.default.json"))
        files.replace(path, default or codec.encode_line(SELECTION))


def _make_profiles_private(home: Home) -> None:
    """Makes the profiles private, as git and unzip leave them readable by all and they will hold keys."""
    for profiles in (Profiles(home, MODEL), Profiles(home, SEARCH)):
        for path in map(profiles.path, profiles.names()):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid():
                os.chmod(path, stat.S_IMODE(status.st_mode) & 0o700)


def _conf_paths(home: Home, notices: list[Diagnostic]) -> Iterator[str]:
    profiles = Profiles(home)
    yield from map(profiles.path, profiles.names())
    for session_id in sorted(filter(is_id, files.list_folder(home.path("session")))):
        folder = Folder(home, session_id)
        try:
            folder.refuse_symlink()
            folder.finish_transaction()  # or it would bring the old conf back later
        except (Failure, OSError) as error:
            notices.append(warning("CONFIG_SKIPPED", as_failure(error).message))
        else:
            yield f"{folder.path}/config.json"


def _remove_retired_setting(home: Home, notices: list[Diagnostic]) -> str | None:
    backup = home.path("state", f"config-backup-{codec.timestamp().replace(':', '')}-{os.urandom(4).hex()}")
    originals, cleaned = [], []
    for path in _conf_paths(home, notices):
        try:
            data = files.read(path) or b"{}"
            values = codec.parse_input(data, path)
        except (Failure, OSError) as error:
            notices.append(warning("CONFIG_SKIPPED", as_failure(error).message))
            continue
        if isinstance(values, dict) and RETIRED in values:
            del values[RETIRED]
            text = codec.indented(values) if path.endswith(".txt") else codec.compact(values)
            originals.append((f"{backup}/{os.path.relpath(path, home.root)}", data))
            cleaned.append((path, codec.utf8(text + "\n")))
    if not cleaned:
        return None
    new_folders = (home.root, home.path("state"), backup, f"{backup}/session")
    files.replace_all(originals, also_sync=new_folders)
    files.replace_all(cleaned)
    return backup


def _remove_orphan_locks(index: Index, notices: list[Diagnostic]) -> int:
    home, removed = index.home, 0
    for folder in map(home.path, ("locks", "running")):
        if os.path.islink(folder):
            notices.append(warning("LOCK_SKIPPED", f"{folder} was left alone: it is a symbolic link."))
            continue
        for name in sorted(files.list_folder(folder)):
            session_id, suffix = os.path.splitext(name)
            if suffix != ".lock" or not is_id(session_id):
                continue
            if index.find(session_id) or os.path.lexists(home.path("session", session_id)):
                continue
            if reason := _remove_lock(f"{folder}/{name}"):
                notices.append(warning("LOCK_SKIPPED", f"{folder}/{name} was left alone: {reason}."))
            else:
                removed += 1
    return removed


def _remove_lock(path: str) -> str | None:
    """Removes an unused lock file and returns None, or returns why it could not."""
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1 or status.st_size:
            return "it is not an empty regular file with one name"
        descriptor = files.lock(path, wait=False)
        if descriptor is None:
            return "a process holds it"
        try:
            os.unlink(path)
        finally:
            files.unlock(descriptor)
    except OSError as error:
        return error.strerror or "it cannot be opened"
    return None
