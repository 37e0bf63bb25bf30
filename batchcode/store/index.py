"""Reads and changes session_index.json, the only place where sessions' names are kept."""

import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from batchcode import codec, files
from batchcode.failure import Failure, did_you_mean
from batchcode.home import Home
from batchcode.store import tombstones

_ID = r"s_[0-9a-f]{32}"
_REINDEX_HINT = "Restore it, or run `batchcode session reindex`, which keeps a copy and recovers what it can."


class SessionRef(NamedTuple):
    """A SessionRef identifies a session by both its name and its ID."""

    name: str
    id: str


def is_id(text: object) -> bool:
    return isinstance(text, str) and len(text) == 34 and bool(re.fullmatch(_ID, text))


def new_id() -> str:
    return "s_" + os.urandom(16).hex()


def check_name(name: object) -> str:
    if (
        not isinstance(name, str)
        or not 1 <= len(name) <= 128
        or name != name.strip()
        or name.startswith("-")
        or is_id(name)
        or any(char in "/\\\u2028\u2029" or char < " " or "\x7f" <= char <= "\x9f" for char in name)
        or name != codec.well_formed(name)
    ):
        hint = "Use 1 to 128 characters with no slash, control character, outer space or leading '-', and not an ID."
        raise Failure("INVALID_NAME", f"{codec.shorten(ascii(name), 140)} cannot name a session.", hint)
    return name


def check_ref(ref: object) -> str:
    if not isinstance(ref, str) or not ref.strip():
        cause = "A session reference is empty or not text."
        raise Failure("INVALID_REF", cause, "Give a session's name or ID.")
    return ref


def index_path(home: Home) -> str:
    return home.path("session_index.json")


class Index:
    """An Index maps session names to IDs in memory; the caller saves any change."""

    def __init__(self, home: Home, document: Any) -> None:
        """Raises ValueError for a document of the wrong shape."""
        self.home = home
        if not isinstance(document, dict) or document.get("schema_version") != 1:
            raise ValueError("it is not an object with schema_version 1")
        self._other = dict(document)
        self.names: dict[str, str] = self._other.pop("names", None)
        try:
            ids = self.names.values()
            # Names that `session list` leaves out.
            self.unlisted: set[str] = set(self._other.pop("unlisted", ()))
            # Checked in bulk, as every command pays for this. Each ID's exact form is checked where it is used.
            stray = "".join(ids).encode().translate(None, b"s_0123456789abcdef")
            valid = not stray and set(map(len, ids)) <= {34} and len(set(ids)) == len(ids)
        except (AttributeError, TypeError):
            valid = False
        if not valid:
            raise ValueError("its names do not each map to an ID of their own")
        self._by_id: dict[str, str] | None = None

    @classmethod
    def load(cls, home: Home) -> "Index":
        path, deleted = index_path(home), tombstones.find(home)
        data = files.read(path)
        if data is None:
            folders = files.list_folder(home.path("session"))
            if any(os.path.exists(home.path("session", folder, "info.json")) for folder in folders):
                raise Failure("INDEX_CORRUPT", f"{path} is missing, but there are sessions.", _REINDEX_HINT)
            return cls(home, {"schema_version": 1, "names": {}})
        try:
            return cls(home, codec.parse_stored(data)).without(deleted)
        except ValueError as error:
            cause = f"{path} is damaged: {codec.explain(error)}."
            raise Failure("INDEX_CORRUPT", cause, _REINDEX_HINT) from None

    def document(self) -> dict[str, Any]:
        unlisted = {"unlisted": sorted(self.unlisted)} if self.unlisted else {}
        return {**self._other, "names": self.names, **unlisted}

    def content(self) -> tuple[str, bytes]:
        return index_path(self.home), codec.encode_line(self.document())

    def find(self, ref: str) -> SessionRef | None:
        if not is_id(ref):
            return SessionRef(ref, self.names[ref]) if ref in self.names else None
        if self._by_id is None:
            self._by_id = dict(zip(self.names.values(), self.names, strict=True))
        return SessionRef(self._by_id[ref], ref) if ref in self._by_id else None

    def require(self, ref: str) -> SessionRef:
        if found := self.find(check_ref(ref)):
            return found
        if not self.names:
            hint = f"The home {self.home.root} has no sessions; BATCHCODE_HOME chooses another."
        else:
            near = sorted(self.names, key=lambda name: (name[:1] != ref[:1], name in self.unlisted))[:2000]
            hint = did_you_mean(ref, near) + "`batchcode session list` shows them."
        raise Failure("NOT_FOUND", f"There is no session {codec.shorten(ref, 128)}.", hint)

    def require_free(self, name: str) -> None:
        if name in self.names:
            hint = "Refer to that session to continue it, or `batchcode session show` it; another name pays for one more."
            raise Failure("TARGET_EXISTS", f"The name {name} is taken.", hint)

    def free_name(self) -> str:
        while (name := "session-" + os.urandom(5).hex()) in self.names:
            pass
        return name

    def add(self, session: SessionRef) -> SessionRef:
        self.require_free(session.name)
        self.names[session.name] = session.id
        if self._by_id is not None:
            self._by_id[session.id] = session.name
        return session

    def remove(self, session: SessionRef) -> None:
        del self.names[session.name]
        self.unlisted.discard(session.name)
        if self._by_id is not None:
            del self._by_id[session.id]

    def without(self, ids: Iterable[str]) -> "Index":
        for session in filter(None, map(self.find, ids)):
            self.remove(session)
        return self

    def rename(self, session: SessionRef, name: str) -> SessionRef:
        if name == session.name:
            return session
        self.require_free(name)
        self.remove(session)
        return self.add(SessionRef(name, session.id))
