"""Validates and reads the `mcp_servers` setting, which holds the usual mcpServers JSON."""

import os
import re
from collections.abc import Mapping
from typing import Any

from batchcode.settings.rules import Rule, is_text


def servers_in(value: Any) -> Mapping[str, Any]:
    """Returns the enabled servers by name, from a value with or without the outer mcpServers key."""
    servers = value.get("mcpServers", value) if value else {}
    return {name: server for name, server in servers.items() if not server.get("disabled")}


def _is_server(server: Any) -> bool:
    args, env = server.get("args", []), server.get("env", {})
    texts = (*args, *env.values(), *server.get("headers", {}).values())
    ways = [server[key] for key in ("command", "url") if server.get(key)]
    return (
        len(ways) == 1
        and is_text(ways[0])
        and is_text(server.get("cwd") or ".")
        and isinstance(args, list)
        and all(isinstance(text, str) and is_text(f"-{text}") for text in texts)
        and all(is_text(name) and "=" not in name for name in env)
    )


def _accepts(value: Any) -> bool:
    try:
        servers = servers_in(value)
        return isinstance(value, dict) and all(
            re.fullmatch(r"[\w. -]+", name) and _is_server(servers[name]) for name in servers
        )
    except (AttributeError, TypeError):
        return False


def _with_absolute_cwd(value: Any) -> dict[str, Any]:
    """Makes each command's cwd absolute, so that its relative paths still work from another folder."""
    servers = {name: dict(server) for name, server in servers_in(value).items()}
    for server in servers.values():
        folder = server.get("cwd") or "."
        if server.get("command") and not folder.startswith(("${", "~", "/")):
            server["cwd"] = os.getcwd() if folder == "." else os.path.join(os.getcwd(), folder)
    is_wrapped = "mcpServers" in value
    return {**value, "mcpServers": {**value["mcpServers"], **servers}} if is_wrapped else value | servers


_PROSE = "mcpServers JSON: each a command with args and env, or a url with headers"
SERVERS = Rule(_PROSE, _accepts, to_store=_with_absolute_cwd)
