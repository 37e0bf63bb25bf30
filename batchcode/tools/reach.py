"""Which files a run's tools may touch, and opening them so that no symlink leads elsewhere."""

from __future__ import annotations

import errno
import functools
import os
import stat
from typing import NamedTuple

from batchcode.home import Home
from batchcode.settings.table import Settings
from batchcode.tools.refusal import Refusal

_PRIVATE_IN_HOME = (
    "model websearch session sessions logs locks running src state startup "
    "config.json session_index.json ../config"
)
_KERNEL = ("/proc", "/sys")  # /proc/self/environ holds keys
_PRIVATE_SUFFIXES = (".pem", ".key", ".model", ".search")
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class Reach(NamedTuple):
    """Every path in it is absolute and free of symlinks."""

    start: str  # where relative paths begin
    roots: tuple[str, ...]
    denied: tuple[str, ...]
    workspace: str = ""
    write_roots: tuple[str, ...] = ()  # beyond the workspace; they are among `roots` too

    def for_session(self, workspace: str, also_readable: tuple[str, ...]) -> Reach:
        return self._replace(workspace=workspace, roots=(*self.roots, workspace, *also_readable))

    def allows(self, real: str) -> bool:
        if real.lower().endswith(_PRIVATE_SUFFIXES) or any(within(real, folder) for folder in self.denied):
            return False
        return any(within(real, root) and "/." not in real[len(root.rstrip("/")) :] for root in self.roots)

    def readable(self, path: str) -> str:
        """The real path, if the model may read it."""
        real = os.path.realpath(os.path.join(self.start, os.path.expanduser(checked(path))))
        if self.allows(real):
            return real
        if any(within(real, root) for root in self.roots):
            advice = "Hidden files, key files, the home's state and deny_read_paths are unreadable in any --workdir."
            raise Refusal("READ_DENIED", f"{path} is private.", advice)
        folders = ", ".join(root for root in self.roots if root != self.workspace)
        message = f"{path} is outside what you may read: {folders}."
        raise Refusal("READ_DENIED", message, "Pass --workdir=DIR to make a folder readable.")

    def writable(self, path: str) -> str:
        if {"", ".", ".."} & set(checked(path).split("/")):
            raise Refusal("WRITE_DENIED", "Give a relative file path with no '.' or '..' in it.")
        return f"{self.workspace}/{path}"


@functools.lru_cache(maxsize=64)
def reach_of(home: Home, settings: Settings) -> Reach:
    workdir = (home.resolve(settings.workdir),) if settings.workdir else ()
    private = map(home.resolve, (*_PRIVATE_IN_HOME.split(), *settings.deny_read_paths))
    writable = tuple(map(home.resolve, settings.write_roots))
    roots = (*workdir, *map(home.resolve, settings.read_roots), *writable)
    return Reach(workdir[0] if workdir else home.root, roots, (*private, *_KERNEL), write_roots=writable)


def checked(path: str) -> str:
    if not path or "\0" in path or len(path) > 4096 or any("\ud800" <= char <= "\udfff" for char in path):
        raise Refusal("INVALID_PATH", "The path is empty, too long, or not valid text.")
    return path


def open_folder(real: str, create: bool = False) -> int:
    """Walks down from / following no symlink, so one that is swapped in after the check leads nowhere."""
    folder = os.open("/", _PASS_THROUGH)
    try:
        for name in filter(None, real.split("/")):
            parent, folder = folder, _step(folder, name, create)
            os.close(parent)
    except BaseException:
        os.close(folder)
        raise
    return folder


def _step(folder: int, name: str, create: bool) -> int:
    try:
        return os.open(name, _PASS_THROUGH, dir_fd=folder)
    except FileNotFoundError:
        if not create:
            raise
    except NotADirectoryError:
        kind_of(name, folder)
        raise
    try:
        os.mkdir(name, 0o700, dir_fd=folder)
    except FileExistsError:
        pass
    return _step(folder, name, create=False)


def kind_of(name: str, folder: int) -> int:
    """The entry's st_mode; a symlink is refused."""
    mode = os.lstat(name, dir_fd=folder).st_mode
    if stat.S_ISLNK(mode):
        raise OSError(errno.ELOOP, "A symbolic link is in the way")
    return mode


def require_regular(mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(mode):
        raise Refusal("UNSUPPORTED_FILE", "That is a device, pipe or socket, not a regular file.")


def open_regular(real: str) -> int:
    parent, name = os.path.split(real)
    folder = open_folder(parent)
    try:
        require_regular(kind_of(name or ".", folder))  # first, as merely opening a device can have effects
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    finally:
        os.close(folder)
    try:
        require_regular(os.fstat(descriptor).st_mode)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def replace_regular(real: str, data: bytes) -> None:
    """Atomic, and keeps an existing file's mode."""
    parent, name = os.path.split(real)
    folder, draft = open_folder(parent, create=True), f".{os.urandom(6).hex()}.draft"
    try:
        try:
            mode = kind_of(name, folder)
        except FileNotFoundError:
            mode = stat.S_IFREG | 0o600
        require_regular(mode)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
            try:
                os.fchmod(file.fileno(), mode & 0o777)
                file.write(data)
                file.flush()
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                os.unlink(draft, dir_fd=folder)
                raise
    finally:
        os.close(folder)
