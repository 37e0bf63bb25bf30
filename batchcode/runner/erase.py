"""Deletes sessions and batches, together with what records and memory notes hold of them."""

from collections.abc import Sequence

from batchcode import files
from batchcode.failure import Failure, warning
from batchcode.runner import record
from batchcode.runner.stored_batches import result_of
from batchcode.store.batches import PLAN, RESULTS, BatchFolder, all_batches
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Store
from batchcode.tasks.result import Result

_ERASED = warning("ERASED", "Its text was deleted with its session.")


def forget_notes(store: Store, refs: Sequence[SessionRef]) -> None:
    """Removes the sessions' memory notes. Do it first: no note may outlive its turn, even through a kill."""
    if refs and store.home.has_notes():
        from batchcode.memory.scope import forget

        forget(store.home, [store.unused(ref).ref.id for ref in refs])


def delete_sessions(store: Store, refs: Sequence[SessionRef]) -> None:
    forget_notes(store, refs)
    store.delete(refs)


def delete_batch(store: Store, folder: BatchFolder, with_sessions: bool) -> int:
    """Returns how many sessions went with it: those that it made, never those that it only continued."""
    if folder.is_live():
        raise folder.busy(folder.name() or folder.id)
    made = record.load(folder).created_sessions() if with_sessions else ()
    refs = list(filter(None, map(store.index.find, made)))
    delete_sessions(store, refs)
    folder.remove()
    return len(refs)


def record_results(store: Store, leaving: Sequence[SessionRef]) -> None:
    """Copies to the records what only these sessions know, as after a kill. Call it before deleting them."""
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
                result = result_of(entry, known, False, store)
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
    delete_sessions(store, [ref])


def _scrub(folder: BatchFolder, session_id: str) -> None:
    with files.locked(folder.home.lock("batches")):
        known, lines = record.load(folder), list(filter(None, folder.read_results()))
        entries = [
            entry._replace(task=entry.task.erased(entry.key)) if entry.sessionid == session_id else entry
            for entry in known.entries
        ]
        for position, line in enumerate(lines):
            if line.get("sessionid") == session_id:
                old = Result.from_json(line)
                error = old.error and old.error._replace(text=_ERASED.text)
                bare = Result(*old[:4], error=error, warnings=(_ERASED,))
                bare = bare._replace(artifacts=old.artifacts, usage=old.usage)
                lines[position] = record.result_line(line["key"], line["attempt"], bare)
        plan = record.plan_lines(known.header, entries, [])
        files.replace_all([folder.content(RESULTS, lines), folder.content(PLAN, plan)])
