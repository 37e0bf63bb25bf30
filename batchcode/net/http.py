"""Sends HTTP through urllib and http.client, with kept-alive connections, our deadlines and no redirects."""

import functools
import http.client
import socket
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from types import SimpleNamespace
from typing import Any, NamedTuple

from batchcode import __version__
from batchcode.deadline import Deadline, Wait
from batchcode.failure import Failure
from batchcode.net.connect import Route, guard, is_quiet, open_route, route_to
from batchcode.net.fault import Fault, Remedy

_BROKEN = (OSError, http.client.HTTPException, ValueError)
_DRAIN_SECONDS = 0.2
_BLOCK = 32768
_CODINGS = ("gzip", "x-gzip", "deflate", "br", "zstd")  # some gateways compress whatever is asked
_LAST_CHUNK = b"\r\n0\r\n\r\n"
# Some gateways refuse urllib's own User-Agent.
_HEADERS = {
    "User-Agent": f"batchcode/{__version__}",
    "Content-Type": "application/json",
    "Accept-Encoding": "identity",
}


class Upload(NamedTuple):
    """Holds a request's body that is too large for memory."""

    size: int
    blocks: Callable[[], Iterator[bytes]]


class Post(NamedTuple):
    """Holds one HTTP request, with its limits."""

    url: str
    headers: Mapping[str, str]
    body: bytes | Upload
    timeout: float  # for the whole response, or from one `Response.progress` to the next
    max_bytes: int
    method: str = "POST"
    on_sent: Callable[[], None] = lambda: None


class Response:
    """Reads the body of an HTTP response, and raises Fault for a cut, a stall or too many bytes."""

    def __init__(self, connection: socket.socket, wait: Wait, max_bytes: int, reusable: bool) -> None:
        self._wait, self._room, self._reusable, self._ended = wait, max_bytes, reusable, False
        reader: Any = connection.makefile("rb", _BLOCK)
        source: Any = SimpleNamespace(makefile=lambda _mode: reader)
        # http.client passes over 100 Continue, but not 102 or 103. Dropping one would close the reader.
        self._heads: list[http.client.HTTPResponse] = []
        try:
            while reader.peek(1).startswith((b"\r", b"\n")):  # after the last body; a retry would pay twice
                reader.read(1)
            has_all = reader.peek(1).endswith(_LAST_CHUNK)
            while not self._heads or self._heads[-1].status < 200:
                self._heads.append(http.client.HTTPResponse(source))
                self._heads[-1].begin()
        except BaseException:
            self.close()
            reader.close()
            raise
        self._http, self.status = self._heads[-1], self._heads[-1].status
        # A busy process finds whole streams waiting, and `read1` would hand over one tiny chunk a call.
        self._read: Callable[[int], bytes] = self._http.read if has_all else self._http.read1
        if (coding := self._http.getheader("Content-Encoding", "").strip().lower()) in _CODINGS:
            from batchcode.net.compression import Decompressor

            self._read = Decompressor(self._read, coding).read

    @property
    def headers(self) -> dict[str, str]:
        return {name.lower(): value.strip() for name, value in self._http.getheaders()}

    @property
    def leaves_connection_fit(self) -> bool:
        return self._ended and self._reusable and not (self._http.will_close or self._wait.expired)

    def progress(self, seconds: float | None = None) -> None:
        """Starts the timeout anew, or one of this length, because the server has shown that it is at work."""
        self._wait.extend(seconds)

    def read_some(self) -> bytes:
        """Returns the next bytes to arrive, or none at the end."""
        try:
            block = self._read(_BLOCK)
            # Our own shutdown looks like the end of a body that has no length.
            if not block and (self._http.length or (self._wait.expired and self._http.will_close)):
                raise ConnectionResetError
        except _BROKEN:
            self._reusable = False
            self._wait.deadline.check()
            raise (_stalled(self._wait, "STREAM_INTERRUPTED") if self._wait.expired else cut_off()) from None
        self._ended, self._room = not block, self._room - len(block)
        if self._room < 0:
            hint = "Raise --max-http-response-bytes if that size is expected."
            raise Fault("HTTP_SIZE_LIMIT", "The response is larger than allowed.", hint, Remedy.FAIL_TASK)
        return block

    def read_all(self) -> bytes:
        return b"".join(iter(self.read_some, b""))

    def drain(self) -> None:
        """Reads past a reply's end marker so that the connection can be kept, but does not wait long."""
        self._wait.extend(_DRAIN_SECONDS)
        try:
            self.read_all()
        except Failure:  # the reply is whole and paid for; only the connection is lost
            pass

    def close(self) -> None:
        for head in self._heads:
            with suppress(ValueError):  # a later one has closed their reader
                head.close()


def cut_off() -> Fault:
    return Fault("STREAM_INTERRUPTED", "The reply ended early.", "Resume later.", Remedy.RETRY)


def _stalled(wait: Wait, code: str) -> Fault:
    hint = "Raise --request-timeout-seconds for a slow model."
    cause = f"Timed out: the server sent no data for {wait.seconds:g} seconds."
    return Fault(code, cause, hint, Remedy.RETRY)


@functools.lru_cache(maxsize=1024)  # a batch's requests differ in their length alone
def _head(method: str, target: str, headers: tuple[tuple[str, str], ...], length: int) -> bytes:
    own = {name.title(): text for name, text in headers}
    # It gets no socket: it would close one that the watchdog may be shutting down, and send twice.
    writer, parts = http.client.HTTPConnection(""), list[bytes]()
    writer.sock = SimpleNamespace(sendall=parts.append)
    writer.request(method, target, headers={"Host": "", **_HEADERS, **own, "Content-Length": str(length)})
    return b"".join(parts)


class _Request(urllib.request.Request):
    """Stays with its connection for one post after another, which spares parsing the URL each time."""

    post: Post
    wait: Wait
    route: Route
    connection: socket.socket | None = None

    def is_connected(self) -> bool:
        return self.connection is not None and is_quiet(self.connection)

    def hang_up(self) -> None:
        if self.connection:
            self.connection.close()

    def send(self, connection: socket.socket) -> Response:
        post, route, reusable = self.post, self.route, True
        target = self.selector if self.selector.startswith("/") else f"/{self.selector}"
        headers = (("Host", self.host), *post.headers.items())
        if route.proxy and not route.secure:
            headers, target = headers + route.proxy.headers, self.full_url
        body = post.body
        head = _head(post.method, target, headers, len(body) if isinstance(body, bytes) else body.size)
        try:
            for block in (head + body,) if isinstance(body, bytes) else chain([head], body.blocks()):
                connection.sendall(block)
                self.wait.extend()
            post.on_sent()
        except OSError:  # a server may refuse a large request, and hang up, before it has all of it
            reusable = False
        return Response(connection, self.wait, post.max_bytes, reusable)


class _KeepAliveHandler(urllib.request.BaseHandler):
    def __init__(self, most_idle: float) -> None:
        self._most_idle = most_idle
        self.idle: dict[Route, list[_Request]] = {}

    def request_to(self, url: str) -> _Request:
        """Returns a finished request that still has its connection, or else a new one."""
        route = route_to(url)
        try:
            while not (request := self.idle[route].pop()).is_connected():
                request.hang_up()  # the server has closed it while it lay idle
        except LookupError:
            request = _Request(url, origin_req_host="")
            request.route = route
        if request.full_url != url:
            request.full_url = url
        return request

    def keep(self, request: _Request) -> None:
        del request.post  # which may be large
        if len(idle := self.idle.setdefault(request.route, [])) < self._most_idle:
            idle.append(request)
        else:
            request.hang_up()

    def http_open(self, request: _Request) -> Response:
        """Sends the request once. The server may have got it, so only the caller can decide to send it again."""
        if request.connection:
            guard(request.connection, request.wait)
        return request.send(request.connection or self._connect(request))

    https_open = http_open

    def _connect(self, request: _Request) -> socket.socket:
        route = request.route
        try:
            request.connection = open_route(route, request.wait)
        except _BROKEN as error:
            request.wait.deadline.check()
            reason = "timed out" if request.wait.expired else getattr(error, "strerror", None) or "no answer"
            through = f" through the proxy {route.proxy.host}" if route.proxy else ""
            cause = f"No connection to {route.host}:{route.port}{through}: {reason}."
            hint = "Check the url and the network; `batchcode doctor --probe` tests each stage."
            raise Fault("API_NETWORK_ERROR", cause, hint, Remedy.RECONNECT) from None
        return request.connection


class Client:
    """Sends requests over kept-alive connections. Threads may share it."""

    def __init__(self, most_idle: float = float("inf")) -> None:
        """`most_idle` bounds the connections that are kept to each server."""
        self._handler = _KeepAliveHandler(most_idle)
        self._opener = urllib.request.OpenerDirector()  # bare: it has no handler that would follow a redirect
        self._opener.add_handler(self._handler)

    @contextmanager
    def open(self, post: Post, deadline: Deadline) -> Iterator[Response]:
        with Wait(deadline, post.timeout) as wait:
            request, response = self._handler.request_to(post.url), None
            request.post, request.wait = post, wait
            try:
                response = self._begin(request)
                yield response
            finally:
                wait.aborts_with(None)
                if response:
                    response.close()
                if response and response.leaves_connection_fit:
                    self._handler.keep(request)
                else:
                    request.hang_up()
                if wait.expired:  # after a change of network, every idle connection is as dead
                    for stale in self._handler.idle.pop(route_to(post.url), ()):
                        stale.hang_up()

    def _begin(self, request: _Request) -> Response:
        try:
            response: Response = self._opener.open(request)
        except _BROKEN:
            request.wait.deadline.check()
            if request.wait.expired:
                raise _stalled(request.wait, "API_NETWORK_ERROR") from None
            cause = f"{request.route.host} closed the connection without an HTTP response."
            raise Fault("API_NETWORK_ERROR", cause, "Check the url and the network.", Remedy.RETRY) from None
        return response

    def close(self) -> None:
        for requests in list(self._handler.idle.values()):
            while requests:
                requests.pop().hang_up()
