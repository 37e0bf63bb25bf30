"""Records a run in its session's folder: a journal while it runs, which is folded into the files after."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from batchcode import codec, files
from batchcode.agent.recorder import Past
from batchcode.agent.spec import RunSpec
from batchcode.context.compile import Message
from batchcode.context.history import History, Turn
from batchcode.documents.blobs import Blobs
from batchcode.home import Home
from batchcode.store.audit import Audit
from batchcode.store.claims import Seed, Snapshots, first_conf
from batchcode.store.folder import Content, Folder, Info, Stored
from batchcode.store.inbox import Inbox
from batchcode.store.index import is_id
from batchcode.store.journal import Journal
from batchcode.tasks.task import Chore

if TYPE_CHECKING:
    from batchcode.store.compaction import Saved


class SessionStart(NamedTuple):
    """Says which session a run uses, and what that starts with beside its own files."""

    folder: Folder
    seed: Seed | None = None  # while it has no files of its own
    source_id: str | None = None  # of a fork that takes its history when the run starts
    conf: Mapping[str, Any] | None = None  # overrides to save when the run starts


def stored_compaction(home: Home, info: Info, messages: Sequence[Message]) -> "Saved | None":
    """Returns the session's own, or else its parent's as far as their histories agree."""
    for folder in (Folder(home, key) for key in (info.id, info.parent_id) if key and is_id(key)):
        if os.path.lexists(folder.compaction):
            from batchcode.agent.token_window import last_input_of
            from batchcode.store.compaction import load

            return load(folder, messages, last_input_of(messages))
    return None


class SessionRecorder:
    """Journals one run. Whoever owns it then writes `folded()`, so that many runs can share one sync."""

    _stored: Stored  # the session's files, from `locked` on
    _journal: Journal  # from `begin` on

    def __init__(self, start: SessionStart, spec: RunSpec, snapshots: Snapshots) -> None:
        self._start, self._spec, self._snapshots = start, spec, snapshots
        self.folder = start.folder
        self.inbox = None if isinstance(spec.action, Chore) else Inbox(start.folder)
        self.has_begun = False

    @contextmanager
    def locked(self) -> Iterator[Past]:
        folder, seed, source_id, _ = self._start
        with ExitStack() as held:
            for path in (folder.write_lock, folder.run_lock):
                held.callback(files.unlock, files.lock(path))
            self._stored = self._snapshots.stored(folder.id, seed) if seed else folder.stored()
            source = Folder(folder.home, source_id).stored() if source_id else self._stored
            yield Past(source.history, source_id or self._stored.info.parent_id)

    def begin(self, history: History, audit: Audit, turns: Sequence[Turn]) -> None:
        if self._start.conf is not None:
            files.replace_all([self.folder.conf_content(self._start.conf)])
        if history is not self._stored.history:  # a journal only appends, so any other change goes first
            with Blobs(self.folder.home).kept():
                self._stored = self._save(history)
        self._journal = Journal(audit, codec.timestamp(), self._spec.effective.record)
        self._journal.open(self.folder, turns, takes_messages=self.inbox is not None)
        self.has_begun = True

    def _save(self, history: History) -> Stored:
        folder, (info, before) = self.folder, self._stored
        if before.msgs and not isinstance(self._spec.action, Chore) and folder.home.has_notes():
            from batchcode.memory.scope import forget_changed

            forget_changed(folder.home, folder.id, before, history)
        if self._start.seed is None:
            return folder.save_history(info, history)
        stored = Stored(info.covering(history, codec.timestamp()), history)
        files.replace_all([*first_conf(folder, self._start.seed), *folder.contents(stored)])
        return stored

    def append(self, turns: Sequence[Turn]) -> None:
        self._journal.append(turns)

    def take_messages(self, is_taking: bool) -> None:
        self._journal.take_messages(is_taking)

    def end(self) -> None:
        self._journal.close()

    def load_compaction(self, messages: Sequence[Message]) -> "Saved | None":
        has_past = self._stored.history.msgs or self._start.source_id
        return stored_compaction(self.folder.home, self._stored.info, messages) if has_past else None

    def save_compaction(self, saved: "Saved", messages: Sequence[Message]) -> None:
        from batchcode.store.compaction import save

        with suppress(OSError):  # the run's own save reports a full disk
            save(self.folder, saved, messages)

    @property
    def has_whole_journal(self) -> bool:
        return not self._journal.broken

    def folded(self) -> list[Content]:
        """Returns the session's files with this run in them. The journal may go once they are written."""
        files.make_folder(f"{self.folder.path}/runs")
        return [*first_conf(self.folder, self._start.seed), *self._journal.folded(self.folder, self._stored)]
