"""The `mcp_servers` setting: the usual mcpServers JSON."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from batchcode.settings.rules import Rule, is_text


def servers_in(value: Any) -> Mapping[str, Any]:
    """By name, with or without the outer key, and without those that are switched off."""
    servers = value.get("mcpServers", value) if value else {}
    return {name: server for name, server in servers.items() if not server.get("disabled")}


def _is_server(server: Any) -> bool:
    texts = (*server.get("args", []), *server.get("env", {}).values(), *server.get("headers", {}).values())
    reachable = is_text(server.get("command")) != is_text(server.get("url"))
    return (
        reachable
        and isinstance(server.get("args", []), list)
        and all(isinstance(text, str) for text in texts)
    )


def _accepts(value: Any) -> bool:
    try:
        servers = servers_in(value)
        return isinstance(value, dict) and all(
            re.fullmatch(r"[\w. -]+", name) and _is_server(servers[name]) for name in servers
        )
    except (AttributeError, TypeError):
        return False


SERVERS = Rule("mcpServers JSON: each a command with args and env, or a url with headers", _accepts)
