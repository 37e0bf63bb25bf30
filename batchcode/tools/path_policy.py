"""Decides which files a run's tools may read and write, and opens them without following symlinks."""

import errno
import functools
import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from batchcode.home import Home
from batchcode.settings.table import Settings
from batchcode.tools.refusal import Refusal

_PRIVATE_IN_HOME = (
    "model websearch session sessions logs locks running src state startup worktrees "
    "config.json session_index.json ../config plugins skills"
)
_KERNEL = ("/proc", "/sys")  # /proc/self/environ holds keys
_PRIVATE_SUFFIXES = (".pem", ".key", ".model", ".search")
_ALWAYS_PRIVATE = (
    "Hidden files, key files, the home's state and deny_read_paths are unreadable in any --workdir."
)
_TRAVERSE_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def in_git(path: str) -> bool:
    return ".git" in path.casefold().split("/")


class PathPolicy(NamedTuple):
    """A PathPolicy decides what one run may read and write. Its paths are absolute and free of symlinks."""

    start: str  # where relative paths begin
    roots: tuple[str, ...]
    denied: tuple[str, ...]
    workspace: str = ""  # open even if its parent is denied
    write_roots: tuple[str, ...] = ()  # beyond the workspace; they are among `roots` too
    checkout: str = ""  # the session's worktree: a write root, and open even if its parent is denied
    original: str = ""  # the repository that it is a copy of
    subject: str = ""  # the user's file or folder that the task names, redirected to its copy
    is_screened: bool = True  # the checkout has none of the user's untracked dot files and key files
    shared: tuple[str, ...] = ()  # what the checkout borrows: read-only, and open even if a parent is denied
    programs: tuple[str, ...] = ()  # the folders in those that a command has on its PATH
    skills: tuple[str, ...] = ()  # their folders, which are read-only and open in the same way
    is_for_the_check: bool = False  # which must see all of the checkout, and none of the original

    @property
    def readable_roots(self) -> tuple[str, ...]:
        return *self.roots, *self.shared, *self.skills

    def is_read_only(self, real: str) -> bool:
        is_own = self.checkout and within(real, self.checkout)
        return not is_own and any(within(real, folder) for folder in (*self.shared, *self.skills))

    def for_session(self, workspace: str, also_readable: tuple[str, ...]) -> "PathPolicy":
        return self._replace(workspace=workspace, roots=(*self.roots, workspace, *also_readable))

    def in_checkout(self, repository: str, checkout: str) -> "PathPolicy":
        """Returns a policy with the checkout in place of the workdir and the repository's write roots."""

        def counterpart(path: str) -> str:
            return checkout + path[len(repository.rstrip("/")) :]

        start = counterpart(self.start)
        writable = tuple(root for root in self.write_roots if not within(root, repository))
        roots = [root for root in self.roots[1:] if root in writable or root not in self.write_roots]
        denied = [*self.denied, *(counterpart(path) for path in self.denied if within(path, repository))]
        return self._replace(
            start=start,
            roots=tuple(dict.fromkeys((start, checkout, *roots))),
            denied=tuple(denied),
            write_roots=(checkout, *writable),
            checkout=checkout,
            original=repository,
        )

    def about(self, subject: str) -> "PathPolicy":
        """Returns a policy that redirects `subject` to its copy in the checkout, if there is a copy."""
        if not ((copy := self._copy_of(subject)) and os.path.lexists(copy)):
            return self
        # The original is closed, or a command could test that and seem to have tested the copy.
        return self._replace(subject=subject, roots=tuple(root for root in self.roots if root != subject))

    def _copy_of(self, path: str) -> str | None:
        is_ours = within(path, self.checkout) or within(path, self.workspace)
        if not (self.original and within(path, self.original)) or is_ours:
            return None
        return self.checkout + path[len(self.original.rstrip("/")) :]

    def denials(self, real: str) -> Iterable[str]:
        """Returns the denied paths that apply to this path."""
        for folder in (self.checkout, *self.shared, *self.skills, self.workspace):
            if folder and within(real, folder):
                return (path for path in self.denied if path.startswith(f"{folder}/"))
        return self.denied

    def denies(self, real: str) -> bool:
        return any(within(real, folder) for folder in self.denials(real))

    def allows(self, real: str) -> bool:
        if real.lower().endswith(_PRIVATE_SUFFIXES) or self.denies(real):
            return False
        roots = self.readable_roots
        return any(within(real, root) and "/." not in real[len(root.rstrip("/")) :] for root in roots)

    def open_readable(self, path: str) -> int:
        plain = self._from_start(path)
        if os.path.normpath(plain) == plain and not plain.startswith("//") and self.allows(plain):
            try:
                return open_regular(plain)  # it follows no symlink, so this was the real path
            except OSError:
                pass
        return open_regular(self.readable(path))

    def readable(self, path: str) -> str:
        """Returns the real path, or raises Refusal if the model may not read it."""
        real = os.path.realpath(self._from_start(path))
        allowed = self.allows(real)
        if (own := self._in_workspace(path)) and not (allowed and os.path.lexists(real)):
            own = os.path.realpath(own)
            if self.allows(own) and os.path.lexists(own):
                return own  # where write_file put it
        if allowed:
            return real
        if redirection := self._refusal_naming_copy("READ_DENIED", path):
            raise redirection
        if any(within(real, root) for root in self.readable_roots):
            raise Refusal("READ_DENIED", f"{path} is private.", _ALWAYS_PRIVATE)
        folders = ", ".join(root for root in self.roots if root != self.workspace)
        message = f"{path} is outside what you may read: {folders}."
        raise Refusal("READ_DENIED", message, "Pass --workdir=DIR to make a folder readable.")

    def writable(self, path: str) -> str:
        """Returns where write_file puts this path, or raises Refusal if the model may not write it."""
        if self.write_roots:
            return self._changeable(path)
        if {"", ".", ".."} & set(checked(path).split("/")):
            raise Refusal("WRITE_DENIED", "Give a relative file path with no '.' or '..' in it.")
        return f"{self.workspace}/{path}"

    def editable(self, path: str) -> str:
        real = self._changeable(path)
        seen = os.path.realpath(self._from_start(path))
        if seen != real and not os.path.lexists(real) and self.allows(seen) and os.path.lexists(seen):
            raise self._not_writable(path)  # "not found" would puzzle a model that has just read it
        return real

    def _changeable(self, path: str) -> str:
        named = self._from_start(path)
        real, places = os.path.realpath(named), (self.workspace, *self.write_roots)
        if path.endswith("/"):
            raise Refusal("WRITE_DENIED", f"{path} names a folder, not a file.")
        if not any(within(real, place) for place in places):
            leaves_by_link = any(within(os.path.normpath(named), place) for place in places)
            if leaves_by_link or not (own := self._in_workspace(path)):
                raise self._not_writable(path)
            real = own
        # In any letter case, as some filesystems ignore it.
        folded = real.casefold()
        is_denied = any(within(folded, folder.casefold()) for folder in self.denials(real))
        if is_denied or in_git(real) or in_git(path) or self.is_read_only(real) or not self.allows(real):
            raise Refusal("WRITE_DENIED", f"{path} is private.", _ALWAYS_PRIVATE)
        return real

    def _not_writable(self, path: str) -> Refusal:
        message = f"{path} is outside what you may write: {', '.join((*self.write_roots, self.workspace))}."
        advice = "Pass --worktree or --write-roots to open a folder."
        return self._refusal_naming_copy("WRITE_DENIED", path) or Refusal("WRITE_DENIED", message, advice)

    def _refusal_naming_copy(self, code: str, path: str) -> Refusal | None:
        """Returns a refusal that points the model from a file of the user's to its copy in the checkout."""
        copy = self._copy_of(os.path.normpath(self._from_start(path)))
        if not (copy and self.allows(copy)):
            return None
        return Refusal(code, f"{path} is the user's own. You work in a copy: use {copy}.")

    def _from_start(self, path: str) -> str:
        named = os.path.join(self.start, os.path.expanduser(checked(path)))
        if self.subject and within(plain := os.path.normpath(named), self.subject):
            return self._copy_of(plain) or named
        return named

    def _in_workspace(self, path: str) -> str | None:
        """Returns where a plain relative path leads from the workspace, or None for any other path."""
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if os.path.isabs(os.path.expanduser(path)) or ".." in parts or not (parts and self.workspace):
            return None
        return "/".join((self.workspace, *parts))


def _linked_in(home: Home) -> Iterator[str]:
    """Yields the plugins and skills that are links to folders elsewhere, which no agent may change either."""
    for folder in filter(os.path.isdir, (home.path("plugins"), home.path("skills"))):
        yield from filter(os.path.islink, (f"{folder}/{name}" for name in sorted(os.listdir(folder))))


@functools.lru_cache(maxsize=64)
def path_policy_of(home: Home, settings: Settings) -> PathPolicy:
    workdir = (home.resolve(settings.workdir),) if settings.workdir else ()
    private = map(home.resolve, (*_PRIVATE_IN_HOME.split(), *_linked_in(home), *settings.deny_read_paths))
    writable = tuple(map(home.resolve, settings.write_roots))
    roots = (*workdir, *map(home.resolve, settings.read_roots), *writable)
    return PathPolicy(workdir[0] if workdir else home.root, roots, (*private, *_KERNEL), write_roots=writable)


def checked(path: str) -> str:
    if not path or "\0" in path or len(path) > 4096 or any("\ud800" <= char <= "\udfff" for char in path):
        raise Refusal("INVALID_PATH", "The path is empty, too long, or not valid text.")
    return path


def open_folder(real: str, create: bool = False, private: bool = True) -> int:
    """Opens a folder step by step from /, so that a symlink swapped in after a check is not followed."""
    folder = os.open("/", _TRAVERSE_FLAGS)
    try:
        for name in filter(None, real.split("/")):
            parent, folder = folder, _step(folder, name, create, private)
            os.close(parent)
    except BaseException:
        os.close(folder)
        raise
    return folder


def open_listing(real: str) -> int:
    """Opens a folder like `open_folder`, but returns a descriptor that can be listed and locked."""
    folder = open_folder(real)
    try:
        return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder)
    finally:
        os.close(folder)


def _step(folder: int, name: str, create: bool, private: bool) -> int:
    try:
        return os.open(name, _TRAVERSE_FLAGS, dir_fd=folder)
    except FileNotFoundError:
        if not create:
            raise
    except NotADirectoryError:
        kind_of(name, folder)
        raise
    try:
        os.mkdir(name, 0o700 if private else 0o777, dir_fd=folder)
    except FileExistsError:
        pass
    return _step(folder, name, create=False, private=private)


def kind_of(name: str, folder: int) -> int:
    """Returns the entry's st_mode, or raises OSError if it is a symlink."""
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


def replace_regular(real: str, data: bytes, private: bool = True) -> None:
    """Replaces a file atomically, keeping its mode. Other hard links to it keep the old bytes.

    A file that is not `private` is the user's: their umask applies, and it is synced to survive a power cut.
    """
    parent, name = os.path.split(real)
    folder, draft = open_folder(parent, True, private), f".{os.urandom(6).hex()}.draft"
    try:
        try:
            require_regular(kind_of(name, folder))
            old = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            old = None
        flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private or old else 0o666
        with open(os.open(draft, flags, mode, dir_fd=folder), "wb") as file:
            try:
                if old:
                    _inherit(file.fileno(), old)
                file.write(data)
                file.flush()
                if not private:
                    os.fsync(file.fileno())
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                os.unlink(draft, dir_fd=folder)
                raise
    finally:
        os.close(folder)


def _inherit(descriptor: int, old: os.stat_result) -> None:
    os.fchmod(descriptor, old.st_mode & 0o777)
    try:
        os.fchown(descriptor, old.st_uid, old.st_gid)
    except OSError:
        pass  # only root may give a file away
