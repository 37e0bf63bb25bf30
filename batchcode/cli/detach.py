"""Carries out `--detach`: the admitted batch goes on in a process that has no tie to the caller."""

import os
from contextlib import suppress
from typing import Any

from batchcode import codec, files
from batchcode.api.handle import Handle
from batchcode.cli import terminal
from batchcode.cli.run_flags import OutputFormat
from batchcode.failure import Failure, as_failure


def go_on_in_background(handle: Handle[Any], output: OutputFormat) -> None:
    """Returns in the process that is to run the batch. No thread may have been started."""
    planned = handle.planned
    refused = [each.failure.within(each.name) for each in planned if each.failure]
    if handle.cancel_reason or (refused and not any(each.state == "runnable" for each in planned)):
        return  # nothing can run, so the caller gets the errors now
    if (child := os.fork()) == 0:
        _leave_caller()
        return
    started = {"tasks": [], "exit": 0, "batch": handle.batch_id, "batch_name": handle.batch_name}
    try:  # from here on the batch is the other process's, so this one must never unwind and clean it up
        if os.waitpid(child, 0)[1]:
            hint = "Raise `ulimit -u`, or leave out --detach."
            raise Failure("WORKER_FAILED", "No background process can be started.", hint)
        terminal.out(codec.compact(started | {"state": "running"}) if output.is_json else handle.batch_id)
        terminal.report(failure.diagnostic()._replace(level="warning") for failure in refused[:5])
        terminal.report(terminal.take_held())
    except BaseException as error:
        os._exit(terminal.report_failure(as_failure(error), output.json))
    os._exit(0)


def _leave_caller() -> None:
    """Forks again, once out of the caller's process group and pipes. The caller waits for that."""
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
