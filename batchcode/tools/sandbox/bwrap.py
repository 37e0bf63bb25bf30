"""Runs a command with bubblewrap, in new namespaces where only what the policy allows is mounted."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from batchcode.tools.sandbox import seccomp
from batchcode.tools.sandbox.policy import SandboxPolicy, SandboxUnavailable, inside
from batchcode.tools.sandbox.process import Launch, environment, shell

_HOME, _TEMPORARY = "/dev/shm/home", "/dev/shm/tmp"  # in memory, and under no possible root
_LINKS = ("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
_EMPTY = ("--tmpfs",)


@contextmanager
def launch(policy: SandboxPolicy, command: str) -> Iterator[Launch]:
    program = shutil.which("bwrap")
    if not program:
        raise SandboxUnavailable("It is not installed.", "Install the bubblewrap package.")
    rules = seccomp.program(seccomp.INTERNET)
    argv = [os.path.abspath(program), "--unshare-all", *["--share-net"] * policy.network]
    mounts = _mounts(policy.hiding_copies())
    argv += ["--die-with-parent", "--cap-drop", "ALL", *mounts, "--chdir", policy.folder]
    reading, writing = os.pipe()
    try:
        with open(writing, "wb") as pipe:
            pipe.write(rules)
        argv += ["--seccomp", str(reading), "--", *shell(command)]
        yield Launch(argv, environment(policy, _HOME, _TEMPORARY), (reading,))
    finally:
        os.close(reading)


def _mounts(policy: SandboxPolicy) -> list[str]:
    plan = _plan(policy)
    # As root, even with no capability, a writable /proc/sys would set the host's kernel parameters.
    argv = ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev", "--dir", _HOME, "--dir", _TEMPORARY]
    argv += ["--tmpfs", "/tmp"]
    for link in filter(os.path.islink, _LINKS):
        argv += ["--symlink", os.readlink(link), link]
    for path in sorted(plan):  # a folder sorts before what is in it
        argv += [*plan[path], path]
    for path in (*(path for path in plan if plan[path] == _EMPTY), "/"):
        argv += ["--remount-ro", path]
    return argv


def _plan(policy: SandboxPolicy) -> dict[str, tuple[str, ...]]:
    """Returns the bwrap arguments that mount each path."""

    def shown(path: str) -> tuple[str, ...]:
        return "--bind-try" if policy.access(path) == "write" else "--ro-bind-try", path

    plan = {path: shown(path) for path in (*policy.readable, *policy.writable)}
    blocked_paths = policy.blocked_paths()
    if policy.access(policy.home):
        # Built anew, entry by entry: a mask on config.json would fall off when that file is replaced.
        plan[policy.home] = _EMPTY
        blocked_paths = [
            path for path in blocked_paths if os.path.dirname(path) != policy.home or os.path.isdir(path)
        ]
        for path in (f"{policy.home}/{name}" for name in os.listdir(policy.home)):
            if policy.access(path):
                plan[path] = ("--symlink", os.readlink(path)) if os.path.islink(path) else shown(path)
    for path in blocked_paths:
        plan[path] = _EMPTY if os.path.isdir(path) else ("--ro-bind", "/dev/null")
    for path in list(plan):
        # A mount point cannot be renamed, so nothing can be moved from under the path that protects it.
        while (path := os.path.dirname(path)) != "/":
            if path not in plan and policy.access(path) == "write":
                plan[path] = shown(path)
            elif os.path.dirname(path) == "/tmp" and not inside(path, plan):
                plan[path] = _EMPTY  # or a write beside a root would seem to work
    return plan
