"""Works out the prices of one request from a profile's prices and its tiers."""

import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from batchcode.settings.rules import Rule, integer, number

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_PRICES = ("price_input", "price_cached", "price_cache_write", "price_output")
_TIME = "(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)"
_TIER_KEYS = {
    "above_tokens": integer(0).accepts,
    "utc_hours": lambda value: isinstance(value, str) and re.fullmatch(f"{_TIME}-{_TIME}", value),
    "utc_days": lambda value: isinstance(value, list) and all(day in _DAYS for day in value),
    **dict.fromkeys(_PRICES, number(0).accepts),
}


class Prices(NamedTuple):
    """Holds the prices per million tokens."""

    input: float
    cached: float
    output: float
    write: float
    long_write: float


def _is_tier(tier: object) -> bool:
    return isinstance(tier, dict) and all(key in _TIER_KEYS and _TIER_KEYS[key](tier[key]) for key in tier)


TIERS = Rule(
    'JSON array of objects with prices, and any of above_tokens, utc_hours ("01:00-04:00") and utc_days (["mon"])',
    lambda value: isinstance(value, list) and all(map(_is_tier, value)),
)


def _applies(tier: Mapping[str, Any], input_tokens: int, now: time.struct_time) -> bool:
    (start, end), clock = tier.get("utc_hours", "00:00-24:00").split("-"), time.strftime("%H:%M", now)
    is_in_hours = start <= clock < end if start < end else not end <= clock < start
    is_in_days = _DAYS[now.tm_wday] in tier.get("utc_days", _DAYS)
    return bool(is_in_hours and is_in_days and input_tokens > tier.get("above_tokens", -1))


def prices_in(
    values: Mapping[str, Any], write_factors: tuple[float, float], input_tokens: int
) -> Prices | None:
    """Returns None if the settings lack a price for input or output."""
    for tier in values.get("price_tiers", ()):
        if _applies(tier, input_tokens, time.gmtime()):
            values = {**values, **tier}
    fresh, cached, write, output = map(values.get, _PRICES)
    if fresh is None or output is None:
        return None
    writes = (fresh * factor if write is None else write for factor in write_factors)
    return Prices(fresh, fresh if cached is None else cached, output, *writes)
