"""A process that outlives the command, and us: it ends the command's tree and removes its scratch folder.

It is the tree's subreaper, so whatever leaves its parent or its session still comes back to it as a child.
It is started for every command, so it imports little.
"""

from __future__ import annotations

import marshal
import os
import select
import signal
import socket
import sys
from typing import NamedTuple

from batchcode.tools.sandbox import kernel, metadata

_SET_CHILD_SUBREAPER = 36


class Orders(NamedTuple):
    argv: list[str]
    folder: str
    rules: list[tuple[str, int]]  # Landlock's; none if the program confines itself
    seccomp: bytes
    writable: list[str]


def main(scratch: str) -> None:
    code = 125
    try:
        with open(f"{scratch}/orders", "rb") as file:
            orders = Orders(*marshal.load(file))
        kernel.prctl(_SET_CHILD_SUBREAPER, 1)
        code = _attend(*_start(orders), orders.writable)
    except OSError as error:
        print(error, file=sys.stderr)
    finally:
        _end_tree()
        _remove(scratch)
    os._exit(code if code >= 0 else 128 - code)


def _start(orders: Orders) -> tuple[int, list[int]]:
    """The child, and the descriptor on which its filter asks us about changes of mode, owner and times."""
    ours, theirs = socket.socketpair()
    if orders.rules:
        kernel.drop_privileges()  # ours too, as we act for it
    if child := os.fork():
        theirs.close()
        return child, socket.recv_fds(ours, 1, 1)[1]
    try:
        os.setsid()
        os.chdir(orders.folder)
        os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
        if orders.rules:
            kernel.restrict(orders.rules)
            socket.send_fds(theirs, [b"."], [kernel.install_filter(orders.seccomp)])
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited
            kernel.LIBC.signal(number, None)
        os.execv(orders.argv[0], orders.argv)
    except OSError as error:
        print(error, file=sys.stderr)
    finally:
        os._exit(125)


def _attend(child: int, listeners: list[int], writable: list[str]) -> int:
    poll, ended = select.poll(), os.pidfd_open(child)
    for descriptor in (0, ended, *listeners):
        poll.register(descriptor, select.POLLIN)
    while True:
        ready = dict(poll.poll(1000))
        while (status := os.waitpid(-1, os.WNOHANG))[0]:  # orphans too, or they would pile up
            if status[0] == child:
                return os.waitstatus_to_exitcode(status[1])
        if 0 in ready:
            return -signal.SIGKILL
        for listener in listeners:
            if ready.get(listener, 0) & select.POLLIN:
                metadata.answer(listener, writable)


def _end_tree() -> None:
    """Only our own unreaped children are killed, so no ID can have passed to a stranger."""
    try:
        while True:
            children = _children()
            for child in children:
                os.kill(child, signal.SIGKILL)
            for child in children:
                os.waitpid(child, 0)
            os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        pass


def _children() -> list[int]:
    me = os.getpid()
    try:
        with open(f"/proc/{me}/task/{me}/children", "rb") as file:
            return list(map(int, file.read().split()))
    except FileNotFoundError:  # not every kernel is built with that file
        return [int(name) for name in os.listdir("/proc") if name.isdigit() and _parent(name) == me]


def _parent(process: str) -> int:
    try:
        with open(f"/proc/{process}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return 0


def _remove(scratch: str) -> None:
    """Also folders that the command left read-only, as Go's module cache is."""
    pending, folders = [scratch], []
    try:
        while pending:
            folders.append(folder := pending.pop())
            os.chmod(folder, 0o700)
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                else:
                    os.unlink(entry.path)
        for folder in reversed(folders):
            os.rmdir(folder)
    except OSError:
        pass  # litter in the temporary folder is no reason to lose the command's result
