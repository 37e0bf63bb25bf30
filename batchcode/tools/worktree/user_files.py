"""Reads and changes the files of the user's checkout, all of a set or none, and follows no symlink."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from batchcode import files
from batchcode.tools.path_policy import open_folder, open_regular, replace_regular
from batchcode.tools.worktree.versions import FILE, LINK, PROGRAM, Version

Versions = Mapping[str, Version | None]  # by name


def folders_above(name: str) -> Iterator[str]:
    """Yields them from the deepest up."""
    while name := os.path.dirname(name):
        yield name


class UserFiles:
    """Stands for a checkout's files. In a dry run they change only here."""

    def __init__(self, top: str, is_dry_run: bool) -> None:
        self.top, self._is_dry_run = top, is_dry_run
        self._changed: dict[str, Version | None] = {}  # by a dry run

    def version(self, name: str) -> Version | None:
        """Returns None for a folder too, and for what lies behind a link."""
        if name in self._changed:
            return self._changed[name]
        folder = os.path.dirname(path := f"{self.top}/{name}")
        if os.path.realpath(folder) != folder or not os.path.lexists(path):
            return None
        if stat.S_ISLNK(mode := os.lstat(path).st_mode):
            return Version(LINK, os.fsencode(os.readlink(path)))
        if not stat.S_ISREG(mode):
            return None if stat.S_ISDIR(mode) else Version(f"{mode:o}", b"")
        with open(open_regular(path), "rb") as file:
            return Version(PROGRAM if mode & 0o100 else FILE, file.read())

    def obstacle(self, wanted: Versions) -> str | None:
        """Returns a file that is where one of these needs a folder, or in a folder where one of these is to be."""
        for name in (name for name, version in wanted.items() if version):
            others = (*folders_above(name), *self._under(name))
            if found := next(
                (it for it in others if (wanted[it] if it in wanted else self.version(it))), None
            ):
                return found
        return None

    def _under(self, name: str) -> Iterator[str]:
        yield from (other for other in self._changed if other.startswith(f"{name}/"))
        if not os.path.islink(path := f"{self.top}/{name}"):
            for folder, folders, names in os.walk(path):
                yield from (os.path.relpath(f"{folder}/{each}", self.top) for each in (*folders, *names))

    @contextmanager
    def changed_to(self, wanted: Versions) -> Iterator[None]:
        """Writes the files, and puts the old ones back if that or the block fails."""
        if self._is_dry_run:
            self._changed.update(wanted)
            yield
            return
        before = {name: self.version(name) for name in wanted}
        try:
            self._write(wanted)
            yield
        except BaseException:
            self._write({name: old for name, old in before.items() if self.version(name) != old})
            raise

    def _write(self, wanted: Versions) -> None:
        for name, version in sorted(wanted.items(), key=lambda item: item[1] is not None):  # deletions first
            if version:
                _put(f"{self.top}/{name}", version)
                continue
            os.unlink(f"{self.top}/{name}")
            with suppress(OSError):  # at the first that is not empty
                for folder in folders_above(name):
                    os.rmdir(f"{self.top}/{folder}")


def _put(path: str, version: Version) -> None:
    os.close(open_folder(os.path.dirname(path), create=True, private=False))
    if os.path.islink(path) or (version.mode == LINK and not os.path.isdir(path)):
        files.remove(path)
    for empty, _, _ in os.walk(path, topdown=False):
        os.rmdir(empty)
    if version.mode == LINK:
        return os.symlink(os.fsdecode(version.data), path)
    replace_regular(path, version.data, private=False)
    mode = stat.S_IMODE(os.lstat(path).st_mode)
    if bool(mode & 0o100) != (version.mode == PROGRAM):
        os.chmod(path, mode | (mode & 0o444) >> 2 if version.mode == PROGRAM else mode & ~0o111)
    return None
