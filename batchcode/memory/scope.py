"""Keeps each scope's notes in a file, one a line. A deleted note leaves an empty line, so line numbers stay."""

import os
import re
from collections.abc import Callable, Collection
from functools import partial
from itertools import accumulate

from batchcode import codec, files
from batchcode.context.history import History
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.memory.note import Note, changed_inputs
from batchcode.settings.rules import SCOPE

_TYPES = (str, str, str, int, str, str, str)
_STRUCK = b"#"  # fills the line of a note that was deleted on a full disk, which then counts as empty


def note_in(line: bytes) -> Note | None:
    """Returns the line's note, or None if the line is empty or damaged."""
    try:
        record = codec.parse_stored(line)
        note = Note(*(record[key] for key in Note._fields))
    except (ValueError, LookupError, TypeError):
        return None
    return note if tuple(map(type, note)) == _TYPES else None


class Scope:
    """Adds and removes the notes of one named collection."""

    def __init__(self, home: Home, name: str) -> None:
        if not SCOPE.accepts(name):
            hint = "`batchcode memory list` names them."
            raise Failure("INVALID_ARGUMENT", f"A scope is a {SCOPE.prose}.", hint)
        self.name, self.folder = name, home.path("state", "memory", name)
        self.path, self.lock = f"{self.folder}/notes.jsonl", f"{self.folder}/notes.lock"
        self.index_folder, self.vector_folder = f"{self.folder}/index", f"{self.folder}/vectors"
        self.log = GrowingFile(self.path)

    def add(self, note: Note) -> None:
        """Adds a note, in place of one from an earlier attempt of its run. The caller syncs `path`."""
        start = codec.encode({"id": note.id})[:-1]
        with files.locked(self.lock):
            if any(line.startswith(start) for line in self.log.lines()):
                self._remove(lambda line: line.startswith(start))
            files.append_lines(self.path, codec.encode_line(note._asdict()))

    def remove(self, is_unwanted: Callable[[bytes], bool]) -> int:
        """Returns how many lines went."""
        with files.locked(self.lock, lenient=True):
            return self._remove(is_unwanted)

    def _remove(self, is_unwanted: Callable[[bytes], bool]) -> int:
        lines = files.whole_lines(files.read(self.path))
        half_struck = {
            at for at, line in enumerate(lines) if line.startswith(_STRUCK) and line.strip(_STRUCK)
        }
        notes = _without_struck(lines)
        unwanted = {number for number, line in enumerate(notes) if line and is_unwanted(line)}
        if not (numbers := unwanted | half_struck):
            return 0
        # What was derived from them goes first: it can be made again, but after a kill not be found again.
        for name in files.list_folder(self.index_folder):
            span = re.fullmatch(r"([0-9]+)-([0-9]+)", name)
            if not span or not numbers.isdisjoint(range(int(span[1]), int(span[2]))):
                files.remove(f"{self.index_folder}/{name}")
        ids = {codec.utf8(note.id) for number in numbers if (note := note_in(lines[number]))}
        for name in files.list_folder(self.vector_folder):
            path = f"{self.vector_folder}/{name}"
            kept = (line for line in files.whole_lines(files.read(path)) if line.split(b" ")[0] not in ids)
            if not files.attempt(partial(files.replace, path, b"\n".join([*kept, b""]))):
                files.remove(path)
        left = [b"" if number in numbers else line for number, line in enumerate(notes)]
        if not files.attempt(
            lambda: files.replace(self.path, b"\n".join([*left, b""]) if any(left) else b"")
        ):
            if any(left):
                self._strike(lines, numbers)
            else:
                files.write(self.path, b"")
            os.utime(self.folder)  # tells readers, as the file is still the one that they have open
            files.sync([self.path])
        return len(unwanted)

    def _strike(self, lines: list[bytes], numbers: Collection[int]) -> None:
        """Overwrites lines in place, which takes no room."""
        starts = list(accumulate((len(line) + 1 for line in lines), initial=0))
        descriptor = files.open_private(self.path, os.O_WRONLY)
        try:
            for number in numbers:  # a write that a kill cuts short has struck the first byte, or none
                os.lseek(descriptor, starts[number], os.SEEK_SET)
                files.write_all(descriptor, _STRUCK * len(lines[number]))
        finally:
            os.close(descriptor)


def _without_struck(lines: list[bytes]) -> list[bytes]:
    return [b"" if line.startswith(_STRUCK) else line for line in lines]


class GrowingFile:
    """Reads the lines of a file that is only appended to or replaced, at the cost of the new ones alone."""

    def __init__(self, path: str) -> None:
        self._path, self._read, self._changed = path, 0, 0.0
        self._descriptor: int | None = None  # kept open, so that no later file can get its inode
        self._lines: list[bytes] = []

    def lines(self) -> list[bytes]:
        """Returns the same list, grown, until the file is replaced."""
        before, self._changed = self._changed, files.modified(os.path.dirname(self._path))
        if self._descriptor is not None:
            status = os.fstat(self._descriptor)
            if status.st_size < self._read or before != self._changed or not self._is_at_path(status):
                self.close()
        if self._descriptor is None:
            try:
                self._descriptor = files.open_private(self._path, os.O_RDONLY)
            except FileNotFoundError:
                return self._lines
        data = os.pread(self._descriptor, max(0, os.fstat(self._descriptor).st_size - self._read), self._read)
        self._lines += _without_struck(files.whole_lines(data))
        self._read += data.rfind(b"\n") + 1
        return self._lines

    def _is_at_path(self, status: os.stat_result) -> bool:
        try:
            return os.path.samestat(status, os.lstat(self._path))
        except FileNotFoundError:
            return False

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor, self._lines, self._read = None, [], 0

    __del__ = close


def all_scopes(home: Home) -> list[Scope]:
    names = sorted(filter(SCOPE.accepts, files.list_folder(home.path("state", "memory"))))
    return [scope for name in names if os.path.lexists((scope := Scope(home, name)).path)]


def forget(home: Home, session_ids: Collection[str], msg_ids: Collection[int] | None = None) -> None:
    """Removes these sessions' notes from every scope; with `msg_ids`, only those of these inputs."""
    wanted, source = set(map(str.encode, session_ids)), re.compile(rb'"sessionid": ?"(\w+)"')

    def is_unwanted(line: bytes) -> bool:
        if not ((found := source.search(line)) and found[1] in wanted):
            return False
        return msg_ids is None or (note := note_in(line)) is None or note.msg_id in msg_ids

    for scope in all_scopes(home):
        scope.remove(is_unwanted)


def forget_changed(home: Home, session_id: str, before: History, after: History) -> None:
    """Removes the notes that an edit outdates. Call it before saving, as no note may outlive its turn."""
    if inputs := changed_inputs(before, after):
        forget(home, [session_id], inputs)
