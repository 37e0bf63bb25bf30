"""One configured MCP server, which is started once and again whenever it has gone."""

from __future__ import annotations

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
from batchcode.tools.mcp.http import Http
from batchcode.tools.mcp.link import Link
from batchcode.tools.mcp.protocol import Expired, Lost, Message, Trouble
from batchcode.tools.mcp.stdio import Stdio
from batchcode.tools.mcp.transport import Terms, Transport

_COOL_DOWN_SECONDS = 10  # so that a thousand waiting tasks do not each try a server that has just failed
_QUOTED_CHARS = 600
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f]")


class Unavailable(Trouble):
    code = "MCP_UNAVAILABLE"


class _Start:
    """Runs in a thread of its own, so that it belongs to no task and outlives any one's deadline."""

    def __init__(self) -> None:
        self.over = Latch()
        self.link: Link | None = None
        self.problem = ""
        self.retry_at = float("inf")

    @property
    def is_spent(self) -> bool:
        return not self.link.transport.is_open if self.link else time.monotonic() >= self.retry_at

    def wait(self, deadline: Deadline) -> Link:
        while not self.over.wait(deadline):
            pass
        if self.link is None:
            raise Unavailable(self.problem)
        return self.link


class RemoteServer:
    def __init__(self, config: ServerConfig, client: Client) -> None:
        self.config, self._client = config, client
        self._cancellation = Cancellation()  # for the waits that belong to no task
        self._listed: list[Any] | None = None  # kept through restarts, as prompts are made of it
        self._lock = threading.Lock()
        self._start: _Start | None = None
        self._transport: Transport | None = None

    def start(self, seconds: float) -> _Start:
        with self._lock:
            if self._start is None or self._start.is_spent:
                start = _Start()
                threading.Thread(target=self._run, args=(start, seconds), daemon=True).start()
                self._start = start
            return self._start

    def listing(self, terms: Terms) -> list[Any]:
        if self._listed is None:
            self.start(terms.seconds).wait(terms.deadline)
        return self._listed or []

    def call(self, name: str, arguments: Mapping[str, Any], terms: Terms) -> Message:
        try:
            return self._call(name, arguments, terms)
        except Expired:
            return self._call(name, arguments, terms)

    def close(self) -> None:
        self._cancellation.cancel(interrupted())  # first, so that nothing starts after this
        with self._lock:
            transport = self._transport
        if transport:
            transport.close()

    def _call(self, name: str, arguments: Mapping[str, Any], terms: Terms) -> Message:
        link = self.start(terms.seconds).wait(terms.deadline)
        try:
            return link.call(name, arguments, terms)
        except Lost as lost:
            raise Lost(f"{lost}{self._last_words(link.transport)}") from None

    def _run(self, start: _Start, seconds: float) -> None:
        terms = Terms(Deadline(float("inf"), self._cancellation), seconds)
        try:
            link = self._connect(terms)
            if self._listed is None:
                self._listed = link.list_tools(terms)
            start.link = link
        except Exception as error:
            start.problem = str(error) if isinstance(error, Trouble) else as_failure(error).message
            if self._transport:
                self._transport.close()
                start.problem += self._last_words(self._transport)
            start.retry_at = time.monotonic() + _COOL_DOWN_SECONDS
        finally:
            start.over.open()

    def _connect(self, terms: Terms) -> Link:
        link = self._open(terms.deadline)
        try:
            link.negotiate(terms)
        except Lost:  # some older servers quit when their first message is not the handshake
            link.transport.close()
            link = self._open(terms.deadline)
            link.shake_hands(terms)
        return link

    def _open(self, deadline: Deadline) -> Link:
        target, _, max_bytes = self.config
        with self._lock:
            deadline.check()
            if isinstance(target, Address):
                self._transport = Http(target, max_bytes, self._client, self._cancellation)
            else:
                self._transport = Stdio(target, max_bytes)
            return Link(self._transport)

    def _last_words(self, transport: Transport) -> str:
        # Masked before it is cut or reflowed, either of which could disguise a secret.
        words = " ".join(self.config.mask.text(_CONTROLS.sub("", transport.last_words())).split())
        cut = "…" if len(words) > _QUOTED_CHARS else ""
        return codec.well_formed(f" Its log ends: {cut}{words[-_QUOTED_CHARS:]}") if words else ""
