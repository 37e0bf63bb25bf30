"""Does the chat's slow work on other threads, so that typing never waits for a disk or a lock."""

import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from batchcode.chat.messages import Message, Notice
from batchcode.failure import as_failure

_POLL_SECONDS = 0.1
Work = Callable[[], object]


class Worker:
    """Runs jobs in order, polls while it has none, and collects messages. Any error becomes a notice."""

    def __init__(self) -> None:
        self._jobs: queue.Queue[Work] = queue.Queue()  # a SimpleQueue can miss its timeout before Python 3.13
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.doorbell, self._bell_push = os.pipe()  # the first is readable while there are messages
        os.set_blocking(self._bell_push, False)

    def start(self, poll: Work) -> None:
        self.spawn(lambda: self._work(poll))

    def _work(self, poll: Work) -> None:
        due = 0.0
        while True:
            try:
                self._guarded(self._jobs.get(timeout=max(0, due - time.monotonic())))
            except queue.Empty:
                start = time.monotonic()
                self._guarded(poll)
                # A huge batch is read less often.
                due = start + max(_POLL_SECONDS, 5 * (time.monotonic() - start))

    def _guarded(self, work: Work) -> None:
        try:
            work()
        except Exception as error:
            self.post(Notice.of(as_failure(error).diagnostic()))

    def submit(self, work: Work) -> None:
        self._jobs.put(work)

    def spawn(self, work: Work) -> threading.Thread:
        (thread := threading.Thread(target=self._guarded, args=(work,), daemon=True)).start()
        return thread

    def wait(self, seconds: float) -> None:
        """Returns once the jobs so far are done, or the time is up."""
        done = threading.Event()
        self.submit(done.set)
        done.wait(seconds)

    def post(self, message: Message) -> None:
        self._messages.put(message)
        with suppress(BlockingIOError):  # a full pipe rings as well
            os.write(self._bell_push, b".")

    def take_messages(self) -> list[Message]:
        return [self._messages.get() for _ in range(self._messages.qsize())]
