"""A batch on a thread of its own, so that it can outlast the request that started it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable

from batchcode.failure import Diagnostic, Failure, as_failure
from batchcode.home import Home
from batchcode.runner.batch import Batch, Options
from batchcode.runner.commons import Commons
from batchcode.runner.progress import Listener
from batchcode.runner.result import Outcome, Result

Log = Callable[[Iterable[Diagnostic]], None]


class Work(Listener):
    def __init__(self, home: Home, name: str | None, commons: Commons, log: Log) -> None:
        self.batch = Batch(home, Options(commons.parallel, name), self, commons)
        self.done = 0
        self.admitted = False
        self.decided = threading.Event()  # it was admitted or refused
        self.ended = threading.Event()  # and its locks are free
        self.outcome: Outcome | None = None
        self.failure: Failure | None = None
        self._log = log

    def finished(self, result: Result) -> None:
        self.done += 1

    def start(self, admit: Callable[[Batch], None]) -> None:
        try:
            threading.Thread(target=self._carry_out, args=(admit,), daemon=True).start()
        except RuntimeError:
            self._carry_out(_no_thread)

    def _carry_out(self, admit: Callable[[Batch], None]) -> None:
        try:
            with self.batch:
                admit(self.batch)
                self.admitted = True
                self.decided.set()
                self.outcome = self.batch.complete()
        except Exception as error:
            self.failure = as_failure(error)
        finally:
            self.ended.set()
            self.decided.set()
        if self.outcome:
            self._log(self.outcome.warnings)
        if self.admitted and self.failure:  # nobody may be waiting for it
            self._log([self.failure.diagnostic()])


def no_thread() -> Failure:
    return Failure("WORKER_FAILED", "No thread can be started.", "Wait for other calls to end.")


def _no_thread(_: Batch) -> None:
    raise no_thread()
