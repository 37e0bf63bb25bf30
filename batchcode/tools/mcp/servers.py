"""The MCP servers that a process has started, and which of their tools a run gets."""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

from batchcode import codec
from batchcode.deadline import Deadline
from batchcode.failure import Failure, did_you_mean
from batchcode.net.http import Network
from batchcode.settings.mcp_servers import servers_in
from batchcode.settings.merge import Effective
from batchcode.settings.table import Settings
from batchcode.settings.tools import ToolChoice
from batchcode.tools.mcp.config import Address, config_of
from batchcode.tools.mcp.mapping import Remote, feedback_of, remotes_of
from batchcode.tools.mcp.mirror import headers_for
from batchcode.tools.mcp.protocol import Lost, TimedOut, Trouble
from batchcode.tools.mcp.server import RemoteServer
from batchcode.tools.mcp.transport import Terms
from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import Arguments, Tool, ToolContext

_MAX_CAUSE_CHARS = 1500


class Servers:
    """Starts each MCP server at its first use. Threads may share it."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._lock = threading.Lock()
        self._servers: dict[str, RemoteServer] = {}
        self._remotes: dict[RemoteServer, list[Remote]] = {}

    def tools(self, effective: Effective, deadline: Deadline) -> list[Tool]:
        settings, choice = effective.settings, effective.tools
        entries = servers_in(settings.mcp_servers)
        # All are started before any is waited for.
        servers = {
            name: self._server(name, entries[name], settings) for name in sorted(entries) if choice.uses(name)
        }
        tools: list[Tool] = []
        known = set(entries)
        for name, server in servers.items():
            for remote in self._remotes_of(name, server, Terms(deadline, settings.request_timeout_seconds)):
                spellings = {remote.spec.name, f"{name}__{remote.name}"}
                known |= spellings
                if not spellings & choice.removed and any(choice.takes(name, each) for each in spellings):
                    run = partial(_call, name, server, remote)
                    tools.append(Tool(remote.spec, run, repeatable=remote.read_only, checks_itself=True))
        _require_named(choice, tuple(f"{name}__" for name in servers), known)
        return tools

    def close(self) -> None:
        """Stops every server. A later run starts those that it needs again."""
        with self._lock:
            closers = [threading.Thread(target=each.close, daemon=True) for each in self._servers.values()]
            self._servers.clear()
            self._remotes.clear()
        for closer in closers:
            closer.start()
        for closer in closers:
            closer.join()

    def _server(self, name: str, entry: Mapping[str, Any], settings: Settings) -> RemoteServer:
        key = json.dumps(
            [name, entry, settings.max_http_response_bytes, settings.allow_http_endpoints], sort_keys=True
        )
        with self._lock:
            if key not in self._servers:
                try:
                    config = config_of(entry, settings)
                except Trouble as trouble:
                    raise _unavailable(name, str(trouble)) from None
                self._servers[key] = RemoteServer(config, self._network.client)
                self._servers[key].start(settings.request_timeout_seconds)
            return self._servers[key]

    def _remotes_of(self, name: str, server: RemoteServer, terms: Terms) -> list[Remote]:
        if server not in self._remotes:
            target, mask, _ = server.config
            try:
                listing = server.listing(terms)
            except Trouble as trouble:
                raise _unavailable(name, mask.text(str(trouble))) from None
            self._remotes[server] = remotes_of(name, listing, mask, isinstance(target, Address))
        return self._remotes[server]


def _unavailable(name: str, cause: str) -> Failure:
    cause = codec.one_line(cause, _MAX_CAUSE_CHARS).removesuffix(".")
    hint = f"Correct its entry in mcp_servers, or leave it out with --tools=-{name}."
    return Failure("TOOL_UNAVAILABLE", f"The MCP server {name} is unavailable. {cause}.", hint)


def _require_named(choice: ToolChoice, prefixes: tuple[str, ...], known: set[str]) -> None:
    """Removals too: a misspelt one would leave the model the very tool that it was not to have."""
    for name in sorted((choice.named | choice.removed) - known):
        if name.startswith(prefixes):
            others = sorted(each for each in known if each.startswith(prefixes))
            listed = codec.shorten(", ".join(others), _MAX_CAUSE_CHARS) or "none"
            hint = f"{did_you_mean(name, others)}The MCP servers have: {listed}."
            raise Failure("TOOL_UNAVAILABLE", f"There is no tool {name[:80]}.", hint)


def _call(
    name: str, server: RemoteServer, remote: Remote, context: ToolContext, arguments: Arguments
) -> dict[str, Any]:
    seconds, mask = context.effective.settings.request_timeout_seconds, server.config.mask
    terms = Terms(context.deadline, seconds, remote.read_only, headers_for(remote.mirrored, arguments))
    try:
        result = server.call(remote.name, arguments, terms)
    except Trouble as trouble:
        unsure = isinstance(trouble, (Lost, TimedOut)) and not remote.read_only
        verdict = "failed, and the call may or may not have had its effect" if unsure else "failed"
        advice = "Raise --request-timeout-seconds for a slow tool." if isinstance(trouble, TimedOut) else ""
        message = f"The MCP server {name} {verdict}. {mask.text(str(trouble))}"
        raise Refusal(trouble.code, message, advice) from None
    feedback = {key: mask.within(value) for key, value in feedback_of(result).items()}
    if result.get("isError"):
        raise Refusal("MCP_TOOL_ERROR", feedback.pop("content", "") or "The tool failed.", **feedback)
    return feedback
