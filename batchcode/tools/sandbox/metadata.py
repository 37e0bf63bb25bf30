"""Performs chmod, chown and utimensat for a sandboxed command, in its writable folders only.

Landlock does not govern them, so the filter hands each call to the reaper. The reaper makes the change
itself, on the file that it checked: were it to let the call go on, the path could be swapped meanwhile.
"""

import ctypes
import errno
import os
import struct

from batchcode.tools.sandbox.kernel import LIBC, checked

# Number on x86_64 and on aarch64, and the arguments: descriptor, path, mode, user, group, times, flags.
_CALLS = (
    (90, None, "pm"),
    (91, 52, "dm"),
    (268, 53, "dpm"),
    (452, 452, "dpmf"),
    (92, None, "pug"),
    (93, 55, "dug"),
    (94, None, "pugl"),  # l: it never follows a link
    (260, 54, "dpugf"),
    (280, 88, "dptf"),
)
_IS_ARM = os.uname().machine == "aarch64"
SIGNATURES = {number: letters for x86, arm, letters in _CALLS if (number := arm if _IS_ARM else x86)}
_RECEIVE, _SEND = ctypes.c_ulong(0xC0502100), ctypes.c_ulong(0xC0182101)
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100


def handle_notification(listener: int, writable: list[str]) -> None:
    notification = ctypes.create_string_buffer(80)
    if LIBC.ioctl(listener, _RECEIVE, notification) < 0:
        return  # the caller has died
    notification_id, process, _, number, _, _, *values = struct.unpack("QIIiIQ6Q", notification.raw)
    try:
        _change(process, dict(zip(SIGNATURES[number], values, strict=False)), writable)
        error = 0
    except OSError as failure:
        error = failure.errno or errno.EPERM
    except (OverflowError, ValueError):
        error = errno.EFAULT
    LIBC.ioctl(listener, _SEND, struct.pack("QqiI", notification_id, 0, -error, 0))


def _change(process: int, given: dict[str, int], writable: list[str]) -> None:
    target = _open(process, given)
    try:
        handle = f"/proc/self/fd/{target}"
        real = os.readlink(handle)
        if not any(f"{real}/".startswith(f"{folder}/") for folder in writable):
            raise OSError(errno.EACCES, real)
        if "m" in given:
            os.chmod(handle, given["m"] & 0o1777)
        elif "u" in given:
            os.chown(handle, given["u"] & 0xFFFFFFFF, given["g"] & 0xFFFFFFFF)
        else:
            times = _memory(process, given["t"], 32).ljust(32, b"\0") if given["t"] else None
            checked(LIBC.utimensat(_AT_FDCWD, handle.encode(), times, 0), "utimensat")
    finally:
        os.close(target)


def _open(process: int, given: dict[str, int]) -> int:
    descriptor = ctypes.c_int(given.get("d", _AT_FDCWD)).value
    base = f"/proc/{process}/cwd" if descriptor == _AT_FDCWD else f"/proc/{process}/fd/{descriptor}"
    path = os.fsdecode(_memory(process, given["p"], 4096).partition(b"\0")[0]) if given.get("p") else ""
    if path.startswith("/proc/self/fd/"):  # the C library's way to change a file that it holds
        base, path = path.replace("self", str(process), 1), ""
    stays = path and ("l" in given or given.get("f", 0) & _AT_SYMLINK_NOFOLLOW)
    return os.open(os.path.join(base, path) if path else base, os.O_PATH | (os.O_NOFOLLOW if stays else 0))


def _memory(process: int, address: int, size: int) -> bytes:
    with open(f"/proc/{process}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)
