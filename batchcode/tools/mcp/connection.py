"""Speaks MCP over one transport: negotiates a protocol revision, lists tools and calls them."""

import itertools
from collections.abc import Mapping
from typing import Any

from batchcode.failure import Failure
from batchcode.tools.mcp import protocol
from batchcode.tools.mcp.protocol import (
    LEGACY,
    MODERN,
    McpError,
    Message,
    RequestRejected,
    RequestTimedOut,
    list_in,
    object_in,
)
from batchcode.tools.mcp.transport import RequestOptions, Transport

_PROBE_SECONDS = 3  # some older servers ignore a method that they do not know
_MAX_PAGES = 1000
_MAX_ROUNDS = 20
_ROUND_PAUSE_SECONDS = 0.05


class Connection:
    """A Connection sends MCP requests to one running server over its transport."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._numbers = itertools.count(1)
        self._capabilities: Message = {}

    def negotiate(self, options: RequestOptions) -> None:
        silent = False
        try:
            if self._discover(options._replace(seconds=min(_PROBE_SECONDS, options.seconds))):
                return
        except RequestTimedOut:
            silent = True
        try:
            self.handshake(options)
        except RequestRejected:
            if not (silent and self._discover(options)):  # it may only have been slow to start
                raise

    def handshake(self, options: RequestOptions) -> None:
        self.transport.revision = None
        offer = {"protocolVersion": LEGACY[0], "capabilities": {}, "clientInfo": protocol.IDENTITY}
        result = self._request("initialize", offer, options)
        if result.get("protocolVersion") not in LEGACY:
            raise _no_common_revision([result.get("protocolVersion")])
        self.transport.revision = result["protocolVersion"]
        self._capabilities = object_in(result.get("capabilities"))
        self.transport.notify(protocol.notification("initialized"), options)

    def list_tools(self, options: RequestOptions) -> list[Any]:
        tools: list[Any] = []
        params: Message = {}
        for _ in range(_MAX_PAGES):
            try:
                page = self._request("tools/list", params, options)
            except RequestRejected:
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
        raise McpError("Its list of tools never ends.")

    def call(self, name: str, arguments: Mapping[str, Any], options: RequestOptions) -> Message:
        state: Message = {}
        for turn in range(_MAX_ROUNDS):
            options.deadline.sleep(turn * _ROUND_PAUSE_SECONDS)
            result = self._request("tools/call", {"name": name, "arguments": arguments, **state}, options)
            kind = result.get("resultType", "complete")
            if kind == "complete":
                return result
            if kind != "input_required":
                raise McpError(f"It answered with a result of the unknown type {kind}.")
            if result.get("inputRequests"):
                reason = "It asked for input from a person or a model, which this client does not give."
                raise McpError(reason)
            state = {"requestState": result["requestState"]} if "requestState" in result else {}
        raise McpError(f"It put the call off {_MAX_ROUNDS} times.")

    def _discover(self, options: RequestOptions) -> bool:
        """Returns whether the server speaks the modern revision, which has no handshake."""
        self.transport.revision = MODERN
        try:
            result = self._request("server/discover", {}, options)
        except RequestRejected as rejection:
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

    def _request(self, method: str, params: Mapping[str, Any], options: RequestOptions) -> Message:
        options.deadline.check()
        request = protocol.request(next(self._numbers), method, params, self.transport.revision)
        try:
            return protocol.result_of(self.transport.exchange(request, options))
        except (RequestTimedOut, Failure):
            if method == "tools/call":
                self.transport.cancel(request["id"])
            raise


def _no_common_revision(offered: list[Any]) -> McpError:
    theirs = ", ".join(map(str, offered))
    return McpError(f"It speaks the revision {theirs}; batchcode speaks {LEGACY[-1]} to {MODERN}.")
