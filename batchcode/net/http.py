"""HTTP through urllib with our own handler: kept-alive connections, no redirects, our deadlines."""

from __future__ import annotations

import http.client
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from batchcode import __version__
from batchcode.net.dial import Route, dial, guard, route_to
from batchcode.net.fault import Fault, Remedy
from batchcode.net.leash import Leash, Watch

_BROKEN = (OSError, http.client.HTTPException, ValueError)
_DRAIN_SECONDS = 0.2
# Some gateways refuse urllib's own User-Agent.
_HEADERS = {"User-Agent": f"batchcode/{__version__}", "Content-Type": "application/json"}


class Post(NamedTuple):
    url: str
    headers: Mapping[str, str]
    body: bytes
    timeout: float  # for the whole response, or from one `Response.progress` to the next
    max_bytes: int


class Response:
    def __init__(self, raw: http.client.HTTPResponse, post: Post, watch: Watch) -> None:
        self.status = raw.status
        self.headers = {name.lower(): value for name, value in raw.getheaders()}
        self.exhausted = False
        self._raw, self._watch, self._room = raw, watch, post.max_bytes

    def progress(self) -> None:
        """Real data came, as opposed to a heartbeat: the wait starts anew."""
        self._watch.extend()

    def read_some(self) -> bytes:
        """The next bytes to arrive; empty at the end."""
        try:
            block = self._raw.read1(65536)
            broken = not block and bool(self._raw.length)
        except _BROKEN:
            block, broken = b"", True
        if broken or (not block and self._watch.expired):
            self._watch.leash.check()
            raise _stalled(self._watch, "STREAM_INTERRUPTED") if self._watch.expired else cut_off()
        self._room -= len(block)
        if self._room < 0:
            hint = "Raise --max-http-response-bytes if that size is expected."
            raise Fault("HTTP_SIZE_LIMIT", "The response is larger than allowed.", hint, Remedy.FAIL_TASK)
        self.exhausted = not block
        return block

    def read_all(self) -> bytes:
        return b"".join(iter(self.read_some, b""))

    def drain(self) -> None:
        """Reads past a reply's end marker so that the connection can be kept, but does not wait long."""
        self._watch.extend(_DRAIN_SECONDS)
        try:
            while not self.exhausted:
                self.read_some()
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
    watch: Watch
    route: Route
    connection: http.client.HTTPConnection | None = None

    def hang_up(self) -> None:
        self.watch.aborts_with(None)
        if self.connection:
            self.connection.close()


class _KeepAliveHandler(urllib.request.BaseHandler):
    def __init__(self) -> None:
        self.idle: dict[Route, list[http.client.HTTPConnection]] = {}

    def http_open(self, request: _Request) -> http.client.HTTPResponse:
        try:
            request.connection = self.idle[request.route].pop()
        except (KeyError, IndexError):
            return self._send(request, self._connect(request))
        try:
            guard(request.connection.sock, request.watch)
            return self._send(request, request.connection)
        except OSError:
            if request.watch.expired:
                raise
        request.hang_up()  # the server had closed it while it lay idle
        return self._send(request, self._connect(request))

    https_open = http_open

    def _connect(self, request: _Request) -> http.client.HTTPConnection:
        route = request.route
        request.connection = http.client.HTTPConnection(route.host, route.port)
        try:
            request.connection.sock = dial(route, request.watch)
        except _BROKEN as error:
            request.watch.leash.check()
            reason = "timed out" if request.watch.expired else getattr(error, "strerror", None) or "no answer"
            through = f" through the proxy {route.proxy.host}" if route.proxy else ""
            cause = f"No connection to {route.host}:{route.port}{through}: {reason}."
            hint = "Check the url and the network; `batchcode doctor --probe` tests each stage."
            raise Fault("API_NETWORK_ERROR", cause, hint, Remedy.RECONNECT) from None
        return request.connection

    def _send(self, request: _Request, connection: http.client.HTTPConnection) -> http.client.HTTPResponse:
        headers, target = {"Host": request.host, **request.unredirected_hdrs}, request.selector or "/"
        if request.route.proxy and not request.route.secure:
            headers.update(request.route.proxy.headers)
            target = request.full_url
        connection.request(request.get_method(), target, request.data, headers)
        return connection.getresponse()


class Client:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self._handler = _KeepAliveHandler()
        self._opener = urllib.request.OpenerDirector()  # bare: it has no handler that would follow a redirect
        self._opener.add_handler(self._handler)

    @contextmanager
    def open(self, post: Post, leash: Leash, method: str = "POST") -> Iterator[Response]:
        request = _Request(post.url, post.body, method=method)
        request.unredirected_hdrs = {
            **_HEADERS,
            **{name.title(): value for name, value in post.headers.items()},
        }
        request.route = route_to(post.url)
        reusable = False
        with Watch(leash, post.timeout) as request.watch:
            try:
                with self._begin(request) as raw:
                    response = Response(raw, post, request.watch)
                    try:
                        yield response
                    finally:
                        request.watch.aborts_with(None)
                        reusable = response.exhausted and not raw.will_close and not request.watch.expired
            finally:
                if reusable and request.connection:
                    self._handler.idle.setdefault(request.route, []).append(request.connection)
                else:
                    request.hang_up()
                if request.watch.expired:  # after a change of network, every idle connection is as dead
                    for stale in self._handler.idle.pop(request.route, ()):
                        stale.close()

    def _begin(self, request: _Request) -> http.client.HTTPResponse:
        try:
            response: http.client.HTTPResponse = self._opener.open(request)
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
