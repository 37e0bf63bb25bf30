"""Holds the connections and rate control of a process, and each group of runs' view of them."""

from batchcode.net.http import Client
from batchcode.net.rate_limiter import RateLimiter
from batchcode.net.retry import Endpoint


class Network:
    """Shares its parent's connections and limiters, but judges for itself which servers are down."""

    def __init__(self, parent: "Network | None" = None, most_in_flight: float = float("inf")) -> None:
        self.client: Client = parent.client if parent else Client()
        self._parent, self._most_in_flight = parent, most_in_flight
        self._endpoints: dict[tuple[str, str], Endpoint] = {}
        self.rate_waits = 0  # of the model requests, for the progress display

    def endpoint(self, url: str, key: str) -> Endpoint:
        if known := self._endpoints.get((url, key)):
            return known
        parent = self._parent
        limiter = parent.endpoint(url, key).limiter if parent else RateLimiter(self._most_in_flight)
        return self._endpoints.setdefault((url, key), Endpoint(limiter))

    def reset(self) -> None:
        """Closes the idle connections, and forgets the limits that were seen."""
        self.client.close()
        self._endpoints.clear()
