"""Watches sessions through their files, whichever process runs them."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from batchcode import codec, files
from batchcode.context.exchange import total_of
from batchcode.context.history import Turn
from batchcode.context.steps import steps_of
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.runner.open_tasks import batch_holding, members_of, open_states, unrun_task
from batchcode.store.batches import RESULTS, BatchFolder
from batchcode.store.claims import all_claims
from batchcode.store.folder import Folder
from batchcode.store.inbox import Inbox
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Session, Store
from batchcode.store.survey import audits_of
from batchcode.tasks.steering import QUEUED, RUNNING, Member, SessionView

_POLL_SECONDS = 0.05
_DIED = Failure("WORKER_INTERRUPTED", "The run's process died.", "Resume it.").diagnostic()


def _stamp(path: str) -> object:
    with suppress(FileNotFoundError):
        found = os.stat(path)
        return found.st_ino, found.st_size, found.st_mtime_ns
    return None


def _as_stored(session: Session) -> SessionView:
    audits, (info, history) = audits_of(session.folder), session.stored()
    usage = total_of(audit.tokens for audit in audits.values())
    unread = tuple(message.text for message in Inbox(session.folder).messages())
    view = SessionView(session.ref, info.status, history, usage=usage, unread=unread)
    if not (audit := audits.get(info.extra.get("run_id", ""))):
        return view
    error, _ = audit.problems()
    return view._replace(input_msg_id=audit.input_msg_id, error=error, context_tokens=audit.context_tokens)


class SessionWatcher:
    """Reads one session again whenever it has changed. It takes no lock after finding it."""

    def __init__(self, home: Home, name: str) -> None:
        with Store.open(home, lenient=True) as store:
            self.ref, self._index = store.index.require(name), store.index
        self._folder = Folder(home, self.ref.id)
        self._stamps: object = None

    def batch(self) -> BatchFolder | None:
        """Returns the batch that holds the session now."""
        return batch_holding(Store(self._folder.home, self._index), self.ref.id)

    def view(self) -> SessionView:
        """Returns the same object for as long as nothing has changed."""
        folder, store = self._folder, Store(self._folder.home, self._index)
        is_running = files.is_locked(folder.run_lock)
        paths = (folder.journal, folder.inbox, f"{folder.path}/info.json")
        batch = None if is_running else batch_holding(store, self.ref.id)
        stamps = [is_running, batch and _stamp(batch.path(RESULTS)), batch, *map(_stamp, paths)]
        if stamps != self._stamps or (self._view.status == RUNNING and not is_running):
            self._view: SessionView = self._read(store, is_running)
            self._stamps = stamps
        return self._view

    def _read(self, store: Store, is_running: bool) -> SessionView:
        session = Session(store, self.ref)
        # Before the history, or a run could show as ended without its last steps.
        states = {RUNNING} if is_running else open_states(store, session)
        view = _as_stored(session)
        if states or (view.status == RUNNING and session.is_busy()):  # it may have begun just now
            return view._replace(status=QUEUED if states == {QUEUED} else RUNNING, error=None)
        if view.status == RUNNING:
            return view._replace(status="interrupted", error=_DIED)
        if unrun := unrun_task(store, session):
            return view._replace(
                status=unrun.status, error=unrun.error, input_msg_id=view.history.msg_high + 1
            )
        return view

    def follow(
        self, seconds: float | None = None, after: int | None = None
    ) -> Iterator[tuple[SessionView, list[Turn]]]:
        """Yields many times a second, with any new turns, until the run has ended or the time is up.

        The turns begin after the msg `after`, or else with the input of the run at hand.
        """
        deadline, last = time.monotonic() + (float("inf") if seconds is None else seconds), None
        while True:
            view = self.view()
            after = view.before_last_run if after is None else after
            yield view, [] if view is last else list(view.turns_after(after))
            if not view.is_live or time.monotonic() >= deadline:
                return
            after, last = max(after, view.history.msg_high), view
            time.sleep(_POLL_SECONDS)


def live_batches(home: Home) -> list[str]:
    """Returns the IDs of the running batches that have sessions."""
    return sorted(claim.batch_id for claim in all_claims(home) if claim.is_live)


def batch_members(home: Home, batch_id: str) -> list[Member]:
    with suppress(Failure, OSError):  # it is being deleted, or `batch list` reports the damage
        return members_of(BatchFolder(home, batch_id))
    return []


def recent_sessions(home: Home, most: int) -> list[Member]:
    """Returns the sessions that were written last, newest first, each with the start of its first input."""
    store = Store(home)
    listed = (SessionRef(*item) for item in store.index.names.items() if item[0] not in store.index.unlisted)
    refs = sorted(listed, key=lambda ref: -files.modified(f"{Folder(home, ref.id).path}/info.json"))
    return [_member(store, ref) for ref in refs[:most]]


def _member(store: Store, ref: SessionRef) -> Member:
    try:
        info, history = Session(store, ref).stored()
    except (Failure, OSError):
        return Member(*ref, "damaged")
    inputs = (step.text for turn in history.turns() for step in steps_of(turn) if step.kind == "input")
    status = "interrupted" if info.status == RUNNING else info.status  # if it still runs, its batch lists it
    return Member(*ref, status, codec.one_line(next(inputs, ""), 100))
