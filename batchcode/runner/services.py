"""What the runs of one batch share."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from batchcode import codec
from batchcode.deadline import Cancellation, Latch
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.net.http import Network
from batchcode.runner.budget import Budget
from batchcode.settings.merge import Effective
from batchcode.store.claims import Snapshots

if TYPE_CHECKING:
    from batchcode.tools.mcp.servers import Servers


class Services:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.network = Network()
        self.cancellation = Cancellation()
        self.snapshots = Snapshots(home)
        self.budget = Budget()
        self.windows: dict[tuple[str, str, str], int] = {}  # the sizes that endpoints have named in refusals
        self.rate_waits = 0
        self.halted: Failure | None = None  # no further task starts
        self.now = codec.timestamp()  # on every input, so that sibling tasks share a cacheable prefix
        self._lock = threading.Lock()
        self._mcp_servers: Servers | None = None
        self._stopped: dict[tuple[str, str, str], Failure] = {}
        self._prefixes: dict[int, Latch] = {}

    def stop_endpoint(self, effective: Effective, failure: Failure) -> None:
        self._stopped.setdefault(effective.endpoint, failure)

    def reason_not_to_start(self, effective: Effective) -> Failure | None:
        return self.halted or self._stopped.get(effective.endpoint) or self.budget.exceeded

    def claim_prefix(self, effective: Effective, start: str) -> tuple[Latch, bool]:
        """The latch that opens once the provider has seen this start, and whether the caller is to send it."""
        own = Latch()
        latch = self._prefixes.setdefault(hash((effective.endpoint, start)), own)
        return latch, latch is own

    def mcp_servers(self) -> Servers:
        from batchcode.tools.mcp.servers import Servers

        with self._lock:
            self._mcp_servers = self._mcp_servers or Servers(self.network)
        return self._mcp_servers

    def close(self) -> None:
        if self._mcp_servers:
            self._mcp_servers.close()
        self.network.client.close()
