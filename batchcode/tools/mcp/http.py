"""A server at a URL: each message is a POST, answered by JSON or by a stream of events."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing, suppress

from batchcode import codec
from batchcode.deadline import Cancellation, Deadline
from batchcode.failure import Failure
from batchcode.net.fault import Fault
from batchcode.net.http import Client, Post, Response
from batchcode.net.sse import EventStream
from batchcode.tools.mcp import protocol
from batchcode.tools.mcp.config import NO_OLD_SSE, Address
from batchcode.tools.mcp.mirror import header_value
from batchcode.tools.mcp.protocol import MODERN, Expired, Lost, Message, Rejected, TimedOut, Trouble
from batchcode.tools.mcp.transport import Terms

_FAREWELL_SECONDS = 0.3
_NOTICE_SECONDS = 1
_CREDENTIALS = "Give it a valid token in its headers; there is no OAuth login."
_ADDRESS = f"Check its url. {NO_OLD_SSE}"
_ADVICE = {401: _CREDENTIALS, 403: _CREDENTIALS, 404: _ADDRESS, 405: _ADDRESS}


class Http:
    def __init__(self, address: Address, max_bytes: int, client: Client, cancellation: Cancellation) -> None:
        self.revision: str | None = None
        self.is_open = True
        self._address, self._max_bytes, self._client = address, max_bytes, client
        self._cancellation = (
            cancellation  # for notices, which are due just when a task's own deadline has passed
        )
        self._session = ""

    def exchange(self, request: Message, terms: Terms) -> Message:
        if terms.repeatable:
            return self._exchange(self._client, request, terms)
        # A kept connection that breaks looks like one that was closed while idle, and is tried again.
        with closing(Client()) as fresh:
            return self._exchange(fresh, request, terms)

    def notify(self, message: Message, terms: Terms) -> None:
        try:
            with self._client.open(self._post(message, terms), terms.deadline) as response:
                response.drain()  # a server that minds a refused notice says so at the next request
        except Fault as fault:
            raise Lost(fault.cause) from None

    def cancel(self, number: int) -> None:
        if self.revision != MODERN:  # there, hanging up has said it
            terms = Terms(Deadline(_NOTICE_SECONDS, self._cancellation), _NOTICE_SECONDS)
            with suppress(Trouble, Failure):
                self.notify(protocol.notification("cancelled", requestId=number), terms)

    def last_words(self) -> str:
        return ""

    def close(self) -> None:
        self.is_open = False
        if self._session:
            terms = Terms(
                Deadline(_FAREWELL_SECONDS), _FAREWELL_SECONDS
            )  # the server's own is cancelled by now
            farewell = self._post({}, terms)._replace(body=b"", method="DELETE")
            with suppress(Failure), self._client.open(farewell, terms.deadline):
                self._session = ""

    def _post(self, message: Message, terms: Terms) -> Post:
        headers = {**self._address.headers, "Accept": "application/json, text/event-stream"}
        if self.revision:
            headers["MCP-Protocol-Version"] = self.revision
        if self._session:
            headers["Mcp-Session-Id"] = self._session
        if self.revision == MODERN and "method" in message:
            headers |= {"Mcp-Method": message["method"], **terms.mirrored}
            if "name" in message["params"]:
                headers["Mcp-Name"] = header_value(message["params"]["name"])
        return Post(self._address.url, headers, codec.encode(message), terms.seconds, self._max_bytes)

    def _exchange(self, client: Client, request: Message, terms: Terms) -> Message:
        heard = time.monotonic()
        try:
            with client.open(self._post(request, terms), terms.deadline) as response:
                if response.status >= 300:
                    raise self._rejection(response, request)
                if request["method"] == "initialize":
                    self._session = response.headers.get("mcp-session-id", "")
                for message in _messages(response):
                    if protocol.answered(message) == request["id"]:
                        response.drain()
                        return message
                    if protocol.progressed(message) == request["id"]:
                        heard = time.monotonic()
                        response.progress()
                    elif reply := protocol.reply_to(message):
                        self.notify(reply, terms)
        except Fault as fault:
            if fault.code == "HTTP_SIZE_LIMIT":
                raise Trouble("Its answer is larger than max_http_response_bytes.") from None
            late = time.monotonic() - heard >= terms.seconds
            raise (TimedOut(terms.seconds) if late else Lost(fault.cause)) from None
        raise Lost(f"Its HTTP {response.status} response ended without an MCP answer.")

    def _rejection(self, response: Response, request: Message) -> Rejected:
        status, body = response.status, response.read_all()
        message = next(iter(protocol.messages_in(body)), {})
        error = protocol.object_in(message.get("error"))
        said = f": {error['message']}" if error.get("message") else "."
        # The rule is 404, but many servers say 400 for a session that they do not know.
        if self._session and status in (400, 404) and protocol.answered(message) != request["id"]:
            self.is_open = False
            return Expired(f"It ended the session with HTTP {status}{said}")
        advice = (
            "Redirects are not followed; give the final url." if status < 400 else _ADVICE.get(status, "")
        )
        if status in (404, 405) and error:
            advice = ""
        return Rejected(f"It answered HTTP {status}{said} {advice}".rstrip(), error)


def _messages(response: Response) -> Iterator[Message]:
    if "text/event-stream" not in response.headers.get("content-type", "").lower():
        yield from protocol.messages_in(response.read_all())
        return
    stream = EventStream()
    for block in iter(response.read_some, b""):
        for data in stream.feed(block):
            if data.startswith((b"/", b"http")):  # the old transport's first event: where to post
                raise Trouble(NO_OLD_SSE)
            yield from protocol.messages_in(data)
    yield from protocol.messages_in(stream.unfinished())
