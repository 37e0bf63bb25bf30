"""Sends a message to one running agent, or stops it alone, whichever process runs it."""

import time
from collections.abc import Callable, Collection

from batchcode import codec, files
from batchcode.api.watching import SessionWatcher
from batchcode.documents.text import MAX_TASK_BYTES, too_large
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.runner.open_tasks import open_states
from batchcode.store.folder import Folder
from batchcode.store.inbox import Inbox
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Session, Store
from batchcode.tasks.steering import QUEUED, RUNNING, Accepted, Stopped

_POLL_SECONDS, _CANCEL_SECONDS = 0.05, 30


def send(
    home: Home,
    name: str,
    text: str,
    check: Callable[[Store, SessionRef], None] | None = None,
    message_id: str = "",
) -> Accepted:
    """Returns once the message is on disk. Raises Failure, with nothing kept, if no run is left to read it.

    `check` may refuse the session, while no other run can be admitted to it.
    """
    if not text.strip():
        raise Failure("MISSING_CONTENT", "The message is empty.", "Give its text.")
    if codec.utf8_size(text) > MAX_TASK_BYTES:
        raise too_large("The message", MAX_TASK_BYTES)
    with Store.open(home) as store:
        session = Session(store, store.index.require(name))
        if check:
            check(store, session.ref)
        inbox = Inbox(session.folder)
        message = inbox.offer(
            codec.well_formed(text), lambda: QUEUED in open_states(store, session), message_id
        )
    if message is None:
        cause = f"The message was not delivered, as {session.ref.name} has no run that would still read it."
        raise Failure("TOO_LATE", cause, "Continue the session with it as a new task.")
    return Accepted(*session.ref, QUEUED if message.is_early else RUNNING, message.id)


def withdraw(home: Home, session_id: str, message_ids: Collection[str]) -> list[str]:
    """Takes back those of these messages that were not read, and returns their texts."""
    return [message.text for message in Inbox(Folder(home, session_id)).withdraw(message_ids)]


def cancel(home: Home, name: str) -> Stopped:
    """Interrupts a session's running or queued task, and waits until that is saved. Its batch goes on."""
    watcher = SessionWatcher(home, name)
    folder, view = watcher.batch(), watcher.view()
    if not (folder and view.is_live):
        return Stopped(*view.ref, view.status, cancelled=False)
    request, deadline = folder.cancel_path(view.ref.id), time.monotonic() + _CANCEL_SECONDS
    files.write(request, b"")
    while (view := watcher.view()).is_live and watcher.batch() == folder:
        if time.monotonic() >= deadline:
            hint = "It will once its process runs again."
            raise Failure("BUSY", f"{view.ref.name} was told to stop but has not yet.", hint)
        time.sleep(_POLL_SECONDS)
    files.remove(request)  # if the task had ended by itself, a later stage of its batch must not heed this
    view = watcher.view()
    return Stopped(*view.ref, view.status, cancelled=view.status == "interrupted")
