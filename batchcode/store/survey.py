"""What can be said of many sessions at once."""

from __future__ import annotations

from typing import NamedTuple

from batchcode import files
from batchcode.context.history import USER
from batchcode.failure import Diagnostic, Failure, as_failure, warning
from batchcode.store.audit import Audit
from batchcode.store.index import SessionRef
from batchcode.store.journal import read_journal
from batchcode.store.sessions import Store

_PROBED_ALL = 2000  # in a larger home, only sessions that a live batch has claimed are probed


class Overview(NamedTuple):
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
    if len(ids) > _PROBED_ALL:
        ids = [key for claim in store.claims if claim.is_live for key in claim.queued()]
    return {key for key in ids if files.is_locked(store.home.path("running", f"{key}.lock"))}


def _passed_over(ref: SessionRef, error: Exception) -> Diagnostic:
    failure = as_failure(error)
    return warning(failure.code, failure.message, session=ref.name)


def overview(store: Store, ref: SessionRef, active: bool, problems: list[Diagnostic]) -> Overview:
    """A damaged session is still listed, and adds to `problems`."""
    try:
        session = store.look(ref)
        record, (info, history) = read_journal(session.folder), session.stored()
        run_ids = (name.removesuffix(".json") for name in files.list_folder(f"{session.folder.path}/runs"))
        audits = [*(Audit.load(session.folder, run_id) for run_id in run_ids), record and record.audit]
    except (Failure, OSError) as error:
        problems.append(_passed_over(ref, error))
        return Overview(*ref, active)
    tokens = sum({audit.run_id: audit.tokens.total for audit in audits if audit}.values())
    turns = sum(history.events[msg.evt_ids[0]].kind == USER for msg in history.msgs if msg.evt_ids)
    status = info.status
    if active or status == "running":
        status = "running" if session.is_busy() else "interrupted"
    parent = store.index.find(info.parent_id or "")
    activity = info.last_write or info.created_at
    return Overview(*ref, active, status, activity, turns, tokens, info.parent_id, parent and parent.name)


def idle_since(store: Store, cutoff: str, problems: list[Diagnostic]) -> list[SessionRef]:
    """The sessions that nothing holds and nothing has written since that time. Damaged ones are left."""
    idle = []
    for ref in map(SessionRef._make, sorted(store.index.names.items())):
        try:
            session = store.look(ref)
            info = session.info()
            times = (info.created_at, info.last_write, info.last_run_started_at, info.last_run_finished_at)
            if max(filter(None, times), default="~") <= cutoff and not session.is_busy():
                idle.append(ref)
        except (Failure, OSError) as error:
            problems.append(_passed_over(ref, error))
    return idle
