"""Runs one sandboxed command: sets its environment, collects its output and ends its processes."""

import os
import signal
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from batchcode.deadline import Wait
from batchcode.tools.sandbox.policy import SandboxPolicy, SandboxUnavailable

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_READY = b"<sandbox ready>"


class Launch(NamedTuple):
    """A Launch says how to start a backend. Its stdin closes when the command must end or batchcode dies."""

    argv: list[str]
    environment: Mapping[str, str]
    descriptors: tuple[int, ...] = ()
    supervised: bool = False  # it ends the tree itself when its stdin closes; otherwise its group is killed


class CommandResult(NamedTuple):
    """A CommandResult holds a command's exit code and the start and end of its output."""

    exit_code: int
    head: bytes
    tail: bytes  # what came last, after the head
    size: int  # of all the output
    timed_out: bool


def environment(policy: SandboxPolicy, home: str, temporary: str) -> dict[str, str]:
    fixed = {"PATH": ":".join((*policy.programs, PATH)), "LANG": "C.UTF-8", "TERM": "dumb"}
    return {**fixed, "HOME": home, "TMPDIR": temporary, "WORKSPACE": policy.workspace}


def outer_path() -> str:
    """Returns the PATH of a program that starts a sandbox. The system's folders are first, as srt looks for a shell."""
    return f"{PATH}:{os.environ.get('PATH', '')}".rstrip(":")


def shell(command: str, program: str = "") -> list[str]:
    """Returns a command's argv. It first prints a marker, to tell a failed sandbox from a failed command.

    That print also fails if batchcode has died, so that the command does not start.
    """
    program = program or ("/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh")
    script = f'printf "{_READY.decode()}" && exec {program} -c "$0" </dev/null'
    return ["/bin/sh", "-c", script, command]


def run(launch: Launch, wait: Wait, kept: int) -> CommandResult:
    """Runs the command and keeps at least `kept` bytes of each end of its output.

    It must start and wait in one thread, because bwrap dies with the thread that started it.
    """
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
            # Wait without reaping, so that its ID cannot be reused before the kill.
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        finally:
            wait.aborts_with(None)
            end()
    noise, ready, head = head.partition(_READY)
    if not ready and not wait.expired:
        detail = " ".join(noise.decode(errors="replace").split())[-300:].rstrip(".")
        raise SandboxUnavailable(f"It did not start: {detail or f'exit status {process.returncode}'}.")
    code = process.returncode if process.returncode >= 0 else 128 - process.returncode
    return CommandResult(code, head, tail, size - len(noise) - len(ready), wait.expired)
