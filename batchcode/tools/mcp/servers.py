"""Keeps the MCP servers that a process has started, and chooses which of their tools a run gets."""

import json
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

from batchcode import codec
from batchcode.deadline import Deadline
from batchcode.failure import Failure, did_you_mean
from batchcode.net.network import Network
from batchcode.settings.mcp_servers import servers_in
from batchcode.settings.merge import Effective
from batchcode.settings.table import Settings
from batchcode.settings.tools import ToolChoice
from batchcode.tools.mcp.config import Address, config_of
from batchcode.tools.mcp.mapping import RemoteTool, feedback_of, media_of, remote_tools_of
from batchcode.tools.mcp.param_headers import headers_for
from batchcode.tools.mcp.protocol import ConnectionLost, McpError, RequestTimedOut
from batchcode.tools.mcp.server import RemoteServer
from batchcode.tools.mcp.transport import RequestOptions
from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import Arguments, Tool, ToolContext, WithMedia

_MAX_CAUSE_CHARS = 1500


class Servers:
    """Servers starts each MCP server on first use and offers its tools. Threads may share it."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._lock = threading.Lock()
        self._servers: dict[str, RemoteServer] = {}
        self._remotes: dict[RemoteServer, list[RemoteTool]] = {}

    def tools(self, effective: Effective, deadline: Deadline) -> list[Tool]:
        settings, choice = effective.settings, effective.tools
        entries = servers_in(settings.mcp_servers)
        # All are started before any is waited for.
        used = filter(choice.uses, sorted(entries))
        servers = {name: self._server(name, entries[name], settings) for name in used}
        tools: list[Tool] = []
        known = set(entries)
        for name, server in servers.items():
            options = RequestOptions(deadline, settings.request_timeout_seconds)
            for remote in self._remote_tools_of(name, server, options):
                spellings = {remote.spec.name, f"{name}__{remote.name}"}
                known |= spellings
                if not spellings & choice.removed and any(choice.takes(name, each) for each in spellings):
                    run = partial(_call, name, server, remote)
                    tool = Tool(remote.spec, run, repeatable=remote.read_only, validates_arguments=True)
                    tools.append(tool._replace(needs_confirming=bool({name, *spellings} & choice.confirmed)))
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
        limits = settings.max_http_response_bytes, settings.allow_http_endpoints
        key = json.dumps([name, entry, *limits], sort_keys=True)
        with self._lock:
            if key not in self._servers:
                try:
                    config = config_of(entry, settings)
                except McpError as error:
                    raise _unavailable(name, str(error)) from None
                self._servers[key] = RemoteServer(config, self._network.client)
                self._servers[key].start(settings.request_timeout_seconds)
            return self._servers[key]

    def _remote_tools_of(self, name: str, server: RemoteServer, options: RequestOptions) -> list[RemoteTool]:
        if server not in self._remotes:
            target, mask, _ = server.config
            try:
                listing = server.listing(options)
            except McpError as error:
                raise _unavailable(name, mask.text(str(error))) from None
            self._remotes[server] = remote_tools_of(name, listing, mask, isinstance(target, Address))
        return self._remotes[server]


def _unavailable(name: str, cause: str) -> Failure:
    cause = codec.one_line(cause, _MAX_CAUSE_CHARS).removesuffix(".")
    hint = f"Correct its entry in mcp_servers, or leave it out with --tools=-{name}."
    return Failure("TOOL_UNAVAILABLE", f"The MCP server {name} is unavailable. {cause}.", hint)


def _require_named(choice: ToolChoice, prefixes: tuple[str, ...], known: set[str]) -> None:
    """Raises if `tools` or `confirm` names an unknown MCP tool, as a misspelt removal would leave it on."""
    for name in sorted((choice.named | choice.removed | choice.confirmed) - known):
        if name.startswith(prefixes):
            others = sorted(each for each in known if each.startswith(prefixes))
            listed = codec.shorten(", ".join(others), _MAX_CAUSE_CHARS) or "none"
            hint = f"{did_you_mean(name, others)}The MCP servers have: {listed}."
            raise Failure("TOOL_UNAVAILABLE", f"There is no tool {name[:80]}.", hint)


def _call(
    name: str, server: RemoteServer, remote: RemoteTool, context: ToolContext, arguments: Arguments
) -> WithMedia:
    seconds, mask = context.effective.settings.request_timeout_seconds, server.config.mask
    headers = headers_for(remote.header_paths, arguments)
    options = RequestOptions(context.deadline, seconds, headers)
    try:
        result = server.call(remote.name, arguments, options)
    except McpError as error:
        unsure = isinstance(error, (ConnectionLost, RequestTimedOut)) and not remote.read_only
        outcome = "failed, and the call may or may not have had its effect" if unsure else "failed"
        is_slow = isinstance(error, RequestTimedOut)
        advice = "Raise --request-timeout-seconds for a slow tool." if is_slow else ""
        message = f"The MCP server {name} {outcome}. {mask.text(str(error))}"
        raise Refusal(error.code, message, advice) from None
    media = {} if result.get("isError") else media_of(result, remote.spec.name)
    feedback = {key: mask.json_value(value) for key, value in feedback_of(result, media).items()}
    if result.get("isError"):
        raise Refusal("MCP_TOOL_ERROR", feedback.pop("content", "") or "The tool failed.", **feedback)
    return WithMedia(feedback, list(media.values()))
