"""A strict MCP host for `batchcode mcp`: whatever is not a protocol message on its stdout fails the test."""

import itertools
import json
import os
import subprocess
import threading

from .server import PATIENCE

META = "io.modelcontextprotocol/"
MODERN = {META + "protocolVersion": "2026-07-28", META + "clientCapabilities": {}}


class Host:
    def __init__(self, case, *flags, meta=MODERN):
        self.meta, self.messages, self._case = meta, [], case
        self._ids, self._changed, self._ended = itertools.count(1), threading.Condition(), False
        reading, writing = os.pipe()
        self.running = case.start("mcp", *flags, stdin=subprocess.PIPE, stdout=writing)
        os.close(writing)
        threading.Thread(target=self._read, args=(reading,), daemon=True).start()
        case.addCleanup(lambda: self._ended or self.close())

    def _read(self, descriptor):
        with open(descriptor, "rb") as lines:
            for line in lines:
                try:
                    message = json.loads(line)
                except ValueError:
                    message = {"stray": line.decode(errors="replace")}
                with self._changed:
                    self.messages.append(message)
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def wait_for(self, wanted):
        with self._changed:
            self._changed.wait_for(lambda: self._ended or any(map(wanted, self.messages)), PATIENCE / 2)
            found = next(filter(wanted, self.messages), None)
        self._case.assertIsNotNone(found, self.messages[-3:])
        return found

    def write(self, line):
        stdin = self.running.process.stdin
        stdin.write((line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n")
        stdin.flush()

    def send(self, method, meta=None, **params):
        number, meta = next(self._ids), {**self.meta, **(meta or {})}
        params |= {"_meta": meta} if meta else {}
        self.write({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        return number

    def response(self, number):
        return self.wait_for(lambda message: message.get("id") == number)

    def ask(self, method, meta=None, **params):
        return self.response(self.send(method, meta, **params))

    def begin(self, tool, token=None, **arguments):
        meta = {} if token is None else {"progressToken": token}
        return self.send("tools/call", meta, name=tool, arguments=arguments)

    def document(self, number):
        result = self.response(number)["result"]
        self._case.assertEqual(json.loads(result["content"][0]["text"]), result["structuredContent"])
        if "error" in result["structuredContent"]:
            self._case.assertIs(result["isError"], True)
        return result["structuredContent"]

    def call(self, tool, **arguments):
        return self.document(self.begin(tool, **arguments))

    def run(self, *tasks, **arguments):
        return self.call("run_tasks", tasks=tasks, **arguments)

    def cancel(self, number):
        self.write({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}})

    def close(self, signal=None):
        """Ends stdin, or sends a signal while stdin stays open."""
        if signal:
            self.running.process.send_signal(signal)
            self.running.process.wait(PATIENCE)
        finished = self.running.finish()
        with self._changed:
            self._case.assertTrue(self._changed.wait_for(lambda: self._ended, PATIENCE))
        self._case.assertEqual([each for each in self.messages if each.get("jsonrpc") != "2.0"], [])
        self._case.assertEqual([key for key in self._case.secrets if key in json.dumps(self.messages)], [])
        return finished
