"""Runs the gateway: the channels' connections, the chats, the scheduler and the outbox, until a signal ends it."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from batchcode import files
from batchcode.api.remote import Grant, RemoteAccess
from batchcode.channels.catalog import Channels
from batchcode.channels.config import config_of, configured
from batchcode.channels.draining import Drainer
from batchcode.failure import Diagnostic, Failure, as_failure
from batchcode.gateway.chat_state import Services
from batchcode.gateway.chats import Chats
from batchcode.gateway.connections import Connections
from batchcode.gateway.cron.runs import Attempt
from batchcode.gateway.cron.scheduler import Scheduler, problem_of
from batchcode.gateway.inbox import Inbox
from batchcode.gateway.log import Log
from batchcode.gateway.status import Heartbeat, heartbeat_path, save_heartbeat
from batchcode.home import Home

_TICK_SECONDS, _TEND_SECONDS, _BEAT_SECONDS, _PRUNE_SECONDS = 0.5, 0.25, 5, 3600
_SAVE_SECONDS = 10
_LOCK_TRIES = 20  # another process that only looks at the lock holds it for a moment


class Gateway:
    """Holds the parts of the resident process. An error in one is logged, and stops no other."""

    def __init__(self, home: Home, grant: Grant, confirm_seconds: float, log: Log) -> None:
        self._home, self._grant, self._log = home, grant, log
        self._stopping, self._held, self._lock = threading.Event(), ExitStack(), threading.Lock()
        self._remote: RemoteAccess | None = None
        self._channels, self._inbox = Channels(home), Inbox(home)
        self._drainer = Drainer(self._channels, log, log.trouble)
        self._scheduler = Scheduler(home, self._log_run, log.trouble)
        shared = self._channels, self._inbox, self._drainer.send, log, self._stopping, confirm_seconds
        self._chats = Chats(Services(home, self._access, *shared))
        self._connections = Connections(self._channels, self._chats.receive, log)
        self._ticked, self._beat = 0.0, Heartbeat(os.getpid(), 0)

    def serve(self) -> None:
        """Returns after a KeyboardInterrupt, with everything saved. Raises Failure if it cannot start."""
        with self._held:
            self._take_lock()
            self._check_channels()
            try:
                self._chats.recover()
                self._log(Diagnostic("info", "GATEWAY_STARTED", f"It serves {self._home.root}."))
                for chore in (
                    (self._tick, _TICK_SECONDS),
                    (self._drainer.look, _TICK_SECONDS),
                    (self._prune, _PRUNE_SECONDS),
                    (self._tend, _TEND_SECONDS),
                ):
                    threading.Thread(target=self._repeat, args=chore, daemon=True).start()
                with suppress(KeyboardInterrupt):
                    while True:  # another thread may get the signal, which wakes no wait here
                        time.sleep(_TICK_SECONDS)
            finally:
                self._stop()

    def _take_lock(self) -> None:
        for _ in range(_LOCK_TRIES):
            if (lock := files.lock(self._home.lock("gateway"), wait=False)) is not None:
                self._held.callback(files.unlock, lock)
                return files.remove(heartbeat_path(self._home))
            time.sleep(0.02)
        hint = "`batchcode gateway status` shows it."
        raise Failure("BUSY", f"A gateway is running in {self._home.root} already.", hint)

    def _check_channels(self) -> None:
        """Refuses to start with a channel that could never connect, or whose messages could not be answered."""
        for name in configured(self._home):
            if config_of(self._home, name).is_enabled:
                self._channels.get(name)
                self._access()

    def _access(self) -> RemoteAccess:
        """Only chats need a model, so a gateway that has none starts without one."""
        with self._lock:
            if not self._remote:
                self._remote = RemoteAccess(self._home, self._grant)
                self._held.callback(self._remote.keep_open())
        return self._remote

    def _repeat(self, chore: Callable[[], None], seconds: float) -> None:
        while not self._stopping.is_set():
            try:
                chore()
            except Exception as error:
                self._log.trouble(as_failure(error).diagnostic())
            self._stopping.wait(seconds)

    def _tick(self) -> None:
        self._scheduler.tick()
        self._ticked = time.time()

    def _log_run(self, attempt: Attempt) -> None:
        if attempt.run.exit is None and self._stopping.is_set():
            return
        self._log(
            problem_of(attempt)
            or Diagnostic("info", "JOB_ENDED", f"The run {attempt.run.batch} has completed.")
        )

    def _prune(self) -> None:
        self._inbox.prune()
        self._drainer.outbox.prune()

    def _tend(self) -> None:
        last, channels = self._beat, self._connections.tend()
        beat = Heartbeat(
            last.pid, time.time(), self._ticked, self._chats.unanswered, channels, self._log.standing()
        )
        has_news = beat._replace(time=last.time, ticked=last.ticked or beat.ticked) != last
        if has_news or not 0 <= beat.time - last.time < _BEAT_SECONDS:
            save_heartbeat(self._home, beat)
            self._beat = beat

    def _stop(self) -> None:
        due = time.monotonic() + _SAVE_SECONDS
        self._stopping.set()
        self._connections.close()
        self._scheduler.stop()
        for wait in (self._chats.wait, self._scheduler.wait, self._drainer.stop):
            wait(max(1, due - time.monotonic()))
        self._log(Diagnostic("info", "GATEWAY_STOPPED", "What is unfinished goes on at the next start."))
