"""Implements MCP's streamable HTTP transport: each message is a POST, answered by JSON or by events."""

import time
from collections.abc import Iterator
from contextlib import suppress

from batchcode import codec
from batchcode.deadline import Cancellation, Deadline
from batchcode.failure import Failure
from batchcode.net.fault import Fault, Remedy, remedy_for
from batchcode.net.http import Client, Post, Response
from batchcode.net.sse import EventStream
from batchcode.tools.mcp import protocol
from batchcode.tools.mcp.config import NO_OLD_SSE, Address
from batchcode.tools.mcp.param_headers import header_value
from batchcode.tools.mcp.protocol import (
    MODERN,
    ConnectionLost,
    McpError,
    Message,
    RequestRejected,
    RequestTimedOut,
    SessionExpired,
)
from batchcode.tools.mcp.transport import RequestOptions

_CLOSE_SECONDS = 0.3
_NOTIFY_SECONDS = 1
_SHORTEST_PAUSE = 0.05  # so that `retry: 0` cannot make us spin
_MOST_FAILED_RESUMES = 3  # in a row
_CREDENTIALS = "Give it a valid token in its headers; there is no OAuth login."
_ADDRESS = f"Check its url. {NO_OLD_SSE}"
_ADVICE = {401: _CREDENTIALS, 403: _CREDENTIALS, 404: _ADDRESS, 405: _ADDRESS}


class HttpTransport:
    """An HttpTransport exchanges messages with an MCP server at a URL, and keeps its session ID."""

    def __init__(self, address: Address, max_bytes: int, client: Client, cancellation: Cancellation) -> None:
        self.revision: str | None = None
        self.is_open = True
        self._address, self._max_bytes, self._client = address, max_bytes, client
        self._cancellation = cancellation  # for cancel(), which runs after a task's deadline
        self._session = ""

    def exchange(self, request: Message, options: RequestOptions) -> Message:
        # One timeout for all of the request's connections, and the pauses between them.
        timeout = Deadline(options.seconds, options.deadline.cancellation)
        _restart(timeout, options)
        try:
            return self._follow(request, options, timeout)
        except Failure:
            options.deadline.check()
            if time.monotonic() < timeout.at:
                raise
            raise RequestTimedOut(options.seconds) from None

    def notify(self, message: Message, options: RequestOptions) -> None:
        try:
            with self._client.open(self._post(message, options), options.deadline) as response:
                response.drain()  # the status is ignored: a real problem fails the next request too
        except Fault as fault:
            raise ConnectionLost(fault.cause) from None

    def cancel(self, number: int) -> None:
        if self.revision != MODERN:  # in that revision, closing the connection cancels the request
            options = RequestOptions(Deadline(_NOTIFY_SECONDS, self._cancellation), _NOTIFY_SECONDS)
            with suppress(McpError, Failure):
                self.notify(protocol.notification("cancelled", requestId=number), options)

    def log_tail(self) -> str:
        return ""

    def close(self) -> None:
        self.is_open = False
        if self._session:
            # This deadline ignores self._cancellation, which has fired by now.
            options = RequestOptions(Deadline(_CLOSE_SECONDS), _CLOSE_SECONDS)
            delete = self._post({}, options)._replace(body=b"", method="DELETE")
            with suppress(Failure), self._client.open(delete, options.deadline):
                self._session = ""

    def _post(self, message: Message, options: RequestOptions) -> Post:
        headers = {**self._address.headers, "Accept": "application/json, text/event-stream"}
        if self.revision:
            headers["MCP-Protocol-Version"] = self.revision
        if self._session:
            headers["Mcp-Session-Id"] = self._session
        if self.revision == MODERN and "method" in message:
            headers |= {"Mcp-Method": message["method"], **options.param_headers}
            if "name" in message["params"]:
                headers["Mcp-Name"] = header_value(message["params"]["name"])
        return Post(self._address.url, headers, codec.encode(message), options.seconds, self._max_bytes)

    def _resumption(self, last_id: bytes, options: RequestOptions) -> Post:
        post = self._post({}, options)
        own = {"Accept": "text/event-stream", "Last-Event-ID": last_id.decode("latin-1")}
        return post._replace(headers={**post.headers, **own}, body=b"", method="GET")

    def _follow(self, request: Message, options: RequestOptions, timeout: Deadline) -> Message:
        """Posts the request once, then resumes its stream of events until the answer comes."""
        post, stream, failed_resumes = self._post(request, options), EventStream(), 0
        while True:
            try:
                with self._client.open(post, timeout) as response:
                    if post.method == "GET":
                        self._check_resumed(response)
                    elif response.status >= 300:
                        raise self._rejection(response, request)
                    elif request["method"] == "initialize":
                        self._session = response.headers.get("mcp-session-id", "")
                    if _is_stream(response):
                        failed_resumes = 0
                    for message in _messages(response, stream):
                        if protocol.response_id(message) == request["id"]:
                            response.drain()
                            return message
                        if protocol.progress_id(message) == request["id"]:
                            _restart(timeout, options)
                            response.progress()
                        elif reply := protocol.reply_to(message):
                            self.notify(reply, options)
                cause = f"Its HTTP {response.status} response ended without an MCP answer."
            except Fault as fault:
                if fault.code == "HTTP_SIZE_LIMIT":
                    raise McpError("Its answer is larger than max_http_response_bytes.") from None
                cause = fault.cause
            if not stream.last_id or self.revision == MODERN or failed_resumes == _MOST_FAILED_RESUMES:
                raise ConnectionLost(cause)
            timeout.sleep(max(stream.retry_seconds, _SHORTEST_PAUSE))
            post = self._resumption(stream.last_id, options)
            stream = EventStream(stream.last_id, stream.retry_seconds)
            failed_resumes += 1  # until it proves to be a stream

    def _check_resumed(self, response: Response) -> None:
        if (status := response.status) < 300:
            return
        cause = f"It closed the stream, and answered HTTP {status} when asked to resume it."
        if (remedy := remedy_for(status)) != Remedy.FAIL_TASK:
            raise Fault("API_HTTP_ERROR", cause, "", remedy)
        if self._session and status == 404:
            self.is_open = False
        raise ConnectionLost(cause)  # not SessionExpired, which would have the call made again

    def _rejection(self, response: Response, request: Message) -> RequestRejected:
        status, body = response.status, response.read_all()
        message = next(iter(protocol.messages_in(body)), {})
        error = protocol.object_in(message.get("error"))
        detail = f": {error['message']}" if error.get("message") else "."
        # The rule is 404, but many servers say 400 for a session that they do not know.
        if self._session and status in (400, 404) and protocol.response_id(message) != request["id"]:
            self.is_open = False
            return SessionExpired(f"It ended the session with HTTP {status}{detail}")
        redirected = "Redirects are not followed; give the final url."
        advice = redirected if status < 400 else _ADVICE.get(status, "")
        if status in (404, 405) and error:
            advice = ""
        return RequestRejected(f"It answered HTTP {status}{detail} {advice}".rstrip(), error)


def _restart(timeout: Deadline, options: RequestOptions) -> None:
    timeout.at = min(options.deadline.at, time.monotonic() + options.seconds)


def _is_stream(response: Response) -> bool:
    return "text/event-stream" in response.headers.get("content-type", "").lower()


def _messages(response: Response, stream: EventStream) -> Iterator[Message]:
    if not _is_stream(response):
        yield from protocol.messages_in(response.read_all())
        return
    for block in iter(response.read_some, b""):
        for data in stream.feed(block):
            if data.startswith((b"/", b"http")):  # the old transport's first event: where to post
                raise McpError(NO_OLD_SSE)
            yield from protocol.messages_in(data)
    yield from protocol.messages_in(stream.unfinished())
