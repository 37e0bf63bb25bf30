"""Stores a session's private git checkout, its git metadata and the baseline of its patches."""

import os
from contextlib import suppress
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


class Worktree:
    """A Worktree manages the files of a session's private checkout, which exists once a baseline is saved.

    Whoever changes it must hold the session's lock.
    """

    def __init__(self, home: Home, session_id: str) -> None:
        self.checkout = f"{home.resolve('worktrees')}/{session_id}"
        self.draft = f"{self.checkout}.draft"
        self.metadata = home.path("state", "worktrees", session_id)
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

    def remove(self) -> None:
        for folder in filter(os.path.lexists, (self.metadata, self.draft, self.checkout)):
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
