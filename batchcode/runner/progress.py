"""What leaves the runner while it runs."""

from __future__ import annotations

import os
from typing import NamedTuple

from batchcode import codec, files
from batchcode.context.exchange import Usage
from batchcode.runner.result import Result
from batchcode.store.batches import STATUS, BatchFolder

RATE_LIMITED = "waiting out a rate limit"


class Activity(NamedTuple):
    name: str
    seconds: float
    doing: str


class Progress(NamedTuple):
    time: float
    elapsed: float
    total: int
    done: int  # the failed ones included
    failed: int
    running: int
    usage: Usage
    seconds_left: float | None
    rate_waits: int  # so far
    rate_limited: int  # now
    oldest: tuple[Activity, ...]


class Listener:
    """Called on the thread that runs the batch."""

    def finished(self, result: Result) -> None:
        """Once for each task, after its result is on disk."""

    def progressed(self, progress: Progress) -> None:
        """A few times a second."""


def publish(folder: BatchFolder, progress: Progress) -> None:
    """For watchers in other processes. Nothing depends on it, so it is not synced."""
    try:
        files.write(folder.path(STATUS + ".draft"), codec.encode_line(progress._asdict()))
        os.replace(folder.path(STATUS + ".draft"), folder.path(STATUS))
    except OSError:
        pass


def published(folder: BatchFolder) -> Progress | None:
    try:
        progress = Progress(**codec.parse(files.read(folder.path(STATUS)) or b""))
        return progress._replace(
            usage=Usage(*progress.usage), oldest=tuple(map(Activity._make, progress.oldest))
        )
    except (ValueError, TypeError):
        return None
