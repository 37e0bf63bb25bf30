"""Supervises a sandboxed command, then kills its processes and removes its scratch folder.

It is a separate process, so it cleans up even if batchcode dies, and a subreaper, so it inherits all orphans.
It is started for every command, so it imports little.
"""

import marshal
import os
import select
import signal
import socket
import sys
from typing import NamedTuple

from batchcode.tools.sandbox import kernel, metadata

_SET_CHILD_SUBREAPER = 36


class ReaperConfig(NamedTuple):
    """A ReaperConfig tells the reaper which command to start and how to confine it."""

    argv: list[str]
    folder: str
    rules: list[tuple[str, int]]  # Landlock's; none if the program confines itself
    seccomp: bytes
    writable: list[str]


def main(scratch: str) -> None:
    code = 125
    try:
        with open(f"{scratch}/orders", "rb") as file:
            config = ReaperConfig(*marshal.load(file))
        kernel.prctl(_SET_CHILD_SUBREAPER, 1)
        code = _supervise(*_start(config), config.writable)
    except OSError as error:
        print(error, file=sys.stderr)
    finally:
        _end_tree()
        _remove(scratch)
    os._exit(code if code >= 0 else 128 - code)


def _start(config: ReaperConfig) -> tuple[int, list[int]]:
    """Starts the command, and returns its process ID and its seccomp notification descriptor, if any."""
    ours, theirs = socket.socketpair()
    if config.rules:
        kernel.drop_privileges()  # the reaper's too, as it changes files for the command
    if child := os.fork():
        theirs.close()
        return child, socket.recv_fds(ours, 1, 1)[1]
    try:
        os.setsid()
        os.chdir(config.folder)
        os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
        if config.rules:
            kernel.restrict(config.rules)
            socket.send_fds(theirs, [b"."], [kernel.install_filter(config.seccomp)])
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited
            kernel.LIBC.signal(number, None)
        os.execv(config.argv[0], config.argv)
    except OSError as error:
        print(error, file=sys.stderr)
    finally:
        os._exit(125)


def _supervise(child: int, listeners: list[int], writable: list[str]) -> int:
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
                metadata.handle_notification(listener, writable)


def _end_tree() -> None:
    """Kills every descendant. It signals only unreaped children, whose IDs cannot have been reused."""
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
    """Removes the scratch folder, including read-only folders such as Go's module cache."""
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
        pass  # leftover temporary files are no reason to lose the command's result
