"""Deletes sessions and batches, together with what records and memory notes hold of them."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from batchcode import files
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.home import Home
from batchcode.runner import record
from batchcode.runner.needed_sessions import needed_sessions
from batchcode.runner.record import Record
from batchcode.runner.stored_batches import outcome_of, result_of
from batchcode.store import manage, tombstones
from batchcode.store.batches import PLAN, RESULTS, BatchFolder, Line, all_batches, is_child_id
from batchcode.store.blob_users import free_unused_blobs
from batchcode.store.folder import Folder
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Store
from batchcode.store.transaction import finish_transaction
from batchcode.tasks.result import Result

_ERASED = warning("ERASED", "Its text was deleted with its session.")
_NO_ROOM = "a batch's record lacks a paid answer and the disk has no room to copy it there."
_MAKE_ROOM = "Make room, then repeat the command."


class _Unrecorded(NamedTuple):
    """Holds a result that only a session knows, as a line for its batch's record."""

    folder: BatchFolder
    line: Line
    has_answer: bool


_News = defaultdict[str, list[_Unrecorded]]  # by session ID


def forget_notes(store: Store, refs: Sequence[SessionRef]) -> None:
    """Removes the sessions' memory notes. Do it first: no note may outlive its turn, even through a kill."""
    if refs and store.home.has_notes():
        from batchcode.memory.scope import forget

        forget(store.home, [store.unused(ref).ref.id for ref in refs])


def delete_sessions(store: Store, refs: Sequence[SessionRef]) -> None:
    forget_notes(store, refs)
    store.delete(refs)


def delete_batch(store: Store, folder: BatchFolder, with_sessions: bool) -> tuple[int, list[Diagnostic]]:
    """Returns how many of the sessions that it made went with it, and warnings about those that stay."""
    if folder.is_live():
        raise folder.busy(folder.name() or folder.id)
    family = [*_delegated(folder), folder]
    made = {key for each in family if with_sessions for key in record.load(each).created_sessions()}
    refs = [store.unused(ref).ref for ref in map(store.index.find, sorted(made)) if ref]
    files.remove(folder.path("lock"))  # a full disk may have no other inode for the new index
    deleted, warnings = retire(store, refs, family)
    for each in family:
        each.remove()
    return len(deleted), [*warnings, *finish_erasures(store.home)]


def _delegated(folder: BatchFolder) -> Iterator[BatchFolder]:
    """Yields the idle batches that this one's agents have started, and theirs."""
    if not any(is_child_id(name) for name in files.list_folder(folder.home.path("state", "batches"))):
        return
    with suppress(Failure):  # a damaged record must not stop its own deletion
        for key in (key for result in outcome_of(folder).results for key in result.children):
            if (child := BatchFolder(folder.home, key)).exists() and not child.is_live():
                yield from (*_delegated(child), child)


def retire(
    store: Store, refs: Sequence[SessionRef], leaving: Collection[BatchFolder], dry_run: bool = False
) -> tuple[list[SessionRef], list[Diagnostic]]:
    """Deletes and returns those of the sessions that no batch needs, apart from the batches that are leaving."""
    free, warnings, news = {ref.id: ref for ref in refs}, [], _News(list)
    for folder, known in _records(store.home, leaving) if refs else ():
        if kept := [free.pop(key) for key in needed_sessions(known, store) if key in free]:
            label = known.header.name or folder.id
            answers = sum(result.has_answer for result in known.results.values())
            hint = (
                f"Resume it, or give up it and its {answers} answers with `batchcode batch del {folder.id}`."
            )
            warnings.append(_kept(kept, f"which the unfinished batch {label} needs. {hint}"))
        _collect_news(news, folder, known, free, store)
    waiting = {} if dry_run else dict(free)
    # On a full disk, each round makes room for the next.
    while waiting and (ready := _next_to_go(store, waiting, news)):
        delete_sessions(store, [waiting.pop(key) for key in ready])
    if waiting:
        warnings.append(_kept(waiting.values(), f"as {_NO_ROOM} {_MAKE_ROOM}"))
    if not dry_run:
        store.delete([])  # what a killed deletion left
    return [ref for key, ref in free.items() if key not in waiting], warnings


def _next_to_go(store: Store, waiting: Collection[str], news: _News) -> list[str]:
    """Returns the sessions whose results are recorded. To make room it gives up a cost, but never an answer."""
    if ready := [key for key in waiting if _record(news[key])]:
        return ready
    store.sweep_claims(waiting)
    ready = [key for key in waiting if _record(news[key])]
    return ready or [key for key in waiting if not _holds_answer(news[key])][:1]


def _kept(refs: Collection[SessionRef], reason: str) -> Diagnostic:
    names = ", ".join(sorted(ref.name for ref in refs)[:5])
    more = f" and {len(refs) - 5} more" if len(refs) > 5 else ""
    return warning("SESSION_KEPT", f"Kept {names}{more}, {reason}")


def _records(home: Home, leaving: Collection[BatchFolder] = ()) -> Iterator[tuple[BatchFolder, Record]]:
    skipped = set(leaving)
    for folder in all_batches(home):
        if folder in skipped:
            continue
        try:
            known = record.load(folder)._replace(current=frozenset())  # `task --resume` may have gone on
        except Failure:
            continue  # `batch list` reports the damage
        yield folder, known


def _collect_news(
    news: _News, folder: BatchFolder, known: Record, ids: Collection[str], store: Store
) -> None:
    """Adds the results that these sessions know and the record does not, as after a kill."""
    for entry in () if folder.is_live() else known.all_entries:
        if entry.sessionid and entry.sessionid in ids:
            result = result_of(entry, known, False, store)
            is_news = result.status == "completed" or result.usage.total > known.spent_on(entry).total
            if is_news and result is not known.results.get(entry.key):
                line = record.result_line(entry.key, known.header.attempt, result)
                news[entry.sessionid].append(_Unrecorded(folder, line, result.has_answer))


def _record(results: Sequence[_Unrecorded]) -> bool:
    """Copies results to their records, and returns whether there was room."""
    return files.attempt(lambda: files.sync({each.folder.append_results([each.line]) for each in results}))


def _holds_answer(results: Sequence[_Unrecorded]) -> bool:
    return any(each.has_answer for each in results)


def erase_history(store: Store, ref: SessionRef) -> None:
    """Clears a session's history, once the batch records have the answers that only it holds."""
    store.unused(ref)
    news = _News(list)
    for folder, known in _records(store.home):
        _collect_news(news, folder, known, [ref.id], store)
    if not _record(news[ref.id]) and _holds_answer(news[ref.id]):
        cause = f"The history of {ref.name} is kept, as {_NO_ROOM}"
        raise Failure("LOCAL_OPERATION_FAILED", cause, _MAKE_ROOM)
    forget_notes(store, [ref])
    manage.clear_history(store, ref)


def _children_of(store: Store, ref: SessionRef) -> list[BatchFolder]:
    """Returns the batches that a session's runs have delegated, which hold text of its own."""
    runs = f"{Folder(store.home, ref.id).path}/runs"
    paths = (Folder(store.home, ref.id).journal, *(f"{runs}/{name}" for name in files.list_folder(runs)))
    delegated = [folder for folder in all_batches(store.home) if is_child_id(folder.id)]
    audits = b"".join(files.read(path) or b"" for path in paths) if delegated else b""  # even damaged ones
    return [folder for folder in delegated if f'"{folder.id}":['.encode() in audits]


def erase_session(store: Store, ref: SessionRef) -> None:
    """Deletes a session, and its text from every batch record. What it spent stays on their accounts."""
    store.unused(ref)
    for folder in _children_of(store, ref):
        delete_batch(store, folder, with_sessions=True)
    is_scrubbed = files.attempt(lambda: _scrub_records(store.home, ref.id))
    forget_notes(store, [ref])
    if not is_scrubbed:
        tombstones.place(store.home, ref.id, tombstones.ERASED)
    store.delete([ref])


def finish_erasures(home: Home) -> list[Diagnostic]:
    """Frees unused attachments, and takes out of the records any text that a full disk left there, or warns."""
    for key, kind in tombstones.find(home).items():
        if kind == tombstones.ERASED and files.attempt(partial(_scrub_records, home, key)):
            os.replace(tombstones.path(home, key, kind), tombstones.path(home, key, tombstones.DELETED))
    files.attempt(lambda: finish_transaction(home))
    free_unused_blobs(home)
    text = "A batch record still holds the text of a deleted session, as the disk has no room to rewrite it."
    is_pending = tombstones.ERASED in tombstones.find(home).values()
    return [warning("ERASE_PENDING", f"{text} {_MAKE_ROOM}")] if is_pending else []


def _scrub_records(home: Home, session_id: str) -> None:
    for folder in all_batches(home):
        if any(session_id.encode() in (files.read(folder.path(name)) or b"") for name in (PLAN, RESULTS)):
            _scrub(folder, session_id)


def _scrub(folder: BatchFolder, session_id: str) -> None:
    with files.locked(folder.home.lock("batches")):
        known, lines = record.load(folder), list(filter(None, folder.read_results()))
        entries, retired = (
            [
                each._replace(task=each.task.erased(each.key)) if each.sessionid == session_id else each
                for each in group
            ]
            for group in (known.entries, known.retired)
        )
        for position, line in enumerate(lines):
            if line.get("sessionid") == session_id:
                old = Result.from_json(line)
                error = old.error and old.error._replace(text=_ERASED.text)
                bare = Result(*old[:4], error=error, warnings=(_ERASED,))
                bare = bare._replace(artifacts=old.artifacts, usage=old.usage, children=old.children)
                lines[position] = record.result_line(line["key"], line["attempt"], bare)
        plan = record.plan_lines(known.header, entries, retired)
        files.replace_all([folder.content(RESULTS, lines), folder.content(PLAN, plan)])
