"""Reads, writes and locks files, keeping them private (600, folders 700) and following no final symlink."""

import errno
import fcntl
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from batchcode.failure import Failure

# From this many files on, one sync of the filesystem is cheaper than an fsync each.
_GROUP_SYNC_FROM = 16
_NO_LOCK_FILE = -1
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)
UNWRITABLE = FULL + READ_ONLY
Data = bytes | Iterator[bytes]  # in blocks, if it may be too large to hold


def attempt(change: Callable[[], object], tolerated: Collection[int] = FULL) -> bool:
    """Makes a change to the disk, and returns False if one of the tolerated errors stops it."""
    try:
        change()
    except OSError as error:
        if error.errno not in tolerated:
            raise
        return False
    return True


def open_private(path: str, flags: int) -> int:
    """Opens a file; with O_CREAT, makes its missing folders too."""
    flags |= os.O_NOFOLLOW | os.O_NONBLOCK  # opening a FIFO must not block
    try:
        return os.open(path, flags, 0o600)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise unsafe_path(path) from None
        if error.errno != errno.ENOENT or not flags & os.O_CREAT:
            raise
    make_folder(os.path.dirname(path))
    return os.open(path, flags, 0o600)


def unsafe_path(path: str) -> Failure:
    return Failure("UNSAFE_PATH", f"{path} is a symbolic link.", "Put the real file or folder in its place.")


def make_folder(path: str) -> None:
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        pass
    except FileNotFoundError:
        make_folder(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)


def read(path: str) -> bytes | None:
    """Returns the file's bytes, or None if there is no such file."""
    try:
        descriptor = open_private(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        blocks = []
        while block := os.read(descriptor, 1 << 20):
            blocks.append(block)
        return b"".join(blocks)
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)


def nameless(folder: str) -> IO[bytes]:
    """Opens a new file that has no name. It is in this folder if possible, as /tmp may be memory."""
    import tempfile

    return tempfile.TemporaryFile(dir=folder if os.access(folder, os.W_OK) else None)


def list_folder(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except FileNotFoundError:
        return []


def modified(path: str) -> float:
    """Returns the file's modification time, or 0 if there is no such file."""
    try:
        return os.lstat(path).st_mtime
    except FileNotFoundError:
        return 0.0


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _blocks(data: Data) -> Iterable[bytes]:
    return (data,) if isinstance(data, bytes) else data


def write(path: str, data: Data) -> None:
    """Writes a file in place, which is safe only if nothing reads it before the write ends."""
    descriptor = open_private(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    try:
        for block in _blocks(data):
            write_all(descriptor, block)
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)


def append_lines(path: str, lines: bytes) -> None:
    """Appends lines, first dropping a half-written last line. The caller holds the file's lock."""
    descriptor = open_private(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
    try:
        drop_torn_line(descriptor)
        write_all(descriptor, lines)
    finally:
        os.close(descriptor)


def drop_torn_line(descriptor: int) -> int:
    """Cuts off a half-written last line, moves to the file's end, and returns its size."""
    end = size = os.lseek(descriptor, 0, os.SEEK_END)
    while end and (block := os.pread(descriptor, min(end, 4096), max(0, end - 4096)))[-1:] != b"\n":
        end -= len(block) - block.rfind(b"\n") - 1
    if end < size:
        os.ftruncate(descriptor, end)
    return os.lseek(descriptor, end, os.SEEK_SET)


def whole_lines(data: bytes | None) -> list[bytes]:
    """Returns the lines that end in a newline, leaving out a half-written last one."""
    return (data or b"").split(b"\n")[:-1]


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass


def remove_older(folder: str, cutoff: float) -> None:
    """Removes the folder's files that were last written before a Unix time."""
    for path in (f"{folder}/{name}" for name in list_folder(folder)):
        if modified(path) < cutoff:
            remove(path)


def remove_tree(path: str) -> None:
    import shutil

    if os.path.islink(path):
        os.unlink(path)
    elif os.path.exists(path):
        shutil.rmtree(path)


def sync(paths: Collection[str]) -> None:
    """Makes these files and folders, all on one filesystem, survive a power cut."""
    if len(paths) >= _GROUP_SYNC_FROM and _sync_filesystem(next(iter(paths))):
        return
    for path in paths:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            continue  # such as an artifact that its owner has moved already
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some filesystems cannot sync a folder
                raise
        finally:
            os.close(descriptor)


def _sync_filesystem(path: str) -> bool:
    try:
        import ctypes

        syncfs = ctypes.CDLL(None).syncfs
    except (ImportError, OSError, AttributeError):
        return False
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return bool(syncfs(descriptor) == 0)  # on an error, the caller's fsyncs show which file failed
    finally:
        os.close(descriptor)


def replace(path: str, data: bytes) -> None:
    replace_all([(path, data)])


def replace_unsynced(path: str, data: bytes, writer: str = "") -> None:
    """Replaces a file atomically but not durably. Where there is no lock, each `writer` has a draft of its own."""
    write(draft := f"{path}{writer and '.'}{writer}.draft", data)
    os.replace(draft, path)


def replace_all(contents: Sequence[tuple[str, Data]], also_sync: Iterable[str] = ()) -> None:
    """Replaces files in order, each one atomically and durably. The caller holds their lock."""
    renamed = 0
    try:
        for path, data in contents:
            write(path + ".draft", data)
        # Otherwise a power cut can keep a rename and lose the bytes.
        sync([path + ".draft" for path, _ in contents])
        for path, _ in contents:
            os.replace(path + ".draft", path)
            renamed += 1
    finally:
        for path, _ in contents[renamed:]:
            try:
                os.unlink(path + ".draft")
            except OSError:
                pass
    sync({*(os.path.dirname(path) for path, _ in contents), *also_sync})


def publish(path: str, data: Data, overwrite: bool = True) -> None:
    """Atomically writes a file in one of the user's folders, with their umask and without a lock."""
    folder, name = os.path.split(os.path.abspath(path))
    draft = f"{folder}/.{name[:100]}.{os.urandom(4).hex()}.draft"
    try:
        with open(draft, "xb") as file:
            file.writelines(_blocks(data))
            file.flush()
            os.fsync(file.fileno())
        if not overwrite and os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, "The file exists already")
        os.replace(draft, path)
    except OSError as error:
        error.filename = path
        raise
    finally:
        remove(draft)
    sync([folder])


def lock(path: str, *, shared: bool = False, wait: bool = True, lenient: bool = False) -> int | None:
    """Takes a flock and returns its descriptor, or None if it is held and `wait` is false."""
    try:
        descriptor = open_private(path, os.O_RDWR | os.O_CREAT)
    except (Failure, IsADirectoryError):
        raise _unsafe_lock(path) from None
    except OSError as error:
        if not lenient or error.errno not in UNWRITABLE:
            raise
        if not os.path.lexists(path):
            return _NO_LOCK_FILE  # which nobody can be holding
        descriptor = open_private(path, os.O_RDONLY)
        shared = shared or error.errno == errno.EROFS  # NFS locks a file exclusively only for a writer
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            raise _unsafe_lock(path)
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BaseException as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return descriptor


def _unsafe_lock(path: str) -> Failure:
    return Failure("UNSAFE_LOCK", f"{path} is not a plain lock file.", "Remove it while nothing is running.")


def unlock(descriptor: int | None) -> None:
    if descriptor is not None and descriptor != _NO_LOCK_FILE:
        os.close(descriptor)


@contextmanager
def locked(path: str, *, shared: bool = False, lenient: bool = False) -> Iterator[None]:
    descriptor = lock(path, shared=shared, lenient=lenient)
    try:
        yield
    finally:
        unlock(descriptor)


@contextmanager
def locked_folder(path: str) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def is_locked(path: str) -> bool:
    """Returns whether the lock is held exclusively, without creating the lock file."""
    try:
        descriptor = open_private(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    except Failure:
        raise _unsafe_lock(path) from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
