"""Finds how far the tasks of a batch's sessions are, whichever process runs them."""

import os

from batchcode import files
from batchcode.failure import Failure
from batchcode.runner import record
from batchcode.runner.record import Entry, Record
from batchcode.runner.stored_batches import result_of
from batchcode.store.batches import PLAN, RESULTS, BatchFolder, all_batches
from batchcode.store.folder import Folder
from batchcode.store.journal import read_journal
from batchcode.store.sessions import Session, Store
from batchcode.tasks.result import Result
from batchcode.tasks.steering import QUEUED, RUNNING, Member
from batchcode.tasks.task import Chore


def batch_holding(store: Store, session_id: str) -> BatchFolder | None:
    holders = (claim.batch_id for claim in store.claims if claim.holds(session_id))
    return next((BatchFolder(store.home, batch_id) for batch_id in holders), None)


def _loaded(folder: BatchFolder) -> Record:
    try:
        return record.load(folder)
    except Failure:
        if folder.exists():
            raise
        return Record()  # a conversation's record was removed while it was read


def _is_open(entry: Entry, known: Record) -> bool:
    result = known.results.get(entry.key)
    has_ended = entry.key in known.current or (result and result.status == "completed")
    return entry.attempt == known.header.attempt and not (has_ended or entry.held)


def open_states(store: Store, session: Session) -> set[str]:
    """Returns RUNNING if one of the session's tasks has begun and is not saved, and QUEUED if one has yet to."""
    if not (folder := batch_holding(store, session.ref.id)):
        return set()
    known, journal, states = _loaded(folder), read_journal(session.folder), set()
    for entry in known.entries:
        if entry.sessionid == session.ref.id and _is_open(entry, known):
            audit = session.audit(entry.run_id)  # which after a resume may be that of an earlier attempt
            is_at_hand = journal and journal.audit.run_id == entry.run_id
            if is_at_hand or (audit and audit.status in (RUNNING, "completed")):
                states.add(RUNNING)
            elif not isinstance(entry.task.action, Chore):
                states.add(QUEUED)
    return states


def unrun_task(store: Store, session: Session) -> Result | None:
    """Returns the result of a task that has ended with no run since the session was last written."""
    written, key = files.modified(f"{session.folder.path}/info.json"), session.ref.id
    for folder in reversed(all_batches(store.home)):
        is_later = max(folder.last_start(), files.modified(folder.path(RESULTS))) >= written
        if is_later and key.encode() in (files.read(folder.path(PLAN)) or b""):
            known, is_live = _loaded(folder), folder.is_live()
            for entry in (each for each in known.entries if each.sessionid == key):
                if (result := result_of(entry, known, is_live, store)).error:
                    return None if session.audit(entry.run_id) else result
            return None
    return None


def members_of(folder: BatchFolder) -> list[Member]:
    """Returns the batch's sessions in its own order, each with the state of its first task that has not completed."""
    is_live, known, members = folder.is_live(), _loaded(folder), dict[str, Member]()
    for entry in known.entries:
        if not (key := entry.sessionid) or (key in members and members[key].status != "completed"):
            continue
        if not _is_open(entry, known):
            result = known.results.get(entry.key) or known.unfinished(live=True)
        elif is_live:
            has_begun = os.access(Folder(folder.home, key).journal, os.F_OK)
            result = Result(0, entry.name, key, RUNNING if has_begun else QUEUED)
        else:
            result = known.unfinished(live=False)
        why = f"{result.error.code} in " if result.error else ""
        members[key] = Member(entry.name, key, result.status, why + (known.header.name or folder.id))
    return list(members.values())
