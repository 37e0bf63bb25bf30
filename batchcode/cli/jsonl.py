"""Prints the lines of `--jsonl` from a thread of its own, so that a full pipe holds up nothing else."""

import os
import queue
import threading
from collections.abc import Callable

from batchcode import codec
from batchcode.cli import terminal
from batchcode.failure import Failure, as_failure, no_thread
from batchcode.tasks.result import Result


class JsonlWriter:
    """Writes results in order and in whole lines. It gives `on_error` a write that failed, and stops."""

    def __init__(self, on_error: Callable[[Failure], None]) -> None:
        self._descriptor = os.dup(1)  # a script diverts descriptor 1 between its stages
        self._results: queue.SimpleQueue[Result | None] = queue.SimpleQueue()
        self._failures: list[Failure] = []
        self._thread = threading.Thread(target=self._write_all, args=(on_error,), daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            raise no_thread() from None

    def put(self, result: Result) -> None:
        self._results.put(result)

    def close(self) -> None:
        """Waits until all is written. Raises Failure if it could not be."""
        self._results.put(None)
        self._thread.join()
        os.close(self._descriptor)
        if self._failures:
            raise self._failures[0]

    def _write_all(self, on_error: Callable[[Failure], None]) -> None:
        try:
            for result in iter(self._results.get, None):
                terminal.write_raw(self._descriptor, codec.encode_line(result.public()), is_stdout=True)
        except Exception as error:
            self._failures.append(as_failure(error))
            on_error(self._failures[0])
