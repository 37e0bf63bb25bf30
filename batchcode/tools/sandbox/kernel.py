"""Wraps the Linux calls for Landlock, seccomp and capabilities, which Python does not provide."""

import ctypes
import os
import stat
import struct

LIBC = ctypes.CDLL(None, use_errno=True)
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _NEW_LISTENER = 38, 1, 8
_CAPABILITY_VERSION_3 = 0x20080522

# Landlock's rights, as of its version 6.
_EXECUTE, _WRITE_FILE, _READ_FILE, LIST = 1, 2, 4, 8
_MAKE_DEVICES, _TRUNCATE, _DEVICE_IOCTL = 1 << 6 | 1 << 11, 1 << 14, 1 << 15
_ALL = (1 << 16) - 1
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _DEVICE_IOCTL
READ, WRITE = _EXECUTE | _READ_FILE | LIST, _ALL & ~_MAKE_DEVICES
_SCOPES = 1 | 2  # abstract Unix sockets and signals stay within the sandbox


def checked(result: int, what: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")
    return result


def _call(what: str, *arguments: int | bytes | None) -> int:
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return checked(LIBC.syscall(*wide), what)


def prctl(option: int, value: int) -> None:
    checked(LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))), "prctl")


def landlock_version() -> int:
    try:
        return _call("Landlock", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def drop_privileges() -> None:
    """Drops all capabilities for good: with no_new_privs, not even root regains one by running a program."""
    prctl(_SET_NO_NEW_PRIVS, 1)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    checked(LIBC.capset(header, bytes(24)), "capset")


def restrict(rules: list[tuple[str, int]]) -> None:
    attributes = struct.pack("QQQ", _ALL, 0, _SCOPES)
    ruleset = _call("Landlock", _CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in rules:
        try:
            target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, PermissionError):
            continue
        mode = os.fstat(target).st_mode
        if not stat.S_ISLNK(mode) and (rights := rights if stat.S_ISDIR(mode) else rights & _OF_FILES):
            _call(f"Landlock rule for {path}", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, target), 0)
        os.close(target)
    _call("Landlock", _RESTRICT_SELF, ruleset, 0)


def install_filter(program: bytes) -> int:
    """Installs a seccomp filter and returns its notification descriptor, which closes on exec."""
    steps = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(steps))
    return _call("seccomp", _SECCOMP[os.uname().machine], _SET_MODE_FILTER, _NEW_LISTENER, header)
