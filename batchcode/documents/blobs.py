"""Keeps media and long attachments once each, under the hash of their bytes."""

import binascii
import functools
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import IO, Any, NamedTuple

from batchcode import codec, files
from batchcode.documents.kinds import PLAIN_TEXT
from batchcode.failure import Failure
from batchcode.home import Home

_HASH = "[0-9a-f]{64}"
_GROUP = 256  # of files that are synced together
Load = Callable[[], bytes]


class Blob(NamedTuple):
    """Describes stored bytes, as histories and batch records refer to them."""

    sha256: str
    type: str  # its media type
    size: int  # in bytes
    width: int = 0  # of a picture
    height: int = 0
    page: int = 0  # of a PDF, if only that page's picture is meant

    @classmethod
    def of(cls, data: bytes, kind: str, width: int = 0, height: int = 0) -> "Blob":
        return cls(codec.digest(data), kind, len(data), width, height)

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value}

    def reference(self, path: str, at: int) -> dict[str, Any]:
        """Returns what an evt keeps of an attachment that belongs at this offset in its text."""
        return {"at": at, "path": path, **self.to_json()}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Blob":
        """Raises TypeError if the record is no such reference."""
        blob = cls(**{key: record[key] for key in cls._fields if key in record})
        are_counts = all(codec.is_integer(number) and number >= 0 for number in blob[2:])
        if not (re.fullmatch(_HASH, blob.sha256) and isinstance(blob.type, str) and are_counts):
            raise TypeError
        return blob

    @property
    def is_text(self) -> bool:
        return self.type == PLAIN_TEXT


def bytes_in(reference: Mapping[str, Any]) -> bytes | None:
    """Returns the bytes that a reference in an exported history carries with it."""
    if not isinstance(encoded := reference.get("base64"), str):
        return None
    with suppress(ValueError):
        if codec.digest(data := binascii.a2b_base64(encoded)) == reference["sha256"]:
            return data
    return None


class Blobs:
    """Reads a home's blobs, and those that a call has read but not yet saved."""

    def __init__(self, home: Home) -> None:
        self.home, self.folder = home, home.path("state", "blobs")
        self._unsaved: dict[str, Load] = {}
        self._spool: IO[bytes] | None = None

    def path(self, sha256: str) -> str:
        return f"{self.folder}/{sha256}"

    def has(self, blob: Blob) -> bool:
        try:
            return os.lstat(self.path(blob.sha256)).st_size == blob.size
        except OSError:
            return False

    def read(self, blob: Blob, name: str) -> bytes:
        """`name` is what the user knows it by."""
        if load := self._unsaved.get(blob.sha256):
            return load()
        data = files.read(path := self.path(blob.sha256))
        if data is not None and codec.digest(data) == blob.sha256:
            return data
        cause = f"The stored copy of {codec.shorten(name, 200)} is damaged or missing: {path}."
        raise Failure(
            "ATTACHMENT_LOST", cause, "Delete that file if it is there, and attach the original again."
        )

    def lend(self, loads: Mapping[Blob, Load]) -> None:
        """Makes these readable without saving them, as for a dry run."""
        self._unsaved.update((blob.sha256, load) for blob, load in loads.items())

    def spool(self, blob: Blob, data: bytes) -> Load:
        """Sets the bytes aside in a nameless file, as a call may yet be refused. Returns what reads them back."""
        if blob.sha256 not in self._unsaved:
            if self._spool is None:
                self._spool = files.nameless(self.home.root)
                weakref.finalize(self, self._spool.close)
            self._unsaved[blob.sha256] = functools.partial(self._spooled, self._spool.tell(), len(data))
            self._spool.write(data)
            self._spool.flush()
        return self._unsaved[blob.sha256]

    def _spooled(self, offset: int, size: int) -> bytes:
        assert self._spool
        return os.pread(self._spool.fileno(), size, offset)

    @contextmanager
    def saving(self, loads: Mapping[Blob, Load]) -> Iterator[None]:
        """Saves these durably. Write what refers to them inside the block, which no `free_all_but` interrupts."""
        with files.locked(self.home.lock("blobs"), shared=True) if loads else nullcontext():
            if not all(map(self.has, loads)):
                with files.locked(self.home.lock("blob-drafts")):
                    self._write({blob.sha256: load for blob, load in loads.items() if not self.has(blob)})
            yield

    def _write(self, loads: Mapping[str, Load]) -> None:
        # Each is loaded only as it is written, as together they may not fit in memory.
        contents = [(self.path(name), (each() for each in [load])) for name, load in loads.items()]
        for at in range(0, len(contents), _GROUP):
            files.replace_all(contents[at : at + _GROUP], [self.home.path("state")])

    def kept(self) -> AbstractContextManager[None]:
        """Keeps all blobs while references to them move from one file to another."""
        return (
            files.locked(self.home.lock("blobs"), shared=True)
            if os.path.isdir(self.folder)
            else nullcontext()
        )

    def free_all_but(self, used: Callable[[], Iterable[str]]) -> None:
        """Deletes every blob whose hash `used` does not give, and the drafts that a kill has left."""
        if not files.list_folder(self.folder):
            return
        with files.locked(self.home.lock("blobs"), lenient=True):
            unused = {name for name in files.list_folder(self.folder) if re.match(_HASH, name)}
            for name in used():
                unused.discard(name)
                if not unused:
                    return
            for name in unused:
                files.remove(self.path(name))
