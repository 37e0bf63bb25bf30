"""Speaks MCP over a pair of streams, a message on each line. Each tool call gets a thread."""

import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

from batchcode import codec
from batchcode.failure import as_failure, no_thread
from batchcode.serve import protocol
from batchcode.serve.call import PendingCall
from batchcode.serve.protocol import Json, ProtocolError, RpcRequest
from batchcode.serve.service import Service

MAX_MESSAGE_BYTES = 64 << 20
_SAVING_SECONDS = 30
_PARTING_SECONDS = 2  # for the last responses, which the host may no longer be reading


class Server:
    """Reads a host's requests, and answers each through the service."""

    def __init__(self, service: Service, source: BinaryIO, write: Callable[[bytes], object]) -> None:
        self._service, self._source, self._write = service, source, write
        self._initialized = False
        self._calls: dict[str | int, PendingCall] = {}
        # A host that is slow to read holds up only this thread, never a batch or a cancellation.
        self._outbox: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._deliver, daemon=True)
        self._threads: list[threading.Thread] = []

    def serve(self) -> None:
        """Serves until the source ends or KeyboardInterrupt, which is raised once the batches are saved."""
        self._writer.start()
        try:
            while line := self._source.readline(MAX_MESSAGE_BYTES + 1):
                self._receive(line)
            self._close()
        except BaseException:  # also a signal that follows the end of input closely
            self._close()
            raise

    def _close(self) -> None:
        self._service.close(time.monotonic() + _SAVING_SECONDS)
        deadline = time.monotonic() + _PARTING_SECONDS
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(deadline - time.monotonic())
        self._service.close(time.monotonic() + _SAVING_SECONDS)  # those that the last calls began meanwhile
        self._outbox.put(None)
        self._writer.join(_PARTING_SECONDS)

    def _deliver(self) -> None:
        while message := self._outbox.get():
            self._write(codec.encode_line({"jsonrpc": "2.0", **message}))

    def _receive(self, line: bytes) -> None:
        message: Any = None
        try:
            if len(line) > MAX_MESSAGE_BYTES:
                while line and not line.endswith(b"\n"):
                    line = self._source.readline(1 << 20)
                raise ProtocolError(protocol.INVALID_REQUEST, "The message is over the limit of 64 MiB.")
            if line.isspace():
                return
            try:
                message = codec.parse(line)
            except ValueError as error:
                with suppress(ValueError):  # only for its ID, so that the host is not left waiting
                    message = codec.parse_tolerantly(line)
                raise ProtocolError(protocol.PARSE_ERROR, f"Invalid JSON: {codec.explain(error)}.") from None
            self._dispatch(message)
        except ProtocolError as refusal:
            known = isinstance(message, dict) and protocol.is_id(message.get("id"))
            self._outbox.put({**({"id": message["id"]} if known else {}), "error": refusal.error})

    def _dispatch(self, message: Any) -> None:
        if isinstance(message, dict):
            if "method" in message and "id" not in message:
                return self._notice(message["method"], message.get("params"))
            if "method" not in message and ("result" in message or "error" in message):
                return None  # we ask nothing, and answering a response could go on for ever
        request = RpcRequest.of(message)
        if request.id in self._calls:
            raise ProtocolError(protocol.INVALID_REQUEST, "A request with this ID is still running.")
        request.check_revision(self._initialized)
        if request.method == "tools/call":
            return self._begin(request, *request.tool_call())
        self._outbox.put(request.response(protocol.plain_result(request)))
        self._initialized |= request.method == "initialize"
        return None

    def _notice(self, method: object, params: object) -> None:
        target: Any = params.get("requestId") if isinstance(params, dict) else None
        call = self._calls.get(target) if protocol.is_id(target) else None
        if call and method == "notifications/cancelled":
            call.cancel()

    def _begin(self, request: RpcRequest, tool: str, arguments: Mapping[str, Any]) -> None:
        call = self._calls[request.id] = PendingCall(request.progress_token, self._outbox.put)

        def answer(result: Json) -> None:
            del self._calls[request.id]  # first, as the host may use the ID again at once
            call.send(request.response(result))

        def perform() -> None:
            try:
                result = protocol.tool_result(self._service.perform(tool, arguments, call))
            except Exception as error:
                result = protocol.tool_error(as_failure(error))
            answer(result)

        thread = threading.Thread(target=perform, daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        try:
            thread.start()
        except RuntimeError:
            answer(protocol.tool_error(no_thread()))
