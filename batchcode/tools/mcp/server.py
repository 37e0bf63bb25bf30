"""Manages one configured MCP server, starting it on first use and again whenever it has stopped."""

import re
import threading
import time
from collections.abc import Mapping
from typing import Any

from batchcode import codec
from batchcode.deadline import Cancellation, Deadline, Latch
from batchcode.failure import as_failure, interrupted
from batchcode.net.http import Client
from batchcode.tools.mcp.config import Address, ServerConfig
from batchcode.tools.mcp.connection import Connection
from batchcode.tools.mcp.http import HttpTransport
from batchcode.tools.mcp.protocol import ConnectionLost, McpError, Message, SessionExpired
from batchcode.tools.mcp.stdio import StdioTransport
from batchcode.tools.mcp.transport import RequestOptions, Transport

_RESTART_DELAY_SECONDS = 10  # so that a thousand waiting tasks do not each try a server that has just failed
_QUOTED_CHARS = 600
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f]")


class ServerUnavailable(McpError):
    """The server could not be started or reached."""

    code = "MCP_UNAVAILABLE"


class _Startup:
    """A _Startup is one attempt to start the server, in its own thread so that no task's deadline ends it."""

    def __init__(self) -> None:
        self.done = Latch()
        self.connection: Connection | None = None
        self.problem = ""
        self.retry_at = float("inf")

    @property
    def needs_restart(self) -> bool:
        return not self.connection.transport.is_open if self.connection else time.monotonic() >= self.retry_at

    def wait(self, deadline: Deadline) -> Connection:
        while not self.done.wait(deadline):
            pass
        if self.connection is None:
            raise ServerUnavailable(self.problem)
        return self.connection


class RemoteServer:
    """A RemoteServer lists and calls one MCP server's tools, connecting or reconnecting as needed."""

    def __init__(self, config: ServerConfig, client: Client) -> None:
        self.config, self._client = config, client
        self._cancellation = Cancellation()  # for the waits that belong to no task
        self._listed: list[Any] | None = None  # kept through restarts, so that prompts stay the same
        self._lock = threading.Lock()
        self._start: _Startup | None = None
        self._transport: Transport | None = None

    def start(self, seconds: float) -> _Startup:
        with self._lock:
            if self._start is None or self._start.needs_restart:
                start = _Startup()
                threading.Thread(target=self._run, args=(start, seconds), daemon=True).start()
                self._start = start
            return self._start

    def listing(self, options: RequestOptions) -> list[Any]:
        if self._listed is None:
            self.start(options.seconds).wait(options.deadline)
        return self._listed or []

    def call(self, name: str, arguments: Mapping[str, Any], options: RequestOptions) -> Message:
        try:
            return self._call(name, arguments, options)
        except SessionExpired:
            return self._call(name, arguments, options)

    def close(self) -> None:
        self._cancellation.cancel(interrupted())  # first, so that nothing starts after this
        with self._lock:
            transport = self._transport
        if transport:
            transport.close()

    def _call(self, name: str, arguments: Mapping[str, Any], options: RequestOptions) -> Message:
        connection = self.start(options.seconds).wait(options.deadline)
        try:
            return connection.call(name, arguments, options)
        except ConnectionLost as lost:
            raise ConnectionLost(f"{lost}{self._log_excerpt(connection.transport)}") from None

    def _run(self, start: _Startup, seconds: float) -> None:
        options = RequestOptions(Deadline(float("inf"), self._cancellation), seconds)
        try:
            connection = self._connect(options)
            if self._listed is None:
                self._listed = connection.list_tools(options)
            start.connection = connection
        except Exception as error:
            start.problem = str(error) if isinstance(error, McpError) else as_failure(error).message
            if self._transport:
                self._transport.close()
                start.problem += self._log_excerpt(self._transport)
            start.retry_at = time.monotonic() + _RESTART_DELAY_SECONDS
        finally:
            start.done.open()

    def _connect(self, options: RequestOptions) -> Connection:
        connection = self._open(options.deadline)
        try:
            connection.negotiate(options)
        except ConnectionLost:  # some older servers quit when their first message is not the handshake
            connection.transport.close()
            connection = self._open(options.deadline)
            connection.handshake(options)
        return connection

    def _open(self, deadline: Deadline) -> Connection:
        target, _, max_bytes = self.config
        with self._lock:
            deadline.check()
            if isinstance(target, Address):
                self._transport = HttpTransport(target, max_bytes, self._client, self._cancellation)
            else:
                self._transport = StdioTransport(target, max_bytes)
            return Connection(self._transport)

    def _log_excerpt(self, transport: Transport) -> str:
        # Masked before it is cut or reflowed, either of which could disguise a secret.
        words = " ".join(self.config.mask.text(_CONTROLS.sub("", transport.log_tail())).split())
        cut = "…" if len(words) > _QUOTED_CHARS else ""
        return codec.well_formed(f" Its log ends: {cut}{words[-_QUOTED_CHARS:]}") if words else ""
