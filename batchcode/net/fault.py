"""Defines the error for a failed HTTP request, classified by how to respond to it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from enum import Enum, auto

from batchcode.failure import Failure


class Remedy(Enum):
    """A Remedy says how to respond to a failed request, such as by retrying or by giving up."""

    RETRY = auto()
    SLOW_DOWN = auto()  # retry, with fewer requests in flight
    RECONNECT = auto()  # the host cannot be reached
    SHORTEN = auto()  # the request does not fit the model
    FAIL_TASK = auto()
    STOP_ENDPOINT = auto()  # every request with this URL, key and model would fail too


class Fault(Failure):
    """A Fault is a failed request, with the remedy for it and any wait that the server asked for."""

    def __init__(
        self, code: str, cause: str, next_step: str, remedy: Remedy, wait: float | None = None
    ) -> None:
        super().__init__(code, cause, next_step)
        self.remedy = remedy
        self.wait = wait  # the seconds that the server asked for

    def copy(self) -> Fault:
        """Returns a copy, so that two threads never raise the same exception object."""
        copy = Fault(self.code, self.cause, self.next_step, self.remedy, self.wait)
        copy.where.update(self.where)
        return copy


def remedy_for(status: int) -> Remedy:
    if status in (429, 503, 529):
        return Remedy.SLOW_DOWN
    return Remedy.RETRY if status in (408, 409) or status >= 500 else Remedy.FAIL_TASK


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            if 0 <= (seconds := float(headers[name]) * unit) < float("inf"):
                return seconds
        except (KeyError, ValueError):
            pass
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        sent = parsedate_tz(headers.get("date", ""))  # the server's clock may differ from ours
        return max(0, mktime_tz(date) - (mktime_tz(sent) if sent else time.time())) if date else None
    except (ValueError, OverflowError):
        return None
