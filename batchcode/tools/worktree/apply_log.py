"""Remembers which changes have been applied to a repository, as merging one twice can repeat its lines."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from batchcode import codec, files
from batchcode.tools.worktree.versions import Version

_FORMAT = 1
Step = tuple[str, str]  # a file's state before a change, and after it


def state_of(name: str, version: Version | None) -> str:
    """Returns a hash of a file's name, mode and content."""
    content = b"%b\0%b" % (version.mode.encode(), version.data) if version else b""
    return codec.digest(b"%b\0%b" % (os.fsencode(name), content))[:24]


class ApplyLog:
    """Holds the steps by which each change took files from one state to the next. The caller locks the repository."""

    def __init__(self, path: str, is_dry_run: bool) -> None:
        self._path, self._is_dry_run = path, is_dry_run
        self.changes: set[str] = set()
        # For a state: each change that led to it, and from where.
        self._origins: dict[str, set[tuple[str, str]]] = {}
        for line in files.whole_lines(files.read(path)):
            with suppress(ValueError, LookupError, TypeError):  # then the files alone decide
                if (record := codec.parse_stored(line))["format"] == _FORMAT:
                    self._add(record["change"], record["steps"])

    def _add(self, change: str, steps: Sequence[Step]) -> None:
        self.changes.add(change)
        for before, after in steps:
            self._origins.setdefault(after, set()).add((change, before))

    def past_of(self, state: str) -> tuple[set[str], set[str]]:
        """Returns the changes that have led to a file's state, and the states that they began from."""
        waiting, changes, states = [state], set[str](), {state}
        while waiting:
            for change, before in self._origins.get(waiting.pop(), ()):
                changes.add(change)
                if before not in states:
                    states.add(before)
                    waiting.append(before)
        return changes, states

    @contextmanager
    def recording(self, change: str, steps: Sequence[Step]) -> Iterator[None]:
        """Saves the steps before the block takes them, so that a repeat after a kill knows how far it got."""
        is_saved = bool(steps) and not self._is_dry_run
        line = codec.encode_line({"format": _FORMAT, "change": change, "steps": steps})
        if is_saved:
            files.append_lines(self._path, line)
            files.sync([self._path, os.path.dirname(self._path)])
        try:
            yield
        except BaseException:
            if is_saved:
                os.truncate(self._path, os.path.getsize(self._path) - len(line))
            raise
        if steps:
            self._add(change, steps)
