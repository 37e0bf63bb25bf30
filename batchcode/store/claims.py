"""Records which sessions each batch has queued (its claim), and the initial state of new ones (seeds).

state/claims/BATCH has a line per session: its ID, a space, and then its seed, nothing (it exists already) or
"-" (the batch is done with it). The last line about a session counts. While the batch is live, its sessions
are BUSY for other writers. A seed replaces a session's files until they are first written, so admitting
100,000 tasks writes one file and a fork source is stored once.
"""

import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from batchcode import codec, files
from batchcode.context import history as ctx
from batchcode.context.history import History
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.store.batches import BatchFolder
from batchcode.store.folder import Content, Folder, Info, Stored

_RELEASED = b"-"


class Seed(NamedTuple):
    """A Seed holds the initial state of a new session whose files are not written yet."""

    created_at: str
    conf: Mapping[str, Any]  # never secrets: a session that has some gets its config.json at once
    parent_id: str | None = None
    snapshot: str = ""  # a file beside the claims, in the form of ctx.json
    evt_high: int = 0
    msg_high: int = 0

    def info(self, session_id: str) -> Info:
        now = self.created_at
        return Info(session_id, self.parent_id, now, now, evt_high=self.evt_high, msg_high=self.msg_high)


class Snapshots:
    """Snapshots stores and loads the histories that forked sessions start from, parsing each one once."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._parsed: dict[str, History] = {}
        self._lock = threading.Lock()

    def add(self, batch_id: str, history: History) -> tuple[str, Content]:
        name = f"{batch_id}.{os.urandom(8).hex()}.json"
        self._parsed[name] = history
        return name, (self._home.path("state", "claims", name), ctx.dump(history))

    def stored(self, session_id: str, seed: Seed) -> Stored:
        if not seed.snapshot:
            return Stored(seed.info(session_id), History())
        with self._lock:
            if seed.snapshot not in self._parsed:
                path = self._home.path("state", "claims", os.path.basename(seed.snapshot))
                try:
                    data = files.read(path) or b""
                    self._parsed[seed.snapshot] = ctx.load(data, seed.evt_high, seed.msg_high)
                except Failure as failure:
                    raise failure.within(path) from None
        return Stored(seed.info(session_id), self._parsed[seed.snapshot])


class Claim:
    """A Claim reads and writes the file that lists the sessions that one batch has queued."""

    def __init__(self, home: Home, batch_id: str) -> None:
        self.home, self.batch_id = home, batch_id
        self.path = home.path("state", "claims", batch_id)
        self.lines = {line[:34]: line[35:] for line in files.whole_lines(files.read(self.path))}
        self.is_live = bool(self.lines) and BatchFolder(home, batch_id).is_live()

    def holds(self, session_id: str) -> bool:
        return self.is_live and self.lines.get(session_id.encode(), _RELEASED) != _RELEASED

    def seed(self, session_id: str) -> Seed | None:
        line = self.lines.get(session_id.encode())
        try:
            return Seed(**codec.parse_stored(line)) if line and line != _RELEASED else None
        except (ValueError, TypeError):
            hint = f"Delete the session, which has not run yet: batchcode session del all {session_id}"
            raise Failure("JOURNAL_CORRUPT", f"{self.path} is damaged.", hint) from None

    def is_fork(self, session_id: str) -> bool:
        return bool((seed := self.seed(session_id)) and seed.snapshot)

    def seeded(self) -> list[str]:
        keys = (key for key, line in self.lines.items() if line and line != _RELEASED)
        return [key.decode(errors="replace") for key in keys]

    def queued(self) -> list[str]:
        return [key.decode(errors="replace") for key, line in self.lines.items() if line != _RELEASED]

    def content(self, sessions: Mapping[str, Seed | None]) -> Content:
        """Returns the file that queues these sessions, keeping earlier seeds, which may be all they have."""
        lines = {key: line for key, line in self.lines.items() if line and line != _RELEASED}
        for session_id, seed in sessions.items():
            lines[session_id.encode()] = codec.encode(seed._asdict()) if seed else b""
        self.lines = lines
        return self.path, b"".join(b"%s %s\n" % entry for entry in lines.items())

    def release(self, session_ids: Iterable[str]) -> None:
        """Marks the batch as done with these sessions, whose files must be written already."""
        released = dict.fromkeys(map(str.encode, session_ids), _RELEASED)
        if released:
            files.append_lines(self.path, b"".join(b"%s %s\n" % entry for entry in released.items()))
            self.lines.update(released)

    def remove(self) -> None:
        folder = os.path.dirname(self.path)
        files.remove(self.path)
        for name in files.list_folder(folder):
            if name.startswith(self.batch_id + "."):
                files.remove(f"{folder}/{name}")
        self.lines = {}


def all_claims(home: Home) -> list[Claim]:
    return [Claim(home, name) for name in files.list_folder(home.path("state", "claims")) if "." not in name]


def first_conf(folder: Folder, seed: Seed | None) -> list[Content]:
    """Returns the config.json to write for a session that has only a seed, or [] if it needs none."""
    if seed is None or os.path.lexists(f"{folder.path}/config.json"):
        return []
    return [folder.conf_content(seed.conf)]
