"""Turns an entry of `mcp_servers` into a command to start or a URL to post to, expanding its variables."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from batchcode.failure import Failure
from batchcode.home import locate
from batchcode.settings.merge import endpoint_host
from batchcode.settings.rules import HEADERS
from batchcode.settings.table import Settings
from batchcode.tools.mcp.masking import Mask
from batchcode.tools.mcp.protocol import McpError

NO_OLD_SSE = "The deprecated HTTP+SSE transport is not supported: use its streamable HTTP url, often /mcp."
_INHERITED = ("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER")
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")


class Program(NamedTuple):
    """A Program is the command, environment and folder that start a stdio MCP server."""

    argv: list[str]
    env: Mapping[str, str]
    cwd: str


class Address(NamedTuple):
    """An Address is the URL and headers of an HTTP MCP server."""

    url: str
    headers: Mapping[str, str]


class ServerConfig(NamedTuple):
    """A ServerConfig says how to reach one MCP server and which secrets to hide in its output."""

    target: Program | Address
    mask: Mask
    max_bytes: int  # of one message


def config_of(entry: Mapping[str, Any], settings: Settings) -> ServerConfig:
    used: dict[str, str] = {}

    def value_of(found: re.Match[str]) -> str:
        name, default = found.groups()
        if default is not None and not os.environ.get(name):
            return default
        if name not in os.environ:
            raise McpError(f"Its entry needs the variable {name}, which is not set.")
        return used.setdefault(name, os.environ[name])

    def filled(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    target: Program | Address
    if entry.get("type") == "sse":
        raise McpError(NO_OLD_SSE)
    if entry.get("url"):
        headers = {name: filled(text).strip() for name, text in entry.get("headers", {}).items()}
        target = _checked(Address(filled(entry["url"]), headers), settings)
        mask = Mask([*used.items(), ("url", target.url)], headers)
    else:
        env = {name: filled(text) for name, text in entry.get("env", {}).items()}
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        argv = [os.path.expanduser(filled(entry["command"])), *map(filled, entry.get("args", ()))]
        target = Program(argv, inherited | env, _folder(filled(entry.get("cwd") or ""), argv[0]))
        mask = Mask([*used.items(), *env.items()], {})
    return ServerConfig(target, mask, settings.max_http_response_bytes)


def _folder(cwd: str, command: str) -> str:
    """Returns a server's working folder. In a hand-written profile, relative paths start at the home."""
    is_relative = "/" in command and not os.path.isabs(command)
    return locate().resolve(cwd) if cwd or is_relative else "."


def _checked(address: Address, settings: Settings) -> Address:
    try:
        endpoint_host(address.url, settings.allow_http_endpoints)
    except Failure as failure:
        # A hint that names --url is dropped, as that flag sets the model's URL.
        raise McpError(failure.cause if "--url" in failure.next_step else failure.message) from None
    if not HEADERS.accepts(address.headers):
        raise McpError("Its headers hold a name or a character that cannot be sent.")
    return address
