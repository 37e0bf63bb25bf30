"""Stores a session's private git checkout, its git metadata and the baseline of its patches."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from batchcode import codec, files
from batchcode.failure import Failure
from batchcode.home import Home


class Baseline(NamedTuple):
    """A Baseline records that the latest patch, made by `run_id`, leads from git tree `before` to `after`."""

    repository: str
    before: str
    after: str
    run_id: str = ""
    is_screened: bool = False  # untracked dot files and key files were left out of the copy
    earlier: Sequence[str] = ()  # the trees that led to `before`, from the copy of the user's files on
    between: Sequence[str] = ()  # those with which the run had completed, before a new check sent it on
    ancestors: Sequence[str] = ()  # the sessions whose copies this one descends from

    def trees(self) -> tuple[str, ...]:
        """Returns each state that the files have had at the end of a run, after the one that was copied."""
        return tuple(tree for tree, _ in groupby((*self.earlier, self.before, *self.between, self.after)))

    def advanced(self, run_id: str, tree: str) -> "Baseline":
        """Returns the baseline after a run has ended with this tree. A resumed run extends its patch."""
        if run_id == self.run_id:
            return self._replace(after=tree)
        earlier = self.trees()[:-1]
        return self._replace(before=self.after, after=tree, run_id=run_id, earlier=earlier, between=())

    def forked(self, session_id: str, start: str) -> "Baseline":
        """Returns the baseline of a fork of this session, whose copy begins as the tree `start`."""
        earlier, ancestors = self.trees(), (*self.ancestors, session_id)
        return Baseline(self.repository, start, start, "", self.is_screened, earlier, ancestors=ancestors)


class Worktree:
    """A Worktree manages the files of a session's private checkout, which exists once a baseline is saved.

    Whoever changes it must hold the session's lock.
    """

    def __init__(self, home: Home, session_id: str) -> None:
        self.checkout = f"{home.resolve('worktrees')}/{session_id}"
        self.metadata = f"{home.resolve('state')}/worktrees/{session_id}"
        # Commands can read these two, and nothing else of the metadata.
        self.copied_objects, self.mirrors = f"{self.metadata}/copied", f"{self.metadata}/shared"
        self._baseline, self._written = f"{self.metadata}/baseline.json", f"{self.metadata}/written.jsonl"

    def baseline(self) -> Baseline | None:
        data = files.read(self._baseline)
        if data is None or not os.path.isdir(self.checkout):
            return None
        try:
            return Baseline(**codec.parse_stored(data))
        except (ValueError, TypeError):
            hint = f"Copy what you need from {self.checkout} and remove that folder, to start afresh."
            raise Failure("WORKTREE_FAILED", f"{self._baseline} is damaged.", hint) from None

    def save(self, baseline: Baseline) -> None:
        files.replace(self._baseline, codec.encode_line(baseline._asdict()))

    def note_written(self, path: str) -> None:
        """Records a file that the agent wrote, so that the patch includes it even if git would ignore it."""
        files.append_lines(self._written, codec.encode_line(os.path.relpath(path, self.checkout)))

    def written(self) -> list[str]:
        return [codec.parse(line.decode()) for line in files.whole_lines(files.read(self._written))]

    def note_checked(self, tree: str | None) -> None:
        """Records the tree that a check is running on, or that none is running."""
        if tree:
            files.replace(f"{self.metadata}/checking", tree.encode())
        elif self.checked():
            files.remove(f"{self.metadata}/checking")
            files.sync([self.metadata])  # or a power cut could bring it back, and undo later work

    def checked(self) -> str:
        return (files.read(f"{self.metadata}/checking") or b"").decode(errors="replace")

    def remove(self) -> None:
        for folder in filter(os.path.lexists, (self.metadata, f"{self.checkout}.draft", self.checkout)):
            # Whatever a command left there must not stop a deletion, which every later call would try again.
            with suppress(OSError, RecursionError):
                _unlock_folders(folder)
                files.remove_tree(folder)


def _unlock_folders(top: str) -> None:
    """Makes every folder writable, as some build tools leave read-only ones."""
    waiting = [] if os.path.islink(top) else [top]
    while waiting:
        os.chmod(folder := waiting.pop(), 0o700)
        with os.scandir(folder) as entries:
            waiting += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
