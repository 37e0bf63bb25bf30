"""A helper program of ours, run to its end within a time limit."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence

from batchcode.net.leash import Leash, Watch
from batchcode.values import NamedTuple


class Ended(NamedTuple):
    status: int
    output: bytes
    errors: bytes
    timed_out: bool


def run_child(
    command: Sequence[str], environment: Mapping[str, str], given: bytes, leash: Leash, seconds: float
) -> Ended:
    """Raises if the leash ends it. It has a session of its own, or Ctrl-C would make it look like a crash."""
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
        ) as child,
        Watch(leash, seconds, child.kill) as watch,
    ):
        output, errors = child.communicate(given)
    leash.check()
    return Ended(child.returncode, output, errors, watch.expired and child.returncode != 0)
