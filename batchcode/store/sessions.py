"""Creates, reads, renames, deletes and recovers the sessions of a home, under the index lock.

Every writer but a running task holds that lock from start to end, so such writers queue instead of
failing. A running task needs no index lock: its batch's claim keeps the others away.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

from batchcode import codec, files
from batchcode.context import history as ctx
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.store.audit import Audit
from batchcode.store.batches import BatchFolder
from batchcode.store.claims import Claim, Seed, Snapshots, all_claims, first_conf
from batchcode.store.folder import Folder, Info, Stored
from batchcode.store.index import Index, SessionRef, new_id
from batchcode.store.journal import read_journal
from batchcode.store.transaction import delete, finish_transaction, pending_index, transact


class Session:
    """A Session reads one session's current state: its files or its seed, plus any run's journal."""

    def __init__(self, store: Store, ref: SessionRef) -> None:
        self.ref, self._store = ref, store
        self.folder = Folder(store.home, ref.id)
        self.folder.refuse_symlink()

    @cached_property
    def seed(self) -> Seed | None:
        if self.folder.is_written():
            return None
        seed = next(filter(None, (claim.seed(self.ref.id) for claim in self._store.claims)), None)
        record = None if seed else read_journal(self.folder)
        if record and record.turns and record.turns[0].msg.id == 1:  # `sweep_claims` took its seed
            return Seed(record.started, {})
        return seed

    def is_busy(self, own_batch: str = "") -> bool:
        if any(claim.holds(self.ref.id) for claim in self._store.claims if claim.batch_id != own_batch):
            return True
        return files.is_locked(self.folder.write_lock) or files.is_locked(self.folder.run_lock)

    def conf(self) -> dict[str, Any]:
        seed = self.seed
        return dict(seed.conf) if seed and first_conf(self.folder, seed) else self.folder.conf()

    def _base(self) -> Stored:
        return self._store.snapshots.stored(self.ref.id, self.seed) if self.seed else self.folder.stored()

    def stored(self) -> Stored:
        record = read_journal(self.folder)  # first, in case the run ends and merges it between the reads
        return record.applied_to(self._base()) if record else self._base()

    def info(self) -> Info:
        if os.path.lexists(self.folder.journal):
            return self.stored().info
        return self.seed.info(self.ref.id) if self.seed else self.folder.info()

    def audit(self, run_id: str) -> Audit | None:
        record = read_journal(self.folder)
        return record.audit if record and record.audit.run_id == run_id else Audit.load(self.folder, run_id)

    def ctx_bytes(self) -> bytes:
        """Returns the content of ctx.json, even if it is damaged, with a run's journal added if possible."""
        if self.seed or os.path.lexists(self.folder.journal):
            try:
                return ctx.dump(self.stored().history)
            except Failure:
                if self.seed:
                    raise
        return self.folder.read_bytes("ctx.json")

    def needs_recovery(self) -> bool:
        return os.path.lexists(self.folder.journal) or os.path.lexists(self.folder.transaction)

    def recover(self) -> None:
        """Finishes the writes that a dead process left. The session must not be busy."""
        folder = self.folder
        if not self.needs_recovery():
            return
        folder.finish_transaction()
        if record := read_journal(folder):
            committed = Audit.load(folder, record.audit.run_id)
            if committed is None or committed.attempt < record.audit.attempt:
                if record.audit.status == "running":
                    record.audit.conclude(Failure("WORKER_INTERRUPTED", "The run's process died."))
                contents = [*first_conf(folder, self.seed), *record.folded(folder, self._base())]
                files.replace_all(contents, also_sync=[folder.home.path("session")])
                self.seed = None
        files.remove(folder.journal)
        files.sync([folder.path])

    def settle(self) -> None:
        """Writes the files of a session that so far has only a seed."""
        if self.seed:
            contents = [*first_conf(self.folder, self.seed), *self.folder.contents(self._base())]
            files.replace_all(contents, also_sync=[self.folder.home.path("session")])
            self.seed = None
            self._store.sweep_claims()


class Store:
    """A Store gives access to a home's sessions. It is for reading only unless `Store.open` made it."""

    def __init__(self, home: Home, index: Index | None = None) -> None:
        self.home = home
        self.index = index or Index.load(home)
        self.snapshots = Snapshots(home)

    @classmethod
    @contextmanager
    def open(cls, home: Home, *, lenient: bool = False) -> Iterator[Store]:
        """Takes the index lock; `lenient` accepts a full or read-only home, but only to read or delete."""
        lock = home.lock("index")
        # Until the lock file can be made, the home's folder stands in for it.
        stand_in = nullcontext() if os.path.lexists(lock) else files.locked_folder(home.root)
        with stand_in, files.locked(lock, lenient=lenient):
            finished = files.attempt(lambda: finish_transaction(home), files.UNWRITABLE if lenient else ())
            yield cls(home, None if finished else pending_index(home))

    @cached_property
    def claims(self) -> list[Claim]:
        return all_claims(self.home)

    def look(self, ref: SessionRef) -> Session:
        """Returns a session for reading, even while it runs. An idle one is recovered first if need be."""
        session = Session(self, ref)
        if session.needs_recovery() and not session.is_busy():
            try:
                session.recover()
            except OSError:
                pass  # on a full disk the journal can still be read
        return session

    def unused(self, ref: SessionRef, own_batch: str = "") -> Session:
        """Returns a session without recovering it, or raises BUSY if it is running, queued or locked."""
        session = Session(self, ref)
        if session.is_busy(own_batch):
            hint = "Wait for it to finish; `batchcode session show` can read it meanwhile."
            raise Failure("BUSY", f"The session {ref.name} is running, queued or locked.", hint)
        return session

    def take(self, ref: SessionRef, own_batch: str = "") -> Session:
        """Returns a session for writing, recovered if it needs it, or raises BUSY."""
        session = self.unused(ref, own_batch)
        session.recover()
        return session

    def create(self, name: str, conf: Mapping[str, object], start: Stored | None = None) -> SessionRef:
        """Creates a session. For a fork, `start` has the parent's info and the history to begin with."""
        past = (start.history, start.info.id) if start else (ctx.History(), None)
        return self.add(SessionRef(name, new_id()), conf, *past)

    def add(
        self, ref: SessionRef, conf: Mapping[str, object], history: ctx.History, parent_id: str | None = None
    ) -> SessionRef:
        ref, now = self.index.add(ref), codec.timestamp()
        info = Info(ref.id, parent_id, now).covering(history, now)
        entry = {"id": ref.id, "info": info.to_json(), "conf": conf, "ctx": ctx.dump(history).decode()}
        transact(self.home, {"op": "create", "index": self.index.document(), "entries": [entry]})
        return ref

    def rename(self, ref: SessionRef, name: str) -> SessionRef:
        renamed = self.index.rename(self.unused(ref).ref, name)
        if renamed != ref:
            files.replace_all([self.index.content()])
        return renamed

    def delete(self, refs: Sequence[SessionRef]) -> None:
        """Deletes the sessions, but keeps their artifacts."""
        for ref in refs:
            self.index.remove(self.unused(ref).ref)
        if refs:
            delete(self.home, self.index, [ref.id for ref in refs])
        self.sweep_claims()
        self._remove_partial_batches()

    def _remove_partial_batches(self) -> None:
        """Removes batch folders that a kill left without a plan, as they may still hold users' text."""
        for name in files.list_folder(self.home.path("state", "batches")):
            batch = BatchFolder(self.home, name)
            if name.startswith("b_") and not batch.exists() and not batch.is_live():
                batch.remove()

    def sweep_claims(self, leaving: Collection[str] = ()) -> None:
        """Removes the claims of ended batches once no session depends on their seeds."""
        for claim in self.claims:
            known = (key for key in claim.seeded() if self.index.find(key))
            waiting = (key for key in known if not Folder(self.home, key).is_written())
            # The journal is enough for a session that is about to go, unless it has inherited a history.
            needy = (key for key in waiting if key not in leaving or claim.is_fork(key))
            if not claim.is_live and not any(needy):
                claim.remove()


class Rehearsal(Store):
    """A Rehearsal is a store for dry runs and reading: it is used unlocked, and `take` recovers nothing."""

    def take(self, ref: SessionRef, own_batch: str = "") -> Session:
        return self.unused(ref, own_batch)
