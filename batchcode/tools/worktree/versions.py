"""Holds the versions that a file has had in a worktree, and merges them into another version of it."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from batchcode import files
from batchcode.tools.worktree.git import Git
from batchcode.tools.worktree.private import PrivateRepository

FILE, PROGRAM, LINK = "100644", "100755", "120000"  # git's modes


class Version(NamedTuple):
    """Holds a file's mode and its bytes, or a link's target."""

    mode: str
    data: bytes


# As it was copied, and then at the end of each run. None stands for no file.
History = Sequence[Version | None]


class Conflict(Exception):
    """Two versions of a file cannot both be kept."""


def histories(git: PrivateRepository, trees: Sequence[str]) -> dict[str, History]:
    """Returns the history of each file that differs between any two of the trees."""
    entries: dict[str, list[tuple[str, str]]] = {}
    for position, tree in enumerate(trees[1:], 1):
        listed = git.entries("diff-tree", "-r", "--no-renames", trees[0], tree)
        for change, name in zip(listed[::2], listed[1::2], strict=True):
            old_mode, mode, old_id, blob_id, _ = change[1:].split()
            entries.setdefault(name, [(old_mode, old_id)] * len(trees))[position] = mode, blob_id
    ids = list({blob_id for history in entries.values() for mode, blob_id in history if int(mode)})
    blobs = dict(zip(ids, _blobs(git, ids), strict=True))
    return {
        name: [Version(mode, blobs[blob_id]) if int(mode) else None for mode, blob_id in history]
        for name, history in sorted(entries.items())
    }


def _blobs(git: Git, ids: Sequence[str]) -> Iterator[bytes]:
    output = git.run("cat-file", "--batch=%(objectsize)", given="".join(f"{it}\n" for it in ids).encode())
    end = -1
    for _ in ids:
        start = output.index(b"\n", end + 1) + 1
        end = start + int(output[end + 1 : start])
        yield output[start:end]


def merged(git: Git, history: History, current: Version | None) -> Version | None:
    """Returns `current` with the history's changes in it, whichever of them it has already. Raises Conflict."""
    if current in history:
        return history[-1]
    between = (each for each in reversed(history[1:-1]) if each != history[0])
    base = next((each for each in between if _includes(git, history[0], current, each)), history[0])
    return _three_way(git, base, current, history[-1])


def merged_again(git: Git, history: History, current: Version | None) -> Version | None:
    """As `merged`, for a file that once had the changes. It repeats none of their lines that have been moved."""
    if _has_its_lines(history, current):
        return current
    first, last, now = (Counter(lines_of(each)) for each in (history[0], history[-1], current))
    has_some = any(re.search(rb"\w", line) for line in (last - first) & (now - first))
    if (wanted := merged(git, history, current)) != current and has_some:
        raise Conflict
    return wanted


def _has_its_lines(history: History, current: Version | None) -> bool:
    """Says whether a file has the lines that a history adds, wherever they are, and lacks those that it removes."""
    if not (current and history[-1] and current.mode == history[-1].mode):
        return False
    *earlier, last, now = (Counter(lines_of(each)) for each in (*history, current))
    return last != earlier[0] and all(last - old <= now - old and old - last <= old - now for old in earlier)


def lines_of(version: Version | None) -> list[bytes]:
    return version.data.splitlines() if version else []


def _includes(git: Git, base: Version | None, ours: Version | None, theirs: Version | None) -> bool:
    try:
        return _three_way(git, base, ours, theirs) == ours
    except Conflict:
        return False


def _three_way(
    git: Git, base: Version | None, ours: Version | None, theirs: Version | None
) -> Version | None:
    if theirs in (base, ours) or ours == base:
        return theirs if ours == base else ours
    if not (ours and theirs) or LINK in (ours.mode, theirs.mode):
        raise Conflict
    mode = ours.mode if base and theirs.mode == base.mode else theirs.mode
    if theirs.data == ours.data or (base and base.data in (ours.data, theirs.data)):
        return Version(mode, theirs.data if base and base.data == ours.data else ours.data)
    if not base:
        raise Conflict
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{name}" for name in ("ours", "base", "theirs")]
        for path, version in zip(paths, (ours, base, theirs), strict=True):
            files.write(path, version.data)
        ended = git.attempt("merge-file", "--stdout", *paths)
    if ended.status:  # the number of conflicts, or an error for a binary file
        raise Conflict
    return Version(mode, ended.output)
