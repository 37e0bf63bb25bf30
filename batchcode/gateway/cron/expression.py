"""Reads a cron expression, and finds its times in a time zone as Debian's cron would run them."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from batchcode import codec
from batchcode.failure import Failure

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_SEARCHED_DAYS = 41 * 366  # a 29 February falls on each weekday within 40 years
_HOW = "Give minute, hour, day of month, month and day of week, in quotes: --cron='0 9 * * 1-5'."


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    words: str = ""

    def number(self, text: str) -> int:
        words = self.words.split()
        number = self.low + words.index(text) if text in words else int(text)
        if not self.low <= number <= self.high:
            raise ValueError
        return number

    def values(self, text: str) -> frozenset[int]:
        try:
            return frozenset(value for item in text.split(",") for value in self._range(item))
        except ValueError:
            cause = (
                f"The {self.name} {codec.shorten(text, 40)} is no *, list or range in {self.low}-{self.high}."
            )
            raise Failure("INVALID_SCHEDULE", cause, _HOW) from None

    def _range(self, item: str) -> range:
        if not (found := re.fullmatch(r"(?:\*|([0-9a-z]+)(?:-([0-9a-z]+))?)(?:/([0-9]+))?", item)):
            raise ValueError
        first, last, step = found.groups()
        start = self.number(first) if first else self.low
        end = self.number(last) if last else start if first and not step else self.high
        end = 7 if last == "sun" and start else end
        if end < start:
            raise ValueError
        return range(start, end + 1, int(step or 1))


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of month", 1, 31),
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field("day of week", 0, 7, "sun mon tue wed thu fri sat"),
)


class Expression:
    """Holds the five fields of a cron expression. Making it raises Failure if it is malformed."""

    def __init__(self, text: str) -> None:
        if len(parts := _SHORTHANDS.get(text := text.strip().lower(), text).split()) != len(_FIELDS):
            raise Failure("INVALID_SCHEDULE", f"The expression has {len(parts)} field(s), not 5.", _HOW)
        self._minutes, self._hours, self._days, self._months, weekdays = map(_Field.values, _FIELDS, parts)
        self._weekdays = {each % 7 for each in weekdays}
        starred = [part.startswith("*") for part in parts]
        self.follows_the_clock, self._needs_both_days = any(starred[:2]), starred[2] or starred[4]

    def _has(self, day: date) -> bool:
        matches = day.day in self._days, day.isoweekday() % 7 in self._weekdays
        return day.month in self._months and (all if self._needs_both_days else any)(matches)

    def times_after(self, moment: float, zone: tzinfo | None) -> Iterator[float]:
        """Yields Unix times in order, for some 40 years. No zone means the machine's."""
        first = datetime.fromtimestamp(moment, zone).date()
        for day in filter(self._has, (first + timedelta(days) for days in range(-1, _SEARCHED_DAYS))):
            local = (datetime.combine(day, time(h, m), zone) for h in self._hours for m in self._minutes)
            for each in sorted({instant for wall in local for instant in self._instants(wall)}):
                if each > moment:
                    yield (moment := each)

    def _instants(self, wall: datetime) -> tuple[float, ...]:
        early, late = wall.timestamp(), wall.replace(fold=1).timestamp()
        if early <= late:  # they differ in an hour that is repeated
            return (early, late) if self.follows_the_clock else (early,)
        if self.follows_the_clock:
            return ()
        minutes = range(int(late), int(early) + 1, 60)  # the clock jumps over this time at one of them
        return (next(each for each in minutes if datetime.fromtimestamp(each, wall.tzinfo) > wall),)
