"""The conversation over one transport: agreeing on a revision, listing tools and calling them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from batchcode.failure import Failure
from batchcode.tools.mcp import protocol
from batchcode.tools.mcp.protocol import (
    LEGACY,
    MODERN,
    Message,
    Rejected,
    TimedOut,
    Trouble,
    list_in,
    object_in,
)
from batchcode.tools.mcp.transport import Terms, Transport

_PROBE_SECONDS = 3  # some older servers ignore a method that they do not know
_MAX_PAGES = 1000
_MAX_ROUNDS = 20
_ROUND_PAUSE_SECONDS = 0.05


class Link:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._numbers = itertools.count(1)
        self._capabilities: Message = {}

    def negotiate(self, terms: Terms) -> None:
        silent = False
        try:
            if self._discover(terms._replace(seconds=min(_PROBE_SECONDS, terms.seconds))):
                return
        except TimedOut:
            silent = True
        try:
            self.shake_hands(terms)
        except Rejected:
            if not (silent and self._discover(terms)):  # it may only have been slow to start
                raise

    def shake_hands(self, terms: Terms) -> None:
        self.transport.revision = None
        offer = {"protocolVersion": LEGACY[0], "capabilities": {}, "clientInfo": protocol.IDENTITY}
        result = self._ask("initialize", offer, terms)
        if result.get("protocolVersion") not in LEGACY:
            raise _no_common_revision([result.get("protocolVersion")])
        self.transport.revision = result["protocolVersion"]
        self._capabilities = object_in(result.get("capabilities"))
        self.transport.notify(protocol.notification("initialized"), terms)

    def list_tools(self, terms: Terms) -> list[Any]:
        tools: list[Any] = []
        params: Message = {}
        for _ in range(_MAX_PAGES):
            try:
                page = self._ask("tools/list", params, terms)
            except Rejected:
                if "tools" in self._capabilities:
                    raise
                return []
            tools += list_in(page.get("tools"))
            cursor = page.get("nextCursor")
            if cursor is None or (cursor == "" and params.get("cursor") == ""):
                return tools
            if cursor == params.get("cursor"):
                break
            params = {"cursor": cursor}
        raise Trouble("Its list of tools never ends.")

    def call(self, name: str, arguments: Mapping[str, Any], terms: Terms) -> Message:
        state: Message = {}
        for turn in range(_MAX_ROUNDS):
            terms.deadline.sleep(turn * _ROUND_PAUSE_SECONDS)
            result = self._ask("tools/call", {"name": name, "arguments": arguments, **state}, terms)
            kind = result.get("resultType", "complete")
            if kind == "complete":
                return result
            if kind != "input_required":
                raise Trouble(f"It answered with a result of the unknown type {kind}.")
            if result.get("inputRequests"):
                raise Trouble("It asked for input from a person or a model, which this client does not give.")
            state = {"requestState": result["requestState"]} if "requestState" in result else {}
        raise Trouble(f"It put the call off {_MAX_ROUNDS} times.")

    def _discover(self, terms: Terms) -> bool:
        """Whether it speaks the revision that has no handshake."""
        self.transport.revision = MODERN
        try:
            result = self._ask("server/discover", {}, terms)
        except Rejected as rejection:
            code = rejection.error.get("code")
            if code in (protocol.HEADER_MISMATCH, protocol.MISSING_CAPABILITY):
                raise
            data = object_in(rejection.error.get("data") if code == protocol.UNSUPPORTED_VERSION else None)
            offered = list_in(data.get("supported"))
        else:
            offered = list_in(result.get("supportedVersions"))
            if MODERN in offered:
                self._capabilities = object_in(result.get("capabilities"))
                return True
        if offered and not any(revision in LEGACY for revision in offered):
            raise _no_common_revision(offered)
        return False

    def _ask(self, method: str, params: Mapping[str, Any], terms: Terms) -> Message:
        terms.deadline.check()
        request = protocol.request(next(self._numbers), method, params, self.transport.revision)
        try:
            return protocol.result_of(self.transport.exchange(request, terms))
        except (TimedOut, Failure):
            if method == "tools/call":
                self.transport.cancel(request["id"])
            raise


def _no_common_revision(offered: list[Any]) -> Trouble:
    theirs = ", ".join(map(str, offered))
    return Trouble(f"It speaks the revision {theirs}; batchcode speaks {LEGACY[-1]} to {MODERN}.")
