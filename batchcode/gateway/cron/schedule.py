"""Says when a job is due: by a cron expression, at an interval, or once."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, time, timedelta, tzinfo
from itertools import count, takewhile
from typing import NamedTuple

from batchcode import codec
from batchcode.failure import Failure, did_you_mean
from batchcode.gateway.cron.expression import Expression

CRON, EVERY, AT = "cron", "every", "at"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DURATION = r"([0-9]{1,9})([smhdw])"
_LONGEST = 3660 * 86400
_CORRECTION_SECONDS = 3 * 3600  # Debian's cron takes a larger step of the clock for a correction


def seconds_in(text: str, flag: str) -> int:
    """Reads a duration such as 30s, 5m or 1h30m."""
    plain = text.strip().lower()
    seconds = sum(int(number) * _UNITS[unit] for number, unit in re.findall(_DURATION, plain))
    if not (re.fullmatch(f"({_DURATION})+", plain) and 0 < seconds <= _LONGEST):
        cause = f"{flag}={codec.shorten(text, 40)} is no duration from a second to ten years."
        raise Failure(
            "INVALID_SCHEDULE", cause, "Give a whole number and a unit, as in 30s, 5m, 1h30m or 1d."
        )
    return seconds


def _zone_named(name: str) -> tzinfo | None:
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name) if name else None
    except (LookupError, ValueError, OSError):
        known = zoneinfo.available_timezones()
        hint = (
            f"{did_you_mean(name[:60], known)}Give a name such as Europe/Berlin."
            if known
            else "Install tzdata."
        )
        raise Failure("INVALID_SCHEDULE", f"There is no time zone {codec.shorten(name, 60)}.", hint) from None


def zone_of_this_process() -> str:
    """Returns the zone that TZ names, which a crontab would not share, or else nothing."""
    with suppress(Failure):
        _zone_named(name := os.environ.get("TZ", "").lstrip(":"))
        return name
    return ""


def _moment_in(text: str, zone: tzinfo | None, now: float) -> float:
    text = text.strip()
    if re.fullmatch(f"\\+?({_DURATION})+", text):
        return now + seconds_in(text.lstrip("+"), "--at")
    try:
        if clock := re.fullmatch(r"(\d\d?):(\d\d)", text):
            today = datetime.combine(
                datetime.fromtimestamp(now, zone), time(int(clock[1]), int(clock[2])), zone
            )
            return (today if today.timestamp() > now else today + timedelta(1)).timestamp()
        given = datetime.fromisoformat(re.sub("Z$", "+00:00", text))
        if (moment := given.replace(tzinfo=given.tzinfo or zone).timestamp()) > now + _LONGEST:
            raise ValueError
        return moment
    except (ValueError, OverflowError):
        hint = "Give one such as 2030-01-31T09:00, 2030-01-31T08:00Z, 09:00 or 20m."
        raise Failure(
            "INVALID_SCHEDULE", f"--at={codec.shorten(text, 40)} is no time within ten years.", hint
        ) from None


class Schedule(NamedTuple):
    """Holds a schedule as it was typed. Its methods raise Failure if that is malformed."""

    kind: str
    text: str
    zone: str = ""  # or else the machine's
    start: float = 0  # from which the intervals count; of a single run, its time

    @classmethod
    def checked(cls, kind: str, text: str, zone: str, now: float) -> "Schedule":
        start = _moment_in(text, _zone_named(zone), now // 1) if kind == AT else now // 1
        if (schedule := cls(kind, text.strip(), zone, start)).next_after(now) is None:
            cause = f"--{kind}={codec.shorten(text, 60)} {'is in the past' if kind == AT else 'never comes'}."
            raise Failure("INVALID_SCHEDULE", cause, f"It is now {schedule.shown(now)}.")
        return schedule

    def __str__(self) -> str:
        when = self.shown(self.start) if self.kind == AT else self.text
        return f"{self.kind} {when}{f' ({self.zone})' * bool(self.zone)}"

    def local(self, moment: float) -> datetime:
        zone = _zone_named(self.zone)
        return datetime.fromtimestamp(moment, zone).astimezone(zone)

    def shown(self, moment: float) -> str:
        return self.local(moment).isoformat(timespec="seconds")

    def times_after(self, moment: float) -> Iterator[float]:
        zone = _zone_named(self.zone)
        if self.kind == CRON:
            return Expression(self.text).times_after(moment, zone)
        if self.kind == AT:
            return iter([self.start] * (self.start > moment))
        period = seconds_in(self.text, "--every")
        return count(self.start + ((moment - self.start) // period + 1) * period, period)

    def next_after(self, moment: float) -> float | None:
        return next(self.times_after(moment), None)

    def latest(self, missed: float, now: float) -> float:
        """Returns the last time that has come, for which the runs from `missed` on are collapsed into one."""
        for seconds in (*(60 * 8**power for power in range(7)), now - missed):
            times = takewhile(lambda each: each <= now, self.times_after(max(missed, now - seconds)))
            if last := deque(times, 1):
                return last[0]
        return missed

    def restarts_after(self, step_back: float) -> bool:
        """Says whether the next time is to be worked out anew, as the machine's clock was set back so far."""
        if self.kind == AT or step_back <= 60:
            return False
        return (
            self.kind == EVERY or step_back >= _CORRECTION_SECONDS or Expression(self.text).follows_the_clock
        )
