"""Checks a home without using the network: its filesystem, its profiles and every indexed session."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from batchcode import files
from batchcode.failure import Diagnostic, Failure, as_failure, warning
from batchcode.home import Home
from batchcode.settings.profiles import MODEL, SEARCH, Kind, Profiles, refuse_batch_only, without_retired
from batchcode.settings.table import Settings
from batchcode.store.audit import Audit
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Store


def check_home(home: Home) -> list[Diagnostic]:
    """Returns every problem found. Writes that a kill left half done are completed, not reported."""
    found: list[Diagnostic] = []
    with _collecting_errors(found):
        if not files.attempt(lambda: _exercise_filesystem(home), files.READ_ONLY):
            text = f"{home.root} can only be read, so no task can run and its locks and renames are untested."
            found.append(warning("HOME_READ_ONLY", f"{text} Make it writable to run tasks."))
    for kind in (MODEL, SEARCH):
        with _collecting_errors(found):
            _check_profiles(Profiles(home, kind), found)
    with _collecting_errors(found), Store.open(home, lenient=True) as store:
        for ref in map(SessionRef._make, sorted(store.index.names.items())):
            with _collecting_errors(found, session=ref.name):
                found += _check_session(store, ref)
    return found


@contextmanager
def _collecting_errors(found: list[Diagnostic], level: str = "critical", **where: object) -> Iterator[None]:
    try:
        yield
    except (Failure, OSError) as error:
        problem = as_failure(error).diagnostic()
        found.append(problem._replace(level=level, where=(*problem.where, *where.items())))


def _unfit(home: Home, flaw: str) -> Failure:
    cause = f"The filesystem of {home.root} {flaw}."
    return Failure("UNFIT_FILESYSTEM", cause, "Set BATCHCODE_HOME to a folder on a local disk.")


def _exercise_filesystem(home: Home) -> None:
    # The test files have fixed names, under a lock, so that killed checks do not pile up leftovers.
    with files.locked(home.lock("self-check")):
        _exercise_locks(home)
        _exercise_renames(home)


def _exercise_locks(home: Home) -> None:
    path = home.lock("self-check-probe")

    def can_lock(shared: bool) -> bool:
        descriptor = files.lock(path, shared=shared, wait=False)
        files.unlock(descriptor)
        return descriptor is not None

    with files.locked(path):
        if can_lock(shared=False) or can_lock(shared=True):
            raise _unfit(home, "grants an exclusive lock twice")
    with files.locked(path, shared=True):
        if can_lock(shared=False) or not can_lock(shared=True):
            raise _unfit(home, "does not honour shared locks")
    if not can_lock(shared=False):
        raise _unfit(home, "does not release locks")


def _exercise_renames(home: Home) -> None:
    path = home.path("state", "self-check")
    try:
        files.replace(path, b"old")
        with open(path, "rb") as reader:
            files.replace(path, b"new")
            # A file opened earlier shows the new bytes only if the rename was really a copy.
            if reader.read() != b"old" or files.read(path) != b"new" or os.path.lexists(path + ".draft"):
                raise _unfit(home, "does not replace files atomically")
    finally:
        files.remove(path)


def _level(kind: Kind) -> str:
    return "critical" if kind is MODEL else "warning"  # tasks run without search


def _check_profiles(profiles: Profiles, found: list[Diagnostic]) -> None:
    names = profiles.names()
    for name in names:
        with _collecting_errors(found, _level(profiles.kind)):
            found += profiles.load(name).warnings
    default = profiles.default()
    if default not in (None, "none", *names):
        text = f"The default {profiles.kind.folder} profile {default} does not exist. Add it, or edit"
        found.append(warning("DEFAULT_MISSING", f"{text} {profiles.home.path('startup', 'selection.json')}."))


def _check_session(store: Store, ref: SessionRef) -> tuple[Diagnostic, ...]:
    session = store.look(ref)
    session.stored()
    for name in files.list_folder(f"{session.folder.path}/runs"):
        Audit.load(session.folder, name.removesuffix(".json"))  # ignores .draft files
    conf, warnings = without_retired(session.conf(), f"session {ref.name}")
    Settings.validate(conf)
    refuse_batch_only(conf)
    return warnings
