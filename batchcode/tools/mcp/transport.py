"""Defines the interface that the stdio and HTTP transports of MCP share."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from batchcode.deadline import Deadline
from batchcode.tools.mcp.protocol import Message


class RequestOptions(NamedTuple):
    """RequestOptions holds one request's time limits and extra headers."""

    deadline: Deadline
    seconds: float  # for the answer, or from one report of progress to the next
    param_headers: Mapping[str, str] = {}  # arguments that HTTP also carries as headers


class Transport(Protocol):
    """A Transport carries JSON-RPC messages to and from one MCP server. Threads may share it."""

    revision: str | None

    @property
    def is_open(self) -> bool: ...

    def exchange(self, request: Message, options: RequestOptions) -> Message:
        """Sends a request and returns the response, or raises McpError or the deadline's Failure."""

    def notify(self, message: Message, options: RequestOptions) -> None: ...

    def cancel(self, number: int) -> None:
        """Tells the server that the request's answer is no longer wanted. It never raises."""

    def log_tail(self) -> str:
        """Returns the end of the server's log, with secrets not yet hidden."""

    def close(self) -> None: ...
