"""Implements MCP's stdio transport: the server is a child process, and each message is a line of JSON.

Separate threads do all the reading and writing, so a stuck child cannot hold a task past its deadline.
"""

import os
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import IO

from batchcode import codec
from batchcode.tools.mcp import protocol
from batchcode.tools.mcp.config import Program
from batchcode.tools.mcp.protocol import ConnectionLost, McpError, Message, RequestTimedOut
from batchcode.tools.mcp.transport import RequestOptions

_GRACE_SECONDS = 0.5  # after the end of its input, and again after SIGTERM
_BLOCK = 65536
_ID_AT_AN_END = re.compile(
    rb'^\{\s*(?:"jsonrpc":\s*"2.0",\s*)?"id":\s*(\d{1,18})|"id":\s*(\d{1,18})(?:,\s*"jsonrpc":\s*"2.0")?\s*\}\s*$'
)


class _Waiter:
    def __init__(self) -> None:
        self.done = threading.Event()
        self.last_progress = time.monotonic()
        self.outcome: Message | McpError | None = None

    def settle(self, outcome: Message | McpError) -> None:
        self.outcome = self.outcome or outcome
        self.done.set()


class StdioTransport:
    """A StdioTransport starts an MCP server as a child process and exchanges messages over its pipes."""

    def __init__(self, program: Program, max_bytes: int) -> None:
        self.revision: str | None = None
        self._max_bytes = max_bytes
        self._waiters: dict[int | None, _Waiter] = {}
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._log = b""
        self._exit_reason = ""  # why it is gone
        self._exited = threading.Event()
        self._process = process = _spawn(program)
        self._readers = [
            threading.Thread(target=self._read, args=(process.stdout,), daemon=True),
            threading.Thread(target=self._keep_log, args=(process.stderr,), daemon=True),
        ]
        writer = threading.Thread(target=self._write, args=(process.stdin,), daemon=True)
        try:
            for thread in (*self._readers, writer, threading.Thread(target=self._reap, daemon=True)):
                thread.start()
        except RuntimeError:
            self._signal(signal.SIGKILL)
            raise McpError("There is no room for another thread; lower --parallel.") from None

    @property
    def is_open(self) -> bool:
        return not self._exited.is_set()

    def exchange(self, request: Message, options: RequestOptions) -> Message:
        waiter = self._waiters[request["id"]] = _Waiter()
        try:
            if self._exit_reason:
                raise ConnectionLost(self._exit_reason)
            self._send(request)
            while waiter.outcome is None:
                if (left := waiter.last_progress + options.seconds - time.monotonic()) <= 0:
                    raise RequestTimedOut(options.seconds)
                options.deadline.wait(waiter.done, left)
        finally:
            del self._waiters[request["id"]]
        if isinstance(waiter.outcome, McpError):
            raise waiter.outcome
        return waiter.outcome

    def notify(self, message: Message, options: RequestOptions) -> None:
        self._send(message)

    def cancel(self, number: int) -> None:
        self._send(protocol.notification("cancelled", requestId=number))

    def log_tail(self) -> str:
        return self._log.decode(errors="replace")

    def close(self) -> None:
        self._outbox.put(None)
        for number in (signal.SIGTERM, signal.SIGKILL):
            if not self._exited.wait(_GRACE_SECONDS):
                self._signal(number)
        self._exited.wait(_GRACE_SECONDS)

    def _send(self, message: Message) -> None:
        self._outbox.put(codec.encode_line(message))

    def _signal(self, number: int) -> None:
        with suppress(OSError):
            os.killpg(self._process.pid, number)

    def _write(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            for line in iter(self._outbox.get, None):
                pipe.write(line)
                pipe.flush()
        self.close()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while line := pipe.readline(self._max_bytes + 1):
                if len(line) > self._max_bytes and not line.endswith(b"\n"):
                    self._skip_rest(line, pipe)
                elif messages := _messages_after_noise(line):
                    for message in messages:
                        self._take(message)
                else:
                    self._append_log(line)
        self._outbox.put(None)  # stop a server that has closed its stdout

    def _take(self, message: Message) -> None:
        if waiter := self._waiters.get(protocol.response_id(message)):
            waiter.settle(message)
        elif waiter := self._waiters.get(protocol.progress_id(message)):
            waiter.last_progress = time.monotonic()
        elif reply := protocol.reply_to(message):
            self._send(reply)

    def _skip_rest(self, start: bytes, pipe: IO[bytes]) -> None:
        """Discards an oversize line, and fails only the request whose ID is at the line's start or end."""
        end = start[-80:]
        while not end.endswith(b"\n") and (more := pipe.readline(_BLOCK)):
            end = (end + more)[-80:]
        found = _ID_AT_AN_END.search(start[:80] + b"..." + end)
        if found and (waiter := self._waiters.get(int(found[1] or found[2]))):
            waiter.settle(McpError("Its answer is larger than max_http_response_bytes."))

    def _keep_log(self, pipe: IO[bytes]) -> None:
        with pipe:
            while block := os.read(pipe.fileno(), _BLOCK):
                self._append_log(block)

    def _append_log(self, block: bytes) -> None:
        self._log = (self._log + block)[-_BLOCK:]

    def _reap(self) -> None:
        status = self._process.wait()
        self._signal(signal.SIGKILL)  # ends any processes that it started
        self._exited.set()
        self._outbox.put(None)
        for reader in self._readers:
            reader.join(_GRACE_SECONDS)
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        self._exit_reason = f"It {how}."
        for waiter in list(self._waiters.values()):
            waiter.settle(ConnectionLost(self._exit_reason))


def _messages_after_noise(line: bytes) -> list[Message]:
    """Returns a line's messages, skipping text that a stray print left in front of them."""
    return protocol.messages_in(line) or protocol.messages_in(line[max(line.find(b'{"'), 0) :])


def _spawn(program: Program) -> subprocess.Popen[bytes]:
    if not os.path.isdir(program.cwd):
        raise McpError(f"Its cwd {program.cwd} is no folder.")
    pipe = subprocess.PIPE
    try:
        # A group of its own, so that its children end with it and a Ctrl-C reaches us first.
        return subprocess.Popen(
            program.argv,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=program.env,
            cwd=program.cwd,
            start_new_session=True,
        )
    except OSError as error:
        raise McpError(f"Its command {program.argv[0]} cannot be run: {error.strerror}.") from None
