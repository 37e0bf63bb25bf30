"""HTTP through urllib with our own handler: kept-alive connections, no redirects, our deadlines."""

from __future__ import annotations

import http.client
import socket
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from batchcode import __version__
from batchcode.net.dial import Route, dial, guard, route_to
from batchcode.net.fault import Fault, Remedy
from batchcode.net.framing import Framing
from batchcode.net.leash import Leash, Watch
from batchcode.values import NamedTuple

_BROKEN = (OSError, http.client.HTTPException, ValueError)
_DRAIN_SECONDS = 0.2
_BLOCK = 32768
# Some gateways refuse urllib's own User-Agent.
_HEADERS = {
    "User-Agent": f"batchcode/{__version__}",
    "Content-Type": "application/json",
    "Accept-Encoding": "identity",
}


class Post(NamedTuple):
    url: str
    headers: Mapping[str, str]
    body: bytes
    timeout: float  # for the whole response, or from one `Response.progress` to the next
    max_bytes: int
    method: str = "POST"


class Response:
    def __init__(self, connection: socket.socket, watch: Watch, max_bytes: int) -> None:
        """Waits for the head."""
        self._connection, self._watch, self._room = connection, watch, max_bytes
        self._framing, self._block = Framing(), b""
        while not self._framing.status:
            self._block = self._framing.feed(connection.recv(_BLOCK))
            if self._framing.broken and not self._framing.status:
                raise ConnectionResetError
        self.status, self.headers = self._framing.status, self._framing.headers

    @property
    def leaves_connection_fit(self) -> bool:
        return self._framing.done and self._framing.keeps_alive and not self._watch.expired

    def progress(self) -> None:
        """Real data came, as opposed to a heartbeat: the wait starts anew."""
        self._watch.extend()

    def take_turn(self) -> None:
        self._watch.take_turn()

    def spoil_connection(self) -> None:
        self._framing.keeps_alive = False

    def read_some(self) -> bytes:
        """The next bytes to arrive; empty at the end."""
        framing, block, self._block = self._framing, self._block, b""
        while not (block or framing.done or framing.broken):
            self._watch.leash.end_turn()
            try:
                block = framing.feed(self._connection.recv(_BLOCK))
            except OSError:
                framing.broken = True
            # Our own shutdown looks like the end of a body that has no length.
            framing.broken |= self._watch.expired and not block
        if framing.broken and not block:
            self._watch.leash.check()
            raise _stalled(self._watch, "STREAM_INTERRUPTED") if self._watch.expired else cut_off()
        self._room -= len(block)
        if self._room < 0:
            hint = "Raise --max-http-response-bytes if that size is expected."
            raise Fault("HTTP_SIZE_LIMIT", "The response is larger than allowed.", hint, Remedy.FAIL_TASK)
        return block

    def read_all(self) -> bytes:
        return b"".join(iter(self.read_some, b""))

    def drain(self) -> None:
        """Reads past a reply's end marker so that the connection can be kept, but does not wait long."""
        self._watch.extend(_DRAIN_SECONDS)
        try:
            while self.read_some():
                pass
        except Exception:  # the reply is whole and paid for; only the connection is lost
            pass


def cut_off() -> Fault:
    return Fault("STREAM_INTERRUPTED", "The reply ended early.", "Run the task again.", Remedy.RETRY)


def _stalled(watch: Watch, code: str) -> Fault:
    hint = "Raise --request-timeout-seconds for a slow model."
    return Fault(
        code, f"Timed out: the server sent no data for {watch.seconds:g} seconds.", hint, Remedy.RETRY
    )


class _Request(urllib.request.Request):
    post: Post
    watch: Watch
    route: Route
    connection: socket.socket | None = None

    def hang_up(self) -> None:
        self.watch.aborts_with(None)
        if self.connection:
            self.connection.close()

    def as_bytes(self) -> bytes:
        own = {name.title(): value for name, value in self.post.headers.items()}
        headers, target = {"Host": self.host, **_HEADERS, **own}, self.selector
        if not target.startswith("/"):
            target = "/" + target
        if self.route.proxy and not self.route.secure:
            headers.update(self.route.proxy.headers)
            target = self.full_url
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        head = f"{self.post.method} {target} HTTP/1.1\r\n{lines}Content-Length: {len(self.post.body)}\r\n\r\n"
        if not head.count("\r") == head.count("\n") == len(headers) + 3:
            raise ValueError  # a line break in a value, such as one that a server gave us to send back
        return head.encode("latin-1") + self.post.body


class _KeepAliveHandler(urllib.request.BaseHandler):
    def __init__(self) -> None:
        self.idle: dict[Route, list[socket.socket]] = {}

    def http_open(self, request: _Request) -> Response:
        try:
            request.connection = self.idle[request.route].pop()
        except (KeyError, IndexError):
            return self._send(request, self._connect(request))
        try:
            guard(request.connection, request.watch)
            return self._send(request, request.connection)
        except OSError:
            if request.watch.expired:
                raise
        request.hang_up()  # the server had closed it while it lay idle
        return self._send(request, self._connect(request))

    https_open = http_open

    def _connect(self, request: _Request) -> socket.socket:
        route = request.route
        try:
            request.connection = dial(route, request.watch)
        except _BROKEN as error:
            request.watch.leash.check()
            reason = "timed out" if request.watch.expired else getattr(error, "strerror", None) or "no answer"
            through = f" through the proxy {route.proxy.host}" if route.proxy else ""
            cause = f"No connection to {route.host}:{route.port}{through}: {reason}."
            hint = "Check the url and the network; `batchcode doctor --probe` tests each stage."
            raise Fault("API_NETWORK_ERROR", cause, hint, Remedy.RECONNECT) from None
        return request.connection

    def _send(self, request: _Request, connection: socket.socket) -> Response:
        try:
            connection.sendall(request.as_bytes())
        except OSError:  # a server may refuse a large request, and hang up, before it has all of it
            refusal = Response(connection, request.watch, request.post.max_bytes)
            refusal.spoil_connection()
            return refusal
        return Response(connection, request.watch, request.post.max_bytes)


class Client:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self._handler = _KeepAliveHandler()
        self._opener = urllib.request.OpenerDirector()  # bare: it has no handler that would follow a redirect
        self._opener.add_handler(self._handler)

    @contextmanager
    def open(self, post: Post, leash: Leash) -> Iterator[Response]:
        request, response = _Request(post.url, origin_req_host=""), None
        request.post, request.route = post, route_to(post.url)
        with Watch(leash, post.timeout) as request.watch:
            try:
                response = self._begin(request)
                yield response
            finally:
                request.watch.aborts_with(None)
                if response and response.leaves_connection_fit and request.connection:
                    self._handler.idle.setdefault(request.route, []).append(request.connection)
                else:
                    request.hang_up()
                if request.watch.expired:  # after a change of network, every idle connection is as dead
                    for stale in self._handler.idle.pop(request.route, ()):
                        stale.close()

    def _begin(self, request: _Request) -> Response:
        try:
            response: Response = self._opener.open(request)
        except _BROKEN:
            request.watch.leash.check()
            if request.watch.expired:
                raise _stalled(request.watch, "API_NETWORK_ERROR") from None
            cause = f"{request.route.host} closed the connection without an HTTP response."
            raise Fault("API_NETWORK_ERROR", cause, "Check the url and the network.", Remedy.RETRY) from None
        return response

    def close(self) -> None:
        for connections in list(self._handler.idle.values()):
            while connections:
                connections.pop().close()
