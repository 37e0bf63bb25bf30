"""A system call filter for what neither mounts nor Landlock cover: sockets, key rings and io_uring."""

from __future__ import annotations

import errno
import os
import socket
import struct
from collections.abc import Iterable

from batchcode.tools.sandbox.policy import Unenforceable

_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # column below, and audit number
_CALLS: dict[str, tuple[int, int | None]] = {
    "socket": (41, 198),
    "socketpair": (53, 199),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "io_uring_setup": (425, 425),  # its operations pass no filter
}
_NEVER = ("add_key", "request_key", "keyctl", "io_uring_setup")
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST, _SECOND = 0, 4, 16, 24  # offsets in struct seccomp_data
_ALLOW, _ERRNO = 0x7FFF0000, 0x50000
_X32 = 0x40000000
INTERNET = (socket.AF_INET, socket.AF_INET6, 16)  # netlink, as resolvers ask it for the interfaces


def _step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def _only(call: int, argument: int, mask: int, values: Iterable[int]) -> list[bytes]:
    body = [_step(_LOAD, argument), _step(_AND, mask)]
    for value in values:
        body += [_step(_IF_EQUAL, value, 0, 1), _step(_RETURN, _ALLOW)]
    body.append(_step(_RETURN, _ERRNO | errno.EACCES))
    return [_step(_IF_EQUAL, call, 0, len(body)), *body]


def program(families: Iterable[int]) -> bytes:
    """Classic BPF that allows sockets of these families only."""
    machine = os.uname().machine
    if machine not in _MACHINES or struct.calcsize("P") != 8:
        raise Unenforceable(f"There is no system call filter for {machine}.", "Use 64-bit x86 or ARM Linux.")
    column, architecture = _MACHINES[machine]
    numbers = {name: number for name, row in _CALLS.items() if (number := row[column]) is not None}
    absent = _step(_RETURN, _ERRNO | errno.ENOSYS)
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, architecture, 1, 0), absent]
    steps += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _X32, 0, 1), absent]
    for name in _NEVER:
        steps += [_step(_IF_EQUAL, numbers[name], 0, 1), absent]
    steps += _only(numbers["socket"], _FIRST, 0xFFFFFFFF, families)
    # One end of a datagram pair could still send to any named socket.
    steps += _only(numbers["socketpair"], _SECOND, 0xF, (socket.SOCK_STREAM, socket.SOCK_SEQPACKET))
    return b"".join((*steps, _step(_RETURN, _ALLOW)))
