"""Edits, compacts and deletes sessions. Listing them imports this, so each function loads what it needs."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from batchcode import codec, files
from batchcode.context.edits import Edit
from batchcode.context.history import History
from batchcode.failure import Diagnostic
from batchcode.home import Home
from batchcode.settings.merge import Resolver
from batchcode.store import manage
from batchcode.store.batches import BatchFolder, idle_before
from batchcode.store.index import SessionRef, check_ref
from batchcode.store.sessions import Store
from batchcode.store.survey import idle_since

if TYPE_CHECKING:
    from batchcode.tasks.preview import RequestPreview
    from batchcode.tasks.result import Result


class Edited(NamedTuple):
    """Holds a session's history as it was, and the edit that was made to it."""

    ref: SessionRef
    before: History
    edit: Edit


class Pruned(NamedTuple):
    """Lists what a prune deletes, and warnings about what it passed over."""

    sessions: list[SessionRef]
    records: list[BatchFolder]
    problems: list[Diagnostic]


def edit(home: Home, name: str, change: Callable[[History], Edit]) -> Edited:
    """Changes a session's history, and forgets the memory notes that this outdates."""
    with Store.open(home) as store:
        session = store.take(store.index.require(name))
        info, history = session.stored()
        edited = change(history)
        session.settle()
        if home.has_notes():
            from batchcode.memory.scope import forget_changed

            forget_changed(home, session.ref.id, history, edited.history)
        session.folder.save_history(info, edited.history)
    return Edited(session.ref, history, edited)


def delete(home: Home, name: str, part: str) -> tuple[SessionRef | None, list[Diagnostic]]:
    """Clears a session's history (`part` is ctx) or settings (conf), or deletes it (all), if there is one."""
    from batchcode.runner.erase import erase_history, erase_session, finish_erasures

    with Store.open(home, lenient=part != "conf") as store:
        if ref := store.index.find(check_ref(name)):
            {"all": erase_session, "ctx": erase_history, "conf": manage.clear_conf}[part](store, ref)
        return ref, finish_erasures(home)


def prune(home: Home, cutoff: float, dry_run: bool) -> Pruned:
    """Deletes the sessions, and the batch records without a name, that have been idle since a Unix time."""
    from batchcode.runner.erase import finish_erasures, retire
    from batchcode.runner.record import is_named

    problems: list[Diagnostic] = []
    with Store.open(home, lenient=True) as store:
        idle = idle_since(store, codec.timestamp(cutoff), problems)
        records = [each for each in idle_before(home, cutoff) if not is_named(each)]
        for record in () if dry_run else records:
            record.remove()
        deleted, warnings = retire(store, idle, records, dry_run)
        problems += warnings if dry_run else (*warnings, *finish_erasures(home))
    return Pruned(deleted, records, problems)


def compact(home: Home, name: str) -> Result:
    """Has the model summarise a session's history now."""
    from batchcode.api.start import StagedBatch
    from batchcode.tasks.options import Options
    from batchcode.tasks.stage import Stage
    from batchcode.tasks.task import Chore, Task

    with StagedBatch(home, Options()) as batch:
        (ended,) = batch.admit(Stage([Task(Chore("compact"), check_ref(name))])).follow()
    drop_record(batch.folder)
    return ended.result


def drop_record(folder: BatchFolder) -> None:
    """Removes an ended batch's record that adds nothing to its one session, and would take the place of `last`."""
    with suppress(OSError), files.locked(folder.home.lock("index")):
        folder.remove()


def next_request(home: Home, name: str, content: str | None) -> RequestPreview:
    """Returns the request that a session would send next, with `content` as its new input."""
    from batchcode.agent import preview

    with Store.open(home, lenient=True) as store:
        session = store.look(store.index.require(name))
        conf, stored = session.conf(), session.stored()
    resolver = Resolver(home)
    return preview.next_request(resolver.describe(resolver.merge(conf)), home, stored, content)
