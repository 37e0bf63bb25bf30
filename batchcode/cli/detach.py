"""`--detach`: the admitted batch goes on in a process that has no tie to the caller."""

from __future__ import annotations

import os
from contextlib import suppress

from batchcode import codec, files
from batchcode.cli import terminal
from batchcode.cli.run_flags import View
from batchcode.failure import Failure
from batchcode.runner.batch import Batch


def go_on_in_background(batch: Batch, view: View) -> None:
    """Returns in the process that is to run the batch. No thread may have been started."""
    refused = [(job.name, job.failure) for job in batch.jobs if job.failure]
    if batch.is_interrupted or (refused and all(job.failure or job.result for job in batch.jobs)):
        return None  # nothing can run, so the caller gets the errors now
    if (child := os.fork()) == 0:
        return _leave_caller()
    if os.waitpid(child, 0)[1]:
        raise Failure(
            "WORKER_FAILED",
            "No background process can be started.",
            "Raise `ulimit -u`, or leave out --detach.",
        )
    batch.hand_over()
    started = {
        "tasks": [],
        "exit": 0,
        "batch": batch.folder.id,
        "batch_name": batch.options.name,
        "state": "running",
    }
    terminal.out(codec.compact(started) if view.json or view.jsonl else batch.folder.id)
    terminal.report(
        failure.within(name).diagnostic()._replace(level="warning") for name, failure in refused[:5]
    )
    raise SystemExit(0)


def _leave_caller() -> None:
    """The caller waits for this process, which ends only once the runner is out of its group and pipes."""
    try:
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(nothing, descriptor)
        for descriptor in map(int, files.list_folder("/dev/fd") or range(4096)):
            with suppress(OSError):
                if descriptor > 2 and os.get_inheritable(descriptor):  # ours, the locks among them, are not
                    os.close(descriptor)
        if os.fork():
            os._exit(0)
    except BaseException:
        os._exit(1)
