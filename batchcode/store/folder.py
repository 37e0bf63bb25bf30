"""Reads and writes the files in one session's folder."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from batchcode import codec, files
from batchcode.context import history as ctx
from batchcode.context.history import History
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.store.index import is_id

Content = tuple[str, bytes]  # a path and what to write there


class Info(NamedTuple):
    """Info holds a session's info.json: its parent, times, status and highest IDs."""

    id: str
    parent_id: str | None = None
    created_at: str | None = None
    last_write: str | None = None
    last_run_started_at: str | None = None
    last_run_finished_at: str | None = None
    status: str = "inactive"
    evt_high: int = 0
    msg_high: int = 0
    extra: Mapping[str, Any] = {}  # run_id, last_effective, last_run and unknown keys

    def to_json(self) -> dict[str, Any]:
        return {**dict(zip(self._fields[:-1], self, strict=False)), **self.extra}

    def covering(self, history: History, now: str) -> "Info":
        """Returns a copy written at `now`, whose highest IDs include the history's."""
        evt_high, msg_high = max(self.evt_high, history.evt_high), max(self.msg_high, history.msg_high)
        return self._replace(last_write=now, evt_high=evt_high, msg_high=msg_high)


class Stored(NamedTuple):
    """Stored pairs a session's info with its history."""

    info: Info
    history: History


class Folder:
    """A Folder gives the paths of one session's files, and reads and writes them."""

    def __init__(self, home: Home, session_id: str) -> None:
        if not is_id(session_id):
            raise Failure("INVALID_ID", f"{session_id!a} is not a session ID.", "Check session_index.json.")
        self.home, self.id = home, session_id
        self.path = f"{home.root}/session/{session_id}"

    # These paths are not kept, as a batch holds a Folder for each of its tasks.
    @property
    def journal(self) -> str:
        return f"{self.path}/journal.jsonl"

    @property
    def compaction(self) -> str:
        return f"{self.path}/compaction.json"

    @property
    def inbox(self) -> str:
        return f"{self.path}/inbox.json"

    @property
    def approvals(self) -> str:
        return f"{self.path}/approvals.json"

    @property
    def cleared(self) -> str:
        """Returns the path of the file that stands for an empty ctx.json that there was no room for."""
        return f"{self.path}/ctx.cleared"

    @property
    def transaction(self) -> str:
        return f"{self.path}/.transaction.json"

    @property
    def write_lock(self) -> str:
        return self.home.lock(self.id)

    @property
    def run_lock(self) -> str:
        return f"{self.home.root}/running/{self.id}.lock"

    def audit_path(self, run_id: str) -> str:
        return f"{self.path}/runs/{run_id}.json"

    def is_written(self) -> bool:
        """Returns whether the session has files; one that a batch has only queued may have none yet."""
        return os.path.lexists(f"{self.path}/info.json")

    def refuse_symlink(self) -> None:
        if os.path.islink(self.path):
            raise files.unsafe_path(self.path)

    def damaged(self, name: str, reason: str, code: str = "SESSION_CORRUPT") -> Failure:
        runs = f"the answers of its {len(files.list_folder(f'{self.path}/runs'))} runs"
        hint = f"Mend or restore it, or delete the session and {runs}: batchcode session del all {self.id}"
        return Failure(code, f"{self.path}/{name} is damaged: {reason}.", hint)

    def read_bytes(self, name: str) -> bytes:
        data = files.read(f"{self.path}/{name}")
        if data is None and name == "ctx.json" and os.path.lexists(self.cleared):
            return ctx.dump(History())
        if data is None:
            raise self.damaged(name, "it is missing")
        return data

    def read_object(self, name: str, code: str = "SESSION_CORRUPT") -> dict[str, Any]:
        try:
            value = codec.parse_stored(self.read_bytes(name))
        except ValueError as error:
            raise self.damaged(name, codec.explain(error), code) from None
        if not isinstance(value, dict):
            raise self.damaged(name, "it is not a JSON object", code)
        return value

    def info(self) -> Info:
        record = self.read_object("info.json")
        if record.get("id") != self.id or "name" in record:
            raise self.damaged("info.json", "it has a wrong id, or a name")
        info = Info(**{key: record.pop(key) for key in Info._fields[:-1] if key in record}, extra=record)
        texts = (*info[1:7], record.get("run_id"))
        are_texts = all(isinstance(text, str | None) for text in texts)
        if not (are_texts and all(map(codec.is_integer, info[7:9]))):
            raise self.damaged("info.json", "a counter, time or status has the wrong type")
        return info

    def conf(self) -> dict[str, Any]:
        return self.read_object("config.json")

    def stored(self) -> Stored:
        info, data = self.info(), self.read_bytes("ctx.json")
        try:
            return Stored(info, ctx.load(data, info.evt_high, info.msg_high))
        except Failure as failure:
            raise failure.within(f"{self.path}/ctx.json") from None

    def conf_content(self, conf: Mapping[str, object]) -> Content:
        return f"{self.path}/config.json", codec.encode_line(conf)

    def info_content(self, info: Info) -> Content:
        return f"{self.path}/info.json", codec.encode_line(info.to_json())

    def contents(self, stored: Stored) -> list[Content]:
        return [(f"{self.path}/ctx.json", ctx.dump(stored.history)), self.info_content(stored.info)]

    def save_history(self, info: Info, history: History) -> Stored:
        stored = Stored(info.covering(history, codec.timestamp()), history)
        # The counters go first, so that a kill between the two cannot leave them behind the IDs in use.
        files.replace_all(self.contents(stored)[::-1])
        return stored

    def finish_transaction(self) -> None:
        """Completes a write of several files that v0.3.3 began."""
        if os.path.lexists(self.transaction):
            self.write_documents(self.read_object(".transaction.json", "JOURNAL_CORRUPT"))
            files.remove(self.transaction)
            files.sync([self.path])

    def write_documents(self, documents: Mapping[str, Any]) -> None:
        """Writes the files that a transaction lists by name, each given as a JSON object or as text."""
        contents = []
        for name, document in documents.items():
            if name not in ("ctx.json", "info.json", "config.json") or not isinstance(document, dict | str):
                raise self.damaged(".transaction.json", f"it has an odd entry {name!a}", "JOURNAL_CORRUPT")
            data = codec.utf8(document) if isinstance(document, str) else codec.encode_line(document)
            if name == "ctx.json" and isinstance(document, dict):
                data = ctx.dump(ctx.load(data))
            contents.append((f"{self.path}/{name}", data))
        files.replace_all(contents, also_sync=[self.home.path("session")])
