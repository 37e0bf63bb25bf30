"""Runs one stage: hands a feed's jobs to the workers as they fall due, and has the feed save the results."""

from collections.abc import Collection, Sequence

from batchcode.deadline import Cancellation
from batchcode.failure import Failure, as_failure
from batchcode.runner.pool.feed import Feed, Finished
from batchcode.runner.pool.monitor import Monitor
from batchcode.runner.pool.process_limits import allowed_width, switch_interval_for
from batchcode.runner.pool.workers import Workers


class Scheduler:
    """Does all its work on the thread that calls `run`, so there is no other thread for it to wait for."""

    def __init__(self, feed: Feed, workers: Workers, monitor: Monitor) -> None:
        self._feed, self._workers, self._monitor = feed, workers, monitor

    def run(self, width: int, cancellation: Cancellation) -> None:
        """Ends every job, whatever goes wrong. An error of its own cancels the stage."""
        feed, workers = self._feed, self._workers
        with switch_interval_for(width):
            try:
                workers.submit(feed.due(width))
                if not (feed.is_done or cancellation.reason):
                    workers.start(allowed_width(width))
                while not (feed.is_done or cancellation.reason):
                    self._save(workers.collect())
                    workers.submit(feed.due(width))
                    self._monitor.heed_session_cancels(self._cancel)
                    self._monitor.tick(workers.activities())
            except Exception as error:
                cancellation.cancel(as_failure(error))
            workers.stop()
            if reason := cancellation.reason:
                self._wind_up(reason)

    def _cancel(self, session_ids: Collection[str]) -> None:
        self._workers.cancel(session_ids, self._feed.waiting_in(session_ids))

    def _save(self, waiting: Sequence[Finished]) -> None:
        for finished in self._feed.save(waiting):
            self._workers.saved(finished)

    def _wind_up(self, reason: Failure) -> None:
        """Saves what has come in, and gives up the rest."""
        try:
            self._save(self._workers.collect())
            self._save(self._feed.unstarted(reason, self._workers.agents))
        except (
            Exception
        ) as unexpected:  # what the runs have recorded is still reported, and a resume finds it
            reason = as_failure(unexpected)
        self._feed.abandon(reason, self._workers.agents)
