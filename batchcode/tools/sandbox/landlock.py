"""Confines a command with Landlock and seccomp, which need no namespaces and so work in containers.

A Landlock rule opens a whole folder. To leave something out, its neighbours are opened one by one, and that
cannot be done for writing: new files need a right on the folder itself. So a checkout's dot files stay open,
which is why untracked ones are not copied there.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from batchcode.tools.sandbox import kernel, seccomp
from batchcode.tools.sandbox.policy import SandboxPolicy, SandboxUnavailable, inside
from batchcode.tools.sandbox.process import Launch, environment, shell
from batchcode.tools.sandbox.reaper import ReaperConfig
from batchcode.tools.sandbox.scratch import new_scratch

_OLDEST_VERSION = 6  # before it, a command could signal any process of the user's, its reaper included
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_PROC_INFO = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/loadavg")
_SYSTEM_INFO = (*_PROC_INFO, "/sys/devices/system/cpu/online")


@contextmanager
def launch(policy: SandboxPolicy, command: str) -> Iterator[Launch]:
    program = seccomp.program(seccomp.INTERNET if policy.network else (), shares_host=True)
    if (version := kernel.landlock_version()) < _OLDEST_VERSION:
        has = f"Landlock version {version}" if version else "no Landlock"
        raise SandboxUnavailable(f"This kernel has {has}.", "Use Linux 6.12 or later with Landlock enabled.")
    for path in (*policy.blocked_paths(), policy.home, *policy.readable):
        if inside(path, policy.writable):
            other = "a new session" if inside(path, policy.copies) else "--worktree, or narrower write_roots"
            fix = f"Use bwrap, or {other}."
            raise SandboxUnavailable(f"It cannot protect {path} inside a writable folder.", fix)
    with new_scratch() as scratch:
        writable = [*policy.writable, scratch.home, scratch.temporary]
        rules = [(path, kernel.WRITE) for path in (*writable, *_DEVICES)]
        rules += [(path, kernel.READ) for path in (*_SYSTEM_INFO, *_proot_loaders())]
        config = ReaperConfig(shell(command), policy.folder, [*rules, *_reading(policy)], program, writable)
        yield scratch.launch(config, environment(policy, scratch.home, scratch.temporary))


def _reading(policy: SandboxPolicy) -> Iterator[tuple[str, int]]:
    closed = {*policy.denied, *policy.hidden}
    split = _folders_above(closed)
    # The right to list also covers subfolders.
    unlisted = _folders_above(filter(os.path.isdir, policy.denied))
    pending = list(policy.readable)
    while pending:
        path = pending.pop()
        if path not in split:
            yield path, kernel.READ
            continue
        if path not in unlisted:
            yield path, kernel.LIST
        if not os.path.islink(path) and os.path.isdir(path):
            pending += {f"{path}/{name}" for name in os.listdir(path)} - closed


def _folders_above(paths: Iterable[str]) -> set[str]:
    return {path[:end] for path in paths for end, char in enumerate(path) if char == "/"}


def _proot_loaders() -> set[str]:
    """Returns the loaders through which proot starts every program, found in our own memory maps."""
    with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as maps:
        paths = {line[line.index("/") :].rstrip("\n") for line in maps if "/" in line}
    named = os.environ.get("PROOT_LOADER")
    return {path for path in paths if path == named or "/prooted-" in path or path.endswith("/proot/loader")}
