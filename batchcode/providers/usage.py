"""Reads what a reply used from the usage objects that came with it, in any protocol."""

from typing import Any

from batchcode.context.exchange import Usage
from batchcode.providers.lenient import as_count
from batchcode.settings.habits import UsageFields

_MOST = 2**48


class UsageReader:
    """Keeps the largest value of each usage field, as streams send running totals and leave fields out."""

    def __init__(self, fields: UsageFields, input_has_cache: bool = True) -> None:
        self._fields, self._input_has_cache = fields, input_has_cache
        self.seen: dict[str, float] = {}

    def take(self, usage: object, prefix: str = "") -> None:
        for key, value in usage.items() if isinstance(usage, dict) else ():
            if isinstance(value, dict):
                self.take(value, f"{prefix}{key}.")
            elif value is not None:
                amount = value if type(value) is int and 0 <= value <= _MOST else _amount(value)
                if amount >= self.seen.get(path := prefix + key, 0):
                    self.seen[path] = amount

    def _count(self, paths: tuple[str, ...]) -> int:
        most: float = 0
        for path in paths:  # `max` and `map` take several times as long
            if path in self.seen and self.seen[path] > most:
                most = self.seen[path]
        return int(most)

    def usage(self) -> Usage:
        fields, count = self._fields, self._count
        sent, cached, output = count(fields.input), count(fields.cached), count(fields.output)
        if max(cached, written := count(fields.written)) > sent or not self._input_has_cache:
            sent += cached + written
        # Some providers leave reasoning out of the output, and bill it all the same.
        reasoning, output = count(fields.reasoning), max(output, count(fields.total) - sent if sent else 0)
        return Usage(sent, cached, output + reasoning * (reasoning > output), self._cost())

    def _cost(self) -> float | None:
        paths = self._fields.cost + (self._fields.own_key_cost if self.seen.get("is_byok") else ())
        costs = [self.seen[path] for path in paths if path in self.seen]
        return round(sum(costs), 12) if costs else None

    def cache_writes(self) -> tuple[int, int]:
        """Returns the input tokens that were written to the cache: for the usual time, and for longer."""
        written = self._count(self._fields.written)
        for_long = written and min(written, self._count(self._fields.written_for_long))
        return written - for_long, for_long


def _amount(value: Any) -> float:
    return min(max(0, value), _MOST) if isinstance(value, (int, float)) else as_count(value)
