"""Summarises sessions for listing, and finds those that are active or idle."""

from typing import NamedTuple

from batchcode import files
from batchcode.context.history import USER
from batchcode.failure import Diagnostic, Failure, as_failure, warning
from batchcode.store.audit import Audit
from batchcode.store.folder import Folder
from batchcode.store.index import SessionRef
from batchcode.store.journal import read_journal
from batchcode.store.sessions import Store

_PROBE_ALL_LIMIT = 2000  # in a larger home, only sessions that a live batch has claimed are probed


class Overview(NamedTuple):
    """An Overview holds what `session list` shows about one session."""

    name: str
    sessionid: str
    active: bool
    status: str = "damaged"
    last_activity: str | None = None
    turns: int | None = None
    tokens: int | None = None
    parent_id: str | None = None
    parent: str | None = None  # its name, while it exists


def active_ids(store: Store) -> set[str]:
    ids = list(store.index.names.values())
    if len(ids) > _PROBE_ALL_LIMIT:
        ids = [key for claim in store.claims if claim.is_live for key in claim.queued()]
    return {key for key in ids if files.is_locked(store.home.path("running", f"{key}.lock"))}


def _skip_warning(ref: SessionRef, error: Exception) -> Diagnostic:
    failure = as_failure(error)
    return warning(failure.code, failure.message, session=ref.name)


def audits_of(folder: Folder) -> dict[str, Audit]:
    """Returns the audit of each of a session's runs by its ID, with that of a run that is not folded yet."""
    record = read_journal(folder)  # first, in case it is folded meanwhile
    run_ids = (name.removesuffix(".json") for name in files.list_folder(f"{folder.path}/runs"))
    audits = (*(Audit.load(folder, run_id) for run_id in run_ids), record and record.audit)
    return {audit.run_id: audit for audit in audits if audit}


def overview(store: Store, ref: SessionRef, active: bool, problems: list[Diagnostic]) -> Overview:
    """Returns a session's overview. A damaged session still gets one, and a warning in `problems`."""
    try:
        session = store.look(ref)
        audits, (info, history) = audits_of(session.folder), session.stored()
    except (Failure, OSError) as error:
        problems.append(_skip_warning(ref, error))
        return Overview(*ref, active)
    tokens = sum(audit.tokens.total for audit in audits.values())
    turns = sum(history.events[msg.evt_ids[0]].kind == USER for msg in history.msgs if msg.evt_ids)
    status = info.status
    if active or status == "running":
        status = "running" if session.is_busy() else "interrupted"
    parent = store.index.find(info.parent_id or "")
    activity = info.last_write or info.created_at
    return Overview(*ref, active, status, activity, turns, tokens, info.parent_id, parent and parent.name)


def idle_since(store: Store, cutoff: str, problems: list[Diagnostic]) -> list[SessionRef]:
    """Returns the sessions that are not busy and have been idle since `cutoff`, skipping damaged ones."""
    idle = []
    for ref in map(SessionRef._make, sorted(store.index.names.items())):
        try:
            session = store.look(ref)
            info = session.info()
            times = (info.created_at, info.last_write, info.last_run_started_at, info.last_run_finished_at)
            if max(filter(None, times), default="~") <= cutoff and not session.is_busy():
                idle.append(ref)
        except (Failure, OSError) as error:
            problems.append(_skip_warning(ref, error))
    return idle
