"""Makes one model call, without retries, in the protocol that the settings choose."""

import re
from collections.abc import Callable
from typing import Any

from batchcode import codec
from batchcode.context.exchange import Reply
from batchcode.deadline import Deadline
from batchcode.net.fault import Fault, Remedy
from batchcode.net.http import Client, Post, Response, cut_off
from batchcode.net.sse import EventStream
from batchcode.providers.errors import http_fault, malformed, reported_fault
from batchcode.providers.wire import UNFINISHED, Adapter, Assembler, as_list
from batchcode.settings.loading import load_object
from batchcode.settings.merge import Effective
from batchcode.settings.protocols import PROTOCOLS

_RETRYABLE_REASONS = ("error", "aborted", "insufficient_system_resource")  # finish reasons worth a retry
_MESSAGE_CHARS = 700


def adapter_for(effective: Effective) -> Adapter:
    adapter: Adapter = load_object(PROTOCOLS[effective.protocol].code)(effective)
    return adapter


class ReplyReader:
    """A ReplyReader parses a response body as JSON or SSE by its content, as servers mislabel both."""

    def __init__(self, assembler: Assembler) -> None:
        self.assembler = assembler
        self._stream: EventStream | None = None
        self._document = bytearray()

    def feed(self, block: bytes) -> bool:
        """Returns whether the bytes held a data event."""
        if self._stream is None:
            self._document += block
            if bytes(self._document[:65536]).lstrip(b" \t\r\n\xef\xbb\xbf")[:1] in (b"", b"{", b"[", b"<"):
                return False
            self._stream, block = EventStream(), bytes(self._document)
        progressed = False
        for data in self._stream.feed(block):
            if not self.assembler.ended:
                progressed |= self._take(data)
        return progressed

    def _take(self, data: bytes) -> bool:
        if data == b"[DONE]":
            return self._take_other(data)
        try:
            event = codec.parse_tolerantly(data)
        except ValueError:
            return self._take_other(data.strip())
        return isinstance(event, dict) and self.assembler.take(event)

    def _take_other(self, data: bytes) -> bool:
        if b"\n" in data:  # events with no blank line between them
            return sum(map(self._take, data.split(b"\n"))) > 0
        if data.startswith(b"{"):
            raise malformed("an event is not JSON")
        self.assembler.ended = data == b"[DONE]"
        return False

    def finish(self) -> Reply:
        """Returns the reply, once the body or the assembler has ended."""
        if self._stream is None:
            self.assembler.take_document(self._parse_document())
        elif not self.assembler.ended:
            try:
                self._take(self._stream.unfinished())
            except Fault:
                raise cut_off() from None
        reply = self.assembler.reply()
        if reply.cut == UNFINISHED:
            raise cut_off()
        if reply.cut in _RETRYABLE_REASONS:
            cause = f"The provider gave up on the reply: {reply.cut}."
            raise Fault("MODEL_INCOMPLETE", cause, "Try again later.", Remedy.RETRY)
        return reply

    def _parse_document(self) -> dict[str, Any]:
        if not self._document.strip():
            raise cut_off()
        try:
            document = next(iter(as_list(codec.parse_tolerantly(bytes(self._document)))), None)
        except ValueError:
            document = None
        if not isinstance(document, dict):
            raise malformed("it is not a JSON object")
        if document.get("error"):
            raise reported_fault(document)
        return document


class Attempt:
    """An Attempt makes one HTTP request to a model. After a failure, `so_far` returns what did arrive."""

    def __init__(self, adapter: Adapter, body: bytes) -> None:
        self._adapter, self._body = adapter, body
        self._reader = ReplyReader(adapter.assembler())
        self.answered = False  # the server sent an HTTP response
        self.began = False  # the model sent data, so the attempt is paid for

    def so_far(self) -> Reply:
        return self._reader.assembler.reply()

    def text_so_far(self) -> str:
        return self._reader.assembler.text()

    def run(self, client: Client, deadline: Deadline, on_data: Callable[[], None]) -> Reply:
        settings, headers = self._adapter.settings, self._adapter.headers()
        limits = settings.request_timeout_seconds, settings.max_http_response_bytes
        try:
            with client.open(Post(settings.url, headers, self._body, *limits), deadline) as response:
                self.answered = True
                if response.status != 200:
                    raise http_fault(response.status, response.headers, _error_body(response))
                return self._read(response, on_data)
        except Fault as fault:
            fault.cause = redacted(fault.cause, self._adapter.effective.secrets)
            raise

    def _read(self, response: Response, on_data: Callable[[], None]) -> Reply:
        reader = self._reader
        while not reader.assembler.ended:
            try:
                block = response.read_some()
            except Fault as fault:
                if fault.remedy is not Remedy.RETRY or self.so_far().cut == UNFINISHED:
                    raise
                return reader.finish()  # only the end marker is missing
            if not block:
                break
            if reader.feed(block):
                self.began = True
                response.progress()
                on_data()
        response.drain()
        return reader.finish()


def _error_body(response: Response) -> bytes:
    try:
        return response.read_all()
    except Fault:
        return b""  # the status says enough


def redacted(cause: str, secrets: tuple[str, ...]) -> str:
    """Returns an error's text as one short sentence with the secrets hidden."""
    for secret in secrets:
        # A short placeholder such as "x" is hidden only where it stands alone, or no word would be left whole.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<![\w-]){re.escape(secret)}(?![\w-])"
        cause = re.sub(pattern, "[key]", cause)
    cause = codec.one_line(codec.well_formed(cause), _MESSAGE_CHARS)
    return cause if cause.endswith((".", "!", "?", "…")) else cause + "."
