"""Holds what runs share: one runtime for the process, with a child for each group of runs such as a batch."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from batchcode import codec
from batchcode.agent.budget import Budget
from batchcode.context.attachments import ReadAttachment
from batchcode.deadline import Cancellation, Deadline, Latch
from batchcode.documents.blobs import Blobs
from batchcode.failure import Diagnostic, Failure
from batchcode.home import Home
from batchcode.net.network import Network
from batchcode.net.outage import Outage
from batchcode.settings.merge import Effective, Resolver

if TYPE_CHECKING:
    from batchcode.agent.attachments import Conversions
    from batchcode.agent.reply_format import ReplyFormat
    from batchcode.memory.backends import Backend
    from batchcode.tools.mcp.servers import Servers

_MOST_PREFIXES = 10_000


class ProcessRuntime:
    """Owns a process's connections, rate control and MCP servers, and limits that all its runs share."""

    def __init__(self, most_in_flight: float = float("inf"), budget: Budget | None = None) -> None:
        """`most_in_flight` bounds the requests to each endpoint."""
        self.network, self.budget = Network(None, most_in_flight), budget or Budget()
        self._lock = threading.Lock()
        self._children = 0
        self._mcp_servers: Servers | None = None

    def mcp_servers(self) -> Servers:
        from batchcode.tools.mcp.servers import Servers

        with self._lock:
            self._mcp_servers = self._mcp_servers or Servers(self.network)
        return self._mcp_servers

    def retain(self) -> None:
        with self._lock:
            self._children += 1

    def release(self) -> None:
        """After the last child, leaves no connection or server open and forgets the limits that were seen."""
        with self._lock:
            self._children -= 1
            if not self._children:
                if self._mcp_servers:
                    self._mcp_servers.close()
                self.network.reset()


@functools.cache
def _default_runtime(_pid: int) -> ProcessRuntime:
    return ProcessRuntime()  # a forked process gets its own, as it must not use its parent's sockets


class Runtime:
    """Gives a group of runs its budget, its cancellation and what they learn together. Close it after use."""

    def __init__(self, home: Home, process: ProcessRuntime | None = None) -> None:
        self.home, self.resolver = home, Resolver(home)
        self.process = process or _default_runtime(os.getpid())
        self.network = Network(self.process.network)
        self.budget, self.cancellation = Budget(parent=self.process.budget), Cancellation()
        self.windows: dict[tuple[str, str, str], int] = {}  # the sizes that endpoints have named in refusals
        self.now = codec.timestamp()  # on every input, so that sibling runs share a cacheable prefix
        self._halts: list[Failure] = []
        self._stopped: dict[tuple[str, str, str], Failure] = {}
        self._outages: dict[tuple[str, str, str], Outage] = {}
        self._prefixes: dict[int, Latch] = {}
        self._memories: dict[tuple[str, str], Backend] = {}
        self._reply_formats: dict[object, ReplyFormat] = {}
        self.blobs, self._lock = Blobs(home), threading.Lock()
        self._conversions: Conversions | None = None
        self.process.retain()

    def close(self) -> None:
        self.process.release()

    def for_children(self, parent: Cancellation) -> Runtime:
        """Returns a runtime that shares all of this one but its halts, and ends with their parent. Do not close it."""
        import copy

        shared = copy.copy(self)
        shared.cancellation, shared._halts = Cancellation(parent), []
        return shared

    def halt(self, reason: Failure) -> None:
        """Lets the running runs finish, and no other start."""
        self._halts.append(reason)

    def stop_endpoint(self, effective: Effective, reason: Failure) -> None:
        self._stopped.setdefault(effective.endpoint, reason)

    @property
    def has_stopped_an_endpoint(self) -> bool:
        return bool(self._stopped)

    def outage(self, effective: Effective) -> Outage:
        return self._outages.get(effective.endpoint) or self._outages.setdefault(effective.endpoint, Outage())

    def paused_seconds(self) -> float | None:
        """Returns how long an endpoint has been paused, if one is."""
        starts = [outage.paused_at for key, outage in list(self._outages.items()) if key not in self._stopped]
        return max((time.monotonic() - start for start in starts if start is not None), default=None)

    def reason_not_to_start(self, effective: Effective | None = None) -> Failure | None:
        """Returns why no further run should start: with these settings, or with any."""
        stopped = self._stopped.get(effective.endpoint) if effective else None
        return self._halts[0] if self._halts else stopped or self.budget.exceeded

    def claim_prefix(self, effective: Effective, start: str) -> tuple[Latch, bool]:
        """Returns the latch that opens once the provider has seen this start, and whether to send it first."""
        if len(self._prefixes) >= _MOST_PREFIXES:  # each of a million rows may have its own
            self._prefixes.clear()
        own = Latch()
        latch = self._prefixes.setdefault(hash((effective.endpoint, start)), own)
        return latch, latch is own

    def reply_format(self, effective: Effective, schema: str, is_described: bool) -> ReplyFormat:
        settings = effective.settings
        key = effective.endpoint, settings.structured_output, effective.tools.offers_any, schema, is_described
        if key not in self._reply_formats:
            from batchcode.agent.reply_format import ReplyFormat

            self._reply_formats.setdefault(key, ReplyFormat(effective, schema, is_described))
        return self._reply_formats[key]

    def attachment_reader(
        self, effective: Effective, deadline: Deadline, note: Callable[[Diagnostic], object]
    ) -> ReadAttachment:
        """Returns what gives one run its stored attachments. The code for that is loaded when it is called."""
        return lambda reference: self._converter().reader(effective, deadline, note)(reference)

    def _converter(self) -> Conversions:
        from batchcode.agent.attachments import Conversions

        with self._lock:
            self._conversions = self._conversions or Conversions(self.blobs)
        return self._conversions

    def memory_backend(self, name: str, scope: str) -> Backend:
        from batchcode.memory.backends import backend_named

        known = self._memories.get((name, scope))
        return known or self._memories.setdefault(
            (name, scope), backend_named(self.home, name)(self.home, scope)
        )
