"""Running one sandboxed command: its environment, its output and its end."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from batchcode.deadline import Wait
from batchcode.tools.sandbox.policy import SandboxPolicy, Unenforceable

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_READY = b"<sandbox ready>"


class Launch(NamedTuple):
    """How a backend starts. Its stdin is a pipe that closes when the command has to end, or when we die."""

    argv: list[str]
    environment: Mapping[str, str]
    descriptors: tuple[int, ...] = ()
    supervised: bool = False  # it ends the tree itself when its stdin closes; otherwise its group is killed


class CommandResult(NamedTuple):
    exit_code: int
    head: bytes
    tail: bytes  # what came last, after the head
    size: int  # of all the output
    timed_out: bool


def environment(policy: SandboxPolicy, home: str, temporary: str) -> dict[str, str]:
    fixed = {"PATH": PATH, "LANG": "C.UTF-8", "TERM": "dumb"}
    return {**fixed, "HOME": home, "TMPDIR": temporary, "WORKSPACE": policy.workspace}


def shell(command: str) -> list[str]:
    """The mark tells a sandbox that failed from a command that did, and stops here if we have died."""
    program = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    script = f'printf "{_READY.decode()}" && exec {program} -c "$0" </dev/null'
    return ["/bin/sh", "-c", script, command]


def run(launch: Launch, wait: Wait, kept: int) -> CommandResult:
    """Keeps `kept` bytes of each end of the output. This thread stays, as bwrap dies with the one that began it."""
    with subprocess.Popen(
        launch.argv,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",
        env=launch.environment,
        pass_fds=launch.descriptors,
        start_new_session=True,  # no terminal to type into, and a group to kill
    ) as process:
        assert process.stdin and process.stdout
        end = process.stdin.close if launch.supervised else lambda: os.killpg(process.pid, signal.SIGKILL)
        head, tail, size, room = b"", b"", 0, kept + 4096
        wait.aborts_with(end)
        try:
            while data := process.stdout.read(65536):
                size, free = size + len(data), room - len(head)
                head, tail = head + data[:free], (tail + data[free:])[-kept:]
            os.waitid(
                os.P_PID, process.pid, os.WEXITED | os.WNOWAIT
            )  # unreaped, its ID is still ours to kill
        finally:
            wait.aborts_with(None)
            end()
    noise, ready, head = head.partition(_READY)
    if not ready and not wait.expired:
        said = " ".join(noise.decode(errors="replace").split())[-300:].rstrip(".")
        raise Unenforceable(f"It did not start: {said or f'exit status {process.returncode}'}.")
    code = process.returncode if process.returncode >= 0 else 128 - process.returncode
    return CommandResult(code, head, tail, size - len(noise) - len(ready), wait.expired)
