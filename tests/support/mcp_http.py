"""The mock MCP server over streamable HTTP, with the header rules of its era."""

import base64
import json

from .mcp_peer import LEGACY, MODERN, Peer, text
from .server import LoopbackServer
from .steps import hang_up, json_body, raw, sse, stall


def decoded(value):
    return base64.b64decode(value[9:-2]).decode() if value and value.startswith("=?base64?") else value


def rpc_error(status, message):
    return json_body({"jsonrpc": "2.0", "error": {"code": -32000, "message": message}}, status=status)


class McpHttp(LoopbackServer):
    """The modern era answers in JSON and the legacy one in events. `override` replaces every answer."""

    def __init__(self, *quirks, override=None):
        super().__init__()
        self.ended = []
        self.url, self.peer, self.override = f"{self.origin}/mcp", Peer(quirks), override
        self.sessions, self.session = 0, None
        self.streams = {}  # a call's "stream" argument: steps for its POST and then each GET; the last repeats
        self.resumed = []  # each Last-Event-ID, which is "STREAM/…"
        self._calls = {}

    def received(self, method):
        return [each.json for each in self.requests if each.json and each.json.get("method") == method]

    def choose(self, request):
        if request.method == "DELETE":
            self.ended.append(request.headers["mcp-session-id"])
            return json_body({})
        return self.override or (self.resume if request.method == "GET" else self.answer)

    def resume(self, request):
        headers = request.headers
        assert "modern" not in self.peer.quirks and not request.body
        assert "text/event-stream" in headers["accept"] and headers["authorization"]
        assert (headers["mcp-session-id"], headers["mcp-protocol-version"]) == (self.session, LEGACY)
        with self.changed:
            self.resumed.append(headers["last-event-id"])
            self.changed.notify_all()
        return self.next_part(headers["last-event-id"].partition("/")[0])

    def next_part(self, stream):
        """A step that is text is sent as events, with ANSWER and PROGRESS filled in."""
        steps, number = self.streams[stream], self._calls[stream]
        step = steps.pop(0) if len(steps) > 1 else steps[0]
        if not isinstance(step, str):
            return step
        answer = {"id": number, "result": text(stream)}
        progress = {"method": "notifications/progress", "params": {"progressToken": number, "progress": 1}}
        for word, message in (("ANSWER", answer), ("PROGRESS", progress)):
            step = step.replace(word, json.dumps({"jsonrpc": "2.0", **message}))
        return raw(step.encode())

    def answer(self, request):
        message, headers = request.json, request.headers
        method, params = message.get("method"), message.get("params", {})
        assert headers["accept"] == "application/json, text/event-stream"
        if "modern" in self.peer.quirks:
            mirrored = (MODERN, method, params.get("name"), params.get("arguments", {}).get("region"))
            names = ("mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-region")
            assert tuple(decoded(headers.get(name)) for name in names) == mirrored, headers
        elif method == "initialize":
            assert "mcp-session-id" not in headers
            self.sessions += 1
            self.session = f"session-{self.sessions}"
        elif "mcp-session-id" not in headers:
            return rpc_error(400, "No session")
        elif headers["mcp-session-id"] != self.session:
            return rpc_error(404, "Unknown session")
        else:
            assert headers["mcp-protocol-version"] == LEGACY
        if stream := params.get("arguments", {}).get("stream"):
            self._calls[stream] = message["id"]
            return self.next_part(stream)
        if params.get("name") == "crash":
            return hang_up()
        if params.get("name") == "hang":
            return stall(raw(b": open\n\n"), "open\n\n", heartbeat=b": alive\n\n")
        return self.reply(message, headers)

    def reply(self, message, headers):
        sent, name = [], message.get("params", {}).get("name")
        if name in ("env", "ask"):
            sent += [{"id": "p", "method": "ping"}] * (name == "ask")
            sent.append(
                {"id": message["id"], "result": text([headers, headers.get("authorization", "")[7:]])}
            )
        else:
            self.peer.take(message, sent.append)
        sent = [{"jsonrpc": "2.0", **each} for each in sent]
        if not sent:
            return raw(status=202)
        if "modern" in self.peer.quirks:
            return json_body(sent[-1], status=400 if "error" in sent[-1] else 200)
        stream = sse("", *map(json.dumps, sent))
        return stream._replace(headers={**stream.headers, "Mcp-Session-Id": self.session})
