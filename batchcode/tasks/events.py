"""Defines the events that a running batch emits. A handle passes them to whoever started it."""

from collections.abc import Callable
from typing import NamedTuple

from batchcode.context.exchange import Usage
from batchcode.tasks.result import Result

RATE_LIMITED = "waiting out a rate limit"
PAUSED = "waiting out an outage"


class TaskEnded(NamedTuple):
    """Comes once for each task, after its result is saved."""

    result: Result


class TextArrived(NamedTuple):
    """Says that a reply's text from `offset` on is now `text`. A retry starts again at offset 0."""

    sessionid: str
    call: int  # which of the run's model calls, from 1
    offset: int
    text: str


class Activity(NamedTuple):
    """Says what one running task is doing, and how long it has run."""

    name: str
    seconds: float
    doing: str


class Progress(NamedTuple):
    """Comes a few times a second, with the batch's figures so far."""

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
    paused_seconds: float | None = None  # how long an endpoint has been paused, as every request failed


Event = TaskEnded | TextArrived | Progress
Emit = Callable[[Event], None]  # any thread may call it, so it must not block
