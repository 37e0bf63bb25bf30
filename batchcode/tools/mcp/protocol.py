"""Builds and reads MCP's JSON-RPC messages, and defines its revisions and errors."""

from collections.abc import Mapping
from typing import Any

from batchcode import __version__, codec

Message = dict[str, Any]

MODERN = "2026-07-28"  # no handshake: each request says who is asking
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")  # alike as far as tools go
IDENTITY = {"name": "batchcode", "version": __version__}
META = "io.modelcontextprotocol/"

METHOD_NOT_FOUND = -32601
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022


class McpError(Exception):
    """An McpError means that a request got no result. Its text calls the server "it" and may hold secrets."""

    code = "MCP_ERROR"


class RequestRejected(McpError):
    """The server answered the request with an error."""

    def __init__(self, text: str, error: object = None) -> None:
        super().__init__(text)
        self.error = object_in(error)


class SessionExpired(RequestRejected):
    """The server has forgotten our session, so it did not act on the request."""


class ConnectionLost(McpError):
    """The connection broke, or the server exited, before the answer came."""

    code = "MCP_CONNECTION_LOST"


class RequestTimedOut(McpError):
    """The server sent neither an answer nor a progress report in time."""

    code = "MCP_TIMEOUT"

    def __init__(self, seconds: float) -> None:
        super().__init__(f"It gave no answer for {seconds:g} seconds.")


def object_in(value: object) -> Message:
    return value if isinstance(value, dict) else {}


def list_in(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def request(number: int, method: str, params: Mapping[str, Any], revision: str | None) -> Message:
    meta: Message = {"progressToken": number} if method == "tools/call" else {}
    if revision == MODERN:
        own = {"protocolVersion": MODERN, "clientInfo": IDENTITY, "clientCapabilities": {}}
        meta |= {META + key: value for key, value in own.items()}
    params = {**params, "_meta": meta} if meta else params
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def notification(method: str, **params: object) -> Message:
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def messages_in(data: bytes) -> list[Message]:
    """Returns the JSON-RPC messages in the data: none for other output, and several for a batch."""
    try:
        value = codec.parse_tolerantly(data)
    except ValueError:
        return []
    return [each for each in list_in(value) or [value] if object_in(each).get("jsonrpc") == "2.0"]


def response_id(message: Message) -> int | None:
    """Returns the ID of the request that this message answers, or None."""
    number = message.get("id")
    return number if "method" not in message and codec.is_integer(number) else None


def progress_id(message: Message) -> int | None:
    """Returns the ID of the request whose progress this message reports, or None."""
    token = object_in(message.get("params")).get("progressToken")
    return token if message.get("method") == "notifications/progress" and codec.is_integer(token) else None


def reply_to(message: Message) -> Message | None:
    """Returns the response to a server's request, declining all but ping, or None for other messages."""
    if "method" not in message or message.get("id") is None:
        return None
    declined = {"error": {"code": METHOD_NOT_FOUND, "message": "This client only calls tools."}}
    outcome = {"result": {}} if message["method"] == "ping" else declined
    return {"jsonrpc": "2.0", "id": message["id"], **outcome}


def result_of(response: Message) -> Message:
    level = [response]
    for _ in range(codec.MAX_DEPTH):
        level = [part for each in level for part in (*object_in(each).values(), *list_in(each))]
    if level:
        raise McpError(f"Its answer is nested deeper than the limit of {codec.MAX_DEPTH}.")
    if error := response.get("error"):
        detail = object_in(error)
        text = f"It answered with error {detail.get('code')}: {detail.get('message', error)}"
        raise RequestRejected(text, error)
    if not isinstance(result := response.get("result"), dict):
        raise McpError("It answered with neither a result nor an error.")
    return result
