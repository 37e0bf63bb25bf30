"""Runs a helper program to its end, within a time limit."""

import subprocess
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

from batchcode.deadline import Deadline, Wait

Input = bytes | IO[bytes]  # a file, if it may be too large to hold


class ChildExit(NamedTuple):
    """A ChildExit holds a finished child process's exit status and output."""

    status: int
    output: bytes
    errors: bytes
    timed_out: bool


def run_child(
    command: Sequence[str], environment: Mapping[str, str], given: Input, deadline: Deadline, seconds: float
) -> ChildExit:
    """Runs a command in its own session, out of Ctrl-C's way, and raises if the deadline ends it."""
    pipe = subprocess.PIPE
    stdin, data = (pipe, given) if isinstance(given, bytes) else (given.fileno(), None)
    with (
        subprocess.Popen(
            command, stdin=stdin, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
        ) as child,
        Wait(deadline, seconds, child.kill) as wait,
    ):
        output, errors = child.communicate(data)
    deadline.check()
    return ChildExit(child.returncode, output, errors, wait.expired and child.returncode != 0)
