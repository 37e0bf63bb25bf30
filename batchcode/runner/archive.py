"""Batches after the call that made them: reading, resuming, cancelling and deleting."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from itertools import groupby

from batchcode import files
from batchcode.context.exchange import total_of
from batchcode.failure import Failure, warning
from batchcode.runner import record
from batchcode.runner.record import Entry, Record
from batchcode.runner.result import Outcome, Result
from batchcode.runner.task import REDUCE, Task
from batchcode.store.batches import CANCEL, PLAN, RESULTS, BatchFolder, all_batches
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Session, Store

_POLL_SECONDS = 0.05
_ERASED = warning("ERASED", "Its text was deleted with its session.")


def outcome_of(folder: BatchFolder, thorough: bool = True) -> Outcome:
    """If `thorough`, tasks that have no result in the record are looked up in their sessions."""
    live = folder.is_live()  # first: a batch that ends in between has its results read
    known = record.load(folder)
    unsettled = any(entry.key not in known.current for entry in known.entries)
    store = Store(folder.home) if thorough and unsettled else None
    results: list[Result] = []
    header, tasks, overhead = known.header, [], [known.header.retired]
    reduces = [
        entry for entry in known.entries if entry.task.role == REDUCE and entry.attempt == header.attempt
    ]
    for entry in known.entries:
        if entry.task.role and entry not in reduces[-1:]:
            overhead.append(known.spent_on(entry))
            continue
        index = entry.task.origin.position if entry.task.origin else len(results)
        result = _result_of(entry, known, live, store)._replace(position=index)
        if entry.task.shows(result.status):
            tasks.append(entry.task)
            results.append(result)
        else:
            overhead.append(result.usage)
    state = "running" if live else known.state or "interrupted"
    more_to_come = header.reduce or header.notes.get("script")
    if not (live or known.state or more_to_come) and all(result.status == "completed" for result in results):
        state = "completed"
    return Outcome(
        folder.id, header.name, state, results, tasks, total_of(overhead), known.causes, header.notes
    )


def _result_of(entry: Entry, known: Record, live: bool, store: Store | None) -> Result:
    stored = known.results.get(entry.key)
    if stored and (stored.status == "completed" or entry.key in known.current):
        return stored
    result = Result(
        0, entry.name, entry.sessionid, "pending", usage=known.spent_on(entry), created=entry.created
    )
    if entry.held:
        return result
    if store and entry.sessionid:
        result = _from_session(result, entry, Session(store, SessionRef(entry.name, entry.sessionid)))
    if live or result.status == "completed":
        return result
    if known.state:
        return result.failed(Failure("INTERRUPTED", "The batch ended before this task did."))
    return result.failed(Failure("WORKER_INTERRUPTED", "The batch's process died before this task ended."))


def _from_session(pending: Result, entry: Entry, session: Session) -> Result:
    from batchcode.runner.summary import summarise

    try:
        audit = session.audit(entry.run_id)
        found = summarise(pending, audit, session.stored().history) if audit else pending
    except (Failure, OSError):
        return pending  # a resume reports the damage
    return found if found.status in ("running", "completed") else found._replace(status="pending", error=None)


def stages_of(known: Record) -> list[list[Task]]:
    """The tasks to admit again, stage by stage."""
    asked = (entry for entry in known.entries if not entry.task.role)
    return [[entry.task for entry in stage] for _, stage in groupby(asked, lambda entry: entry.stage)]


def wait(folder: BatchFolder, seconds: float | None, meanwhile: Callable[[], None] = lambda: None) -> bool:
    """Whether the batch's runner has ended."""
    deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
    while folder.is_live():
        if time.monotonic() >= deadline:
            return False
        meanwhile()
        time.sleep(_POLL_SECONDS)
    return True


def cancel(folder: BatchFolder) -> bool:
    """Asks the runner to stop. False if there is none."""
    live = folder.is_live()
    if live:
        files.write(folder.path(CANCEL), b"")
    return live


def session_ids(folder: BatchFolder, only_created: bool = False) -> set[str]:
    entries = record.load(folder).entries
    return {entry.sessionid for entry in entries if entry.sessionid and (entry.created or not only_created)}


def delete(store: Store, folder: BatchFolder, with_sessions: bool) -> int:
    """Returns how many sessions went with it: those that it made, never those that it only continued."""
    if folder.is_live():
        raise folder.busy(folder.name() or folder.id)
    refs = (
        list(filter(None, map(store.index.find, session_ids(folder, only_created=True))))
        if with_sessions
        else []
    )
    store.delete(refs)
    folder.remove()
    return len(refs)


def record_results(store: Store, leaving: Sequence[SessionRef]) -> None:
    """After a kill, only the sessions know of the last answers and costs. Call before deleting any."""
    ids, written = {ref.id for ref in leaving}, []
    for folder in all_batches(store.home) if ids else ():
        if folder.is_live():
            continue
        try:
            known = record.load(folder)._replace(current=frozenset())  # `task --resume` may have gone on
        except Failure:
            continue  # `batch list` reports the damage
        lines = []
        for entry in known.entries:
            if entry.sessionid in ids:
                result = _result_of(entry, known, False, store)
                is_news = result.status == "completed" or result.usage.total > known.spent_on(entry).total
                if is_news and result is not known.results.get(entry.key):
                    lines.append(record.result_line(entry.key, known.header.attempt, result))
        if lines:
            written.append(folder.append_results(lines))
    files.sync(written)


def erase_session(store: Store, ref: SessionRef) -> None:
    """Deletes a session, and its text from every batch record. What it spent stays on their accounts."""
    store.unused(ref)
    for folder in all_batches(store.home):
        if any(ref.id.encode() in (files.read(folder.path(name)) or b"") for name in (PLAN, RESULTS)):
            _scrub(folder, ref.id)
    store.delete([ref])


def _scrub(folder: BatchFolder, session_id: str) -> None:
    with files.locked(folder.home.lock("batches")):
        known, lines = record.load(folder), folder.read(RESULTS)
        entries = [
            entry._replace(task=entry.task.erased(entry.key)) if entry.sessionid == session_id else entry
            for entry in known.entries
        ]
        for position, line in enumerate(lines):
            if line.get("sessionid") == session_id:
                old = Result.from_json(line)
                error = old.error and old.error._replace(text=_ERASED.text)
                bare = Result(
                    *old[:4], error=error, warnings=(_ERASED,), artifacts=old.artifacts, usage=old.usage
                )
                lines[position] = record.result_line(line["key"], line["attempt"], bare)
        files.replace_all(
            [folder.content(RESULTS, lines), folder.content(PLAN, record.plan_lines(known.header, entries))]
        )
