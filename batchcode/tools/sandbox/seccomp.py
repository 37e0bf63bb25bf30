"""Builds a system call filter for what neither mounts nor Landlock cover: sockets, key rings, io_uring."""

import errno
import os
import socket
import struct
from collections.abc import Iterable

from batchcode.tools.sandbox.policy import SandboxUnavailable

# Each machine's index in the pairs below, and its audit number.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_SOCKET, _SOCKETPAIR, _IOCTL, _PRLIMIT = (41, 198), (53, 199), (16, 29), (302, 261)
# The key rings, and io_uring, whose operations pass no filter.
_NEVER = ((248, 249, 250, 425), (217, 218, 219, 425))
# With no namespaces of its own: ptrace, System V and POSIX IPC, and the old ways to set a file's times.
_NOT_ON_THE_HOST = (
    (101, 29, 30, 31, *range(64, 72), 220, 240, 241, 132, 235, 261),
    (117, 180, 181, *range(186, 198)),
)
# Setting and removing extended attributes, which hold access lists, and file_setattr.
_ATTRIBUTES = ((188, 189, 190, 197, 198, 199, 463, 466, 469), (5, 6, 7, 14, 15, 16, 463, 466, 469))
_CHATTR = (0x40086602, 0x401C5820)
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST, _SECOND = 0, 4, 16, 24  # offsets in struct seccomp_data
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x50000
_DENY, _ABSENT = _ERRNO | errno.EACCES, _ERRNO | errno.ENOSYS
_X32 = 0x40000000
INTERNET = (socket.AF_INET, socket.AF_INET6, 16)  # netlink, as resolvers ask it for the interfaces


def _step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def _each(values: Iterable[int], verdict: int) -> list[bytes]:
    return [step for value in values for step in (_step(_IF_EQUAL, value, 0, 1), _step(_RETURN, verdict))]


def _by_argument(call: int, argument: int, cases: list[bytes], otherwise: int = _DENY) -> list[bytes]:
    body = [_step(_LOAD, argument), *cases, _step(_RETURN, otherwise)]
    return [_step(_IF_EQUAL, call, 0, len(body)), *body]


def program(families: Iterable[int], shares_host: bool = False) -> bytes:
    """Returns a classic BPF program that allows sockets of these families only."""
    machine = os.uname().machine
    if machine not in _MACHINES or struct.calcsize("P") != 8:
        reason = f"There is no system call filter for {machine}."
        raise SandboxUnavailable(reason, "Use 64-bit x86 or ARM Linux.")
    column, architecture = _MACHINES[machine]
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, architecture, 1, 0), _step(_RETURN, _ABSENT)]
    steps += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _X32, 0, 1), _step(_RETURN, _ABSENT)]
    steps += _each(_NEVER[column], _ABSENT)
    steps += _by_argument(_SOCKET[column], _FIRST, _each(families, _ALLOW))
    # One end of a datagram pair could still send to any named socket.
    connected = [_step(_AND, 0xF), *_each((socket.SOCK_STREAM, socket.SOCK_SEQPACKET), _ALLOW)]
    steps += _by_argument(_SOCKETPAIR[column], _SECOND, connected)
    if shares_host:
        from batchcode.tools.sandbox.metadata import SIGNATURES

        steps += _each(SIGNATURES, _NOTIFY)
        steps += _each(_NOT_ON_THE_HOST[column], _ABSENT)
        steps += _each(_ATTRIBUTES[column], _ERRNO | errno.ENOTSUP)
        steps += _by_argument(_IOCTL[column], _SECOND, _each(_CHATTR, _DENY), _ALLOW)
        steps += _by_argument(_PRLIMIT[column], _FIRST, _each((0,), _ALLOW))  # its own limits only
    return b"".join((*steps, _step(_RETURN, _ALLOW)))
