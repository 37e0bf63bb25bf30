"""Reads and builds MCP's messages, in the revision without a handshake and in those with one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.failure import Failure
from batchcode.serve.catalog import INSTRUCTIONS, TOOLS
from batchcode.tools.mcp.protocol import IDENTITY, META, METHOD_NOT_FOUND, MODERN, UNSUPPORTED_VERSION

HANDSHAKES = ("2025-11-25", "2025-06-18")  # alike in all that a server of tools uses
PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS = -32700, -32600, -32602
_OFFER = {"capabilities": {"tools": {}}, "instructions": INSTRUCTIONS}
_CACHING = {"ttlMs": 3_600_000, "cacheScope": "public"}
Json = dict[str, Any]


class ProtocolError(Exception):
    """Refuses a message with a JSON-RPC error."""

    def __init__(self, code: int, message: str, **data: object) -> None:
        super().__init__(code, message)
        self.error = {"code": code, "message": message, **({"data": data} if data else {})}


def is_id(value: object) -> bool:
    return isinstance(value, str) or codec.is_integer(value)


class RpcRequest(NamedTuple):
    """Holds one JSON-RPC request from the host."""

    id: str | int
    method: str
    params: Mapping[str, Any]
    meta: Mapping[str, Any]

    @classmethod
    def of(cls, message: Any) -> RpcRequest:
        if not isinstance(message, dict):
            raise ProtocolError(INVALID_REQUEST, "Send one JSON object on each line.")
        method, params = message.get("method"), message.get("params")
        if message.get("jsonrpc") != "2.0" or not isinstance(method, str) or not is_id(message.get("id")):
            raise ProtocolError(INVALID_REQUEST, 'A request needs "jsonrpc":"2.0", a method and an ID.')
        params = {} if params is None else params
        if not isinstance(params, dict) or not isinstance(params.get("_meta") or {}, dict):
            raise ProtocolError(INVALID_PARAMS, "params and its _meta must be objects.")
        return cls(message["id"], method, params, params.get("_meta") or {})

    @property
    def is_modern(self) -> bool:
        return self.meta.get(META + "protocolVersion") == MODERN

    @property
    def progress_token(self) -> str | int | None:
        return self.meta["progressToken"] if is_id(self.meta.get("progressToken")) else None

    def check_revision(self, initialized: bool) -> None:
        version = self.meta.get(META + "protocolVersion")
        if self.is_modern:
            if not isinstance(self.meta.get(META + "clientCapabilities"), dict):
                raise ProtocolError(INVALID_PARAMS, f"_meta lacks {META}clientCapabilities.")
        elif isinstance(version, str) and version not in HANDSHAKES:
            supported = [MODERN, *HANDSHAKES]
            text = "That revision is not spoken here."
            raise ProtocolError(UNSUPPORTED_VERSION, text, supported=supported, requested=version)
        elif self.method == "server/discover" or not (initialized or self.method in ("initialize", "ping")):
            text = f"Put {META}protocolVersion {MODERN} in _meta, or begin with initialize."
            raise ProtocolError(INVALID_PARAMS, text)

    def tool_call(self) -> tuple[str, Mapping[str, Any]]:
        name, arguments = self.params.get("name"), self.params.get("arguments")
        if not isinstance(name, str) or name not in TOOLS:
            text = f"There is no tool {codec.shorten(str(name), 80)}. Choose from: {', '.join(TOOLS)}."
            raise ProtocolError(INVALID_PARAMS, text)
        if arguments is not None and not isinstance(arguments, dict):
            raise ProtocolError(INVALID_PARAMS, "arguments must be an object.")
        return name, arguments or {}

    def response(self, result: Json) -> Json:
        if self.is_modern:
            result = {"resultType": "complete", **result, "_meta": {META + "serverInfo": IDENTITY}}
        return {"id": self.id, "result": result}


def plain_result(request: RpcRequest) -> Json:
    """Returns the result of any method but tools/call."""
    if request.method == "ping":
        return {}
    if request.method == "server/discover":
        return {"supportedVersions": [MODERN, *HANDSHAKES], **_OFFER, **_CACHING}
    if request.method == "initialize" and not request.is_modern:
        asked = request.params.get("protocolVersion")
        if not isinstance(asked, str):
            raise ProtocolError(INVALID_PARAMS, "initialize needs a protocolVersion.")
        version = asked if asked in HANDSHAKES else HANDSHAKES[0]
        return {"protocolVersion": version, "serverInfo": IDENTITY, **_OFFER}
    if request.method == "tools/list":
        if request.params.get("cursor"):
            raise ProtocolError(INVALID_PARAMS, "The list has one page, so no cursor is valid.")
        tools = [{"name": name, **tool} for name, tool in TOOLS.items()]
        return {"tools": tools, **(_CACHING if request.is_modern else {})}
    raise ProtocolError(METHOD_NOT_FOUND, f"There is no method {codec.shorten(request.method, 80)}.")


def tool_result(document: Json) -> Json:
    """Wraps a document as a tool's result. It is marked as an error only if the call came to nothing."""
    fruitless = document.get("state") != "running" and "completed" not in document.get("counts", ())
    content, is_error = [{"type": "text", "text": codec.compact(document)}], bool(document.get("exit"))
    return {"content": content, "structuredContent": document, "isError": is_error and fruitless}


def tool_error(failure: Failure) -> Json:
    key = {"key": failure.where["key"]} if "key" in failure.where else {}
    problem = {"code": failure.code, "message": failure.message, **key}
    return tool_result({"tasks": [], "error": problem, "exit": failure.exit_status})
