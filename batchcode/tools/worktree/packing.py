"""Stores a folder's files as one git commit in a pack, which sessions that start from the same files share."""

import errno
import functools
import hashlib
import os
import re
import shutil
import stat
import struct
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, NamedTuple

from batchcode import files
from batchcode.failure import Failure
from batchcode.tools.path_policy import in_git, open_folder, open_regular
from batchcode.tools.worktree.git import Git

_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_REF = "refs/packed"
_HEADER = f"commit {_REF}\ncommitter batchcode <batchcode@localhost> now\ndata <<.\nThe files as they were copied\n.\n"


class Files(NamedTuple):
    """Names some files of a folder."""

    folder: str
    names: Sequence[str]

    def fingerprint(self) -> bytes:
        """Returns a value that changes whenever one of the files does."""
        digest = hashlib.sha256(os.fsencode("\0".join((self.folder, *self.names))))
        for name in self.names:
            try:
                status = os.lstat(f"{self.folder}/{name}")
                digest.update(struct.pack("Qqq", status.st_ino, status.st_size, status.st_ctime_ns))
            except OSError:
                digest.update(b"gone")
        return digest.digest()


def _quoted(name: str) -> bytes:
    return b'"%b"' % re.sub(rb'["\\\n]', lambda char: b"\\%03o" % char[0][0], os.fsencode(name))


def _write_entry(stream: IO[bytes], folder: str, name: str) -> None:
    """Writes a file or a link for fast-import, and follows no symlink. Anything else is left out."""
    path = f"{folder}/{name}"
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        parent = open_folder(os.path.dirname(path))
        try:
            link = os.fsencode(os.readlink(os.path.basename(path), dir_fd=parent))
        finally:
            os.close(parent)
        stream.write(b"M 120000 inline %b\ndata %d\n%b" % (_quoted(name), len(link), link))
    elif stat.S_ISREG(mode):
        with open(open_regular(path), "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            stream.write(b"M %d inline %b\ndata %d\n" % (755 if mode & 0o100 else 644, _quoted(name), size))
            shutil.copyfileobj(file, stream)
            if file.tell() != size:
                raise Failure("WORKTREE_FAILED", f"{path} changed while it was copied.", "Try again.")


def commit_of(git: Git, given: Files, parent: str = "") -> str:
    """Returns the ID of a new commit that has the files, beside those of `parent`."""
    with files.nameless(git.folder) as stream:
        stream.write((_HEADER + f"from {parent}\n" * bool(parent)).encode())
        for name in (name for name in given.names if not in_git(name)):
            git.deadline.check()
            try:
                _write_entry(stream, given.folder, name)
            except OSError as error:
                if error.errno not in _GONE:
                    error.filename = f"{given.folder}/{name}"
                    raise
        stream.seek(0)
        git.run("fast-import", "--quiet", "--force", "--depth=0", "--date-format=now", given=stream)
    return git.text("rev-parse", _REF)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        pass  # an object's name stands for its content
    except OSError:  # not every filesystem has hard links
        shutil.copyfile(source, target)


def object_files(objects: str) -> list[str]:
    folders = (name for name in files.list_folder(objects) if name != "info")
    return [f"{folder}/{name}" for folder in folders for name in os.listdir(f"{objects}/{folder}")]


def link_objects(source: Files, target: str) -> None:
    """Gives a folder of git objects those of another. They are hard links, which take no room."""
    for name in source.names:
        files.make_folder(os.path.dirname(f"{target}/{name}"))
        _link(f"{source.folder}/{name}", f"{target}/{name}")


class Packs:
    """Remembers which session has packed which files, so that a batch reads and stores a repository once."""

    def __init__(self) -> None:
        self._known: dict[bytes, tuple[str, Files]] = {}  # the commit and its pack
        self._lock = threading.Lock()

    def commit(self, git: Git, given: Files, objects: str) -> str:
        """Returns the ID of a commit of the files, which is then in the folder `objects` with nothing else."""
        key = given.fingerprint()
        with git.deadline.holding(self._lock):
            if known := self._known.get(key):
                with suppress(FileNotFoundError):  # its session has been deleted
                    link_objects(known[1], objects)
                    return known[0]
            files.make_folder(f"{objects}/pack")
            commit = commit_of(git.with_variables(GIT_OBJECT_DIRECTORY=objects), given)
            self._known[key] = commit, Files(objects, object_files(objects))
            return commit


@functools.lru_cache(maxsize=8)
def packs_of(_home: str) -> Packs:
    return Packs()
