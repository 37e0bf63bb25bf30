"""Sizes what one request reserves of a budget, and the cap on its reply that keeps it within that."""

from typing import NamedTuple

from batchcode.context.exchange import Usage
from batchcode.settings.merge import Effective

_TOKENS_PER_BYTE = 0.25
_FIRST_OUTPUT = 16384  # expected of a reply, until the model has sent one
SMALLEST_SHARE = 8192  # of output; a batch gets narrower rather than risk cutting replies
_HEADROOM = 4  # times the longest reply so far


class Demand(NamedTuple):
    """Describes a request to a budget."""

    effective: Effective
    size: int  # of its body, in bytes
    longest: int  # the most tokens that its reply can have as it stands
    may_cap: bool = False
    least_cap: int = 0
    cut_at: int = 0  # the cap that cut its last reply
    width: int = 1  # the requests that would be in flight with no budget


class Seen(NamedTuple):
    """Holds the most that one model was seen to use."""

    tokens_per_byte: float = 0
    output: int | None = None
    refused_cap: int = 0  # the lowest; the model's replies are shorter than that

    def input_of(self, size: int) -> int:
        return round(size * (self.tokens_per_byte or _TOKENS_PER_BYTE))


class Reservation(NamedTuple):
    """Holds what a request may use, and what it is likely to."""

    most: Usage
    likely: Usage
    cap: int = 0  # to send with it


def reservation_for(demand: Demand, seen: Seen, share: float, room: float | None) -> Reservation:
    """`share` is the request's part of the output that is left; `room` is all of it, if nothing is in flight."""
    longest = most = likely = demand.longest
    if demand.may_cap:
        longest = max(min(longest, seen.refused_cap or longest), seen.output or 0)
        likely = _FIRST_OUTPUT if seen.output is None else seen.output
        usual = likely if seen.output is None else max(SMALLEST_SHARE, _HEADROOM * likely)
        most = int(min(longest, max(usual, share, demand.least_cap, _HEADROOM * demand.cut_at)))
        if room is not None:  # the last reply may go over the budget if it is no longer than earlier ones
            most = int(min(most, max(room, seen.output or 0, demand.least_cap)))
        if 0 < seen.refused_cap < 2 * most:  # a cap near one that was refused would be refused too
            most = longest
    tokens = seen.input_of(demand.size)
    prices = demand.effective.prices(tokens)
    dearest = (tokens if prices and prices.write > prices.input else 0, 0)
    usages = (Usage(tokens, 0, output).priced(prices, dearest) for output in (most, min(most, likely)))
    return Reservation(next(usages), next(usages), most if most < longest else 0)
