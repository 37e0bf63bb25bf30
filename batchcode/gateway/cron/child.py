"""Starts a job's command as a child process that needs no parent to see it through."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from datetime import datetime

from batchcode import files
from batchcode.gateway.cron.jobs import ERRORS, OUTPUT, STATUS, Job, JobFiles, Run

# The shell outlives a signal and notes the exit status, so that a run is not repeated just because its parent died.
_WRAPPER = 'trap : HUP INT TERM; "$@"; echo $? >"$0"'
# With this process's own path, as `-m` would import from the job's folder. What a script leaves running gets no lock.
_LAUNCH = """import os, sys
sys.path[:] = sys.argv.pop(1).split(":")
os.set_inheritable(int(sys.argv.pop(1)), False)
from batchcode.cli.main import run
run()"""
_PLACEHOLDERS = {"run_date": "%Y-%m-%d", "run_time": "%H-%M-%S"}


def filled_in(words: Sequence[str], due: datetime) -> list[str]:
    """Fills in the placeholders. With doubled braces they stay, as any template's do."""

    def value(found: re.Match[str]) -> str:
        return due.strftime(_PLACEHOLDERS[found[1]]) if found[1] else found[0]

    names = "|".join(_PLACEHOLDERS)
    return [re.sub(rf"\{{\{{(?:{names})\}}\}}|\{{({names})\}}", value, word) for word in words]


def start_child(place: JobFiles, job: Job, run: Run, lock: int) -> "subprocess.Popen[bytes]":
    """Starts an attempt in a process group of its own, which shares the job's lock."""
    name, *rest = filled_in(job.command, job.schedule.local(run.due))
    python = [sys.executable, *["-S"] * sys.flags.no_site, "-X", "utf8", "-c", _LAUNCH]
    python += ":".join(map(os.path.abspath, sys.path)), str(lock)
    files.remove(status := place.log(run, STATUS))
    creating = os.O_WRONLY | os.O_CREAT
    with (
        open(files.open_private(place.log(run, OUTPUT), creating | os.O_TRUNC), "wb") as output,
        open(files.open_private(place.log(run, ERRORS), creating | os.O_TRUNC), "wb") as errors,
    ):
        return subprocess.Popen(
            ["sh", "-c", _WRAPPER, status, *python, name, f"--batch={run.batch}", *rest],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            cwd=job.folder,
            env={**os.environ, "BATCHCODE_HOME": place.home.root},
            pass_fds=[lock],
            start_new_session=True,
        )


def status_of(place: JobFiles, run: Run) -> int | None:
    """Returns the last attempt's exit status, which is over 128 for a signal, or None if none was noted."""
    return int(noted) if (noted := place.logged(run, STATUS).strip()).isdecimal() else None
