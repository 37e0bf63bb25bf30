"""A server on the official Python SDK: over stdio, or over HTTP on the port given."""

import sys
from typing import Annotated

from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

server = MCPServer("reference")


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return region


@server.tool()
def revision(context: Context) -> str:
    return context.request_context.protocol_version


@server.tool()
def fail() -> str:
    raise ValueError("no")


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
