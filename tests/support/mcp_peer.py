"""A strict MCP server of either era. Run as a program it serves stdio; `mcp_http` puts it behind a URL.

    mcp_peer.py JOURNAL [QUIRK…]

Each start and each message is appended to JOURNAL. The quirks are the words that this file looks for.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time

MODERN, LEGACY = "2026-07-28", "2025-11-25"
META = "io.modelcontextprotocol/"
ODD_NAMES = ("a.b", "a_b", "a b", "é" * 70, "é" * 71)
NAMES = ("echo", "meet", "give", "fail", "crash", "hang", "slow", "ask", "defer", "env", "huge", *ODD_NAMES)
REGION = {"type": "string", "x-mcp-header": "Region"}
TOOLS = [
    *({"name": name, "inputSchema": {"type": "object"}} for name in NAMES),
    {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "route", "inputSchema": {"type": "object", "properties": {"region": REGION}}},
    {"name": "misroute", "inputSchema": {"type": "object", "anyOf": [{"properties": {"region": REGION}}]}},
]


class Refused(Exception):
    """Its arguments are a JSON-RPC error's code, message and data."""


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


class Peer:
    def __init__(self, quirks):
        self.quirks, self.ready = quirks, False
        self.meeting = threading.Barrier(4, timeout=20)
        self.replies, self.replied = {}, threading.Condition()

    def take(self, message, send):
        """Answers through `send`, or not at all."""
        method, params = message.get("method"), message.get("params", {})
        if method is None:
            with self.replied:
                self.replies[message["id"]] = message
                self.replied.notify_all()
        elif "id" not in message:
            self.ready |= method == "notifications/initialized"
        else:
            try:
                result = self.result(method, params, send)
                outcome = None if result is None else {"result": result}
            except Refused as refused:
                outcome = {"error": dict(zip(("code", "message", "data"), refused.args, strict=False))}
            if outcome:
                send({"id": message["id"], **outcome})

    def result(self, method, params, send):
        meta = params.get("_meta", {})
        if "future" in self.quirks:
            raise Refused(-32022, "Unsupported", {"supported": ["2099-01-01"]})
        if "modern" in self.quirks:
            if meta.get(f"{META}protocolVersion") != MODERN or f"{META}clientCapabilities" not in meta:
                raise Refused(-32602, "No metadata")
            if method == "server/discover":
                return {"supportedVersions": [MODERN], "capabilities": {"tools": {}}}
        elif method == "initialize":
            revision = "2024-11-05" if "old" in self.quirks else params["protocolVersion"]
            return {
                "protocolVersion": revision,
                "capabilities": {} if "bare" in self.quirks else {"tools": {}},
            }
        elif not self.ready and "silent" in self.quirks:
            return None
        elif not self.ready or f"{META}protocolVersion" in meta or "bare" in self.quirks:
            raise Refused(-32601, "Not now")
        if method == "tools/list":
            tools = TOOLS[::-1] if "reversed" in self.quirks else TOOLS
            start = 0 if "endless" in self.quirks else int(params.get("cursor", 0))
            more = {"nextCursor": str(start + 7)} if start + 7 < len(tools) else {}
            return {"tools": tools[start : start + 7], **more}
        return self.call(params, send)

    def call(self, params, send):
        name, arguments = params["name"], params["arguments"]
        if name == "meet":
            self.meeting.wait()
        elif name == "fail":
            raise Refused(-32602, arguments["say"] + os.environ.get("TOKEN", ""))
        elif name == "slow":
            for step in range(6):
                time.sleep(0.2)
                progress = {"progressToken": params["_meta"]["progressToken"], "progress": step}
                send({"method": "notifications/progress", "params": progress})
        elif name == "ask":
            send({"id": arguments["method"], "method": arguments["method"]})
            with self.replied:
                self.replied.wait_for(lambda: arguments["method"] in self.replies, 20)
            return text(self.replies[arguments["method"]])
        elif name == "defer":
            state = params.get("requestState")
            return text(state) if state else {"resultType": "input_required", "requestState": "kept"}
        special = {
            "hang": None,
            "give": arguments,
            "env": text(dict(os.environ)),
            "huge": text("x" * 200_000),
        }
        return special.get(name, text([name, arguments]))


def serve(journal, *quirks):
    peer, lock = Peer(quirks), threading.Lock()

    def record(entry):
        with open(journal, "a") as file:
            file.write(json.dumps(entry) + "\n")

    def send(message):
        with lock:
            if "noisy" in quirks:
                os.write(1, b'ready \xff\n[1]\n{"id": 1, "level": "info"}\n\nno line end ')
                sys.stderr.write("chatter " * 20_000)
            print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    pids = [os.getpid()]
    if "stubborn" in quirks:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pids.append(subprocess.Popen(["sleep", "60"]).pid)
    record({"pids": pids, "cwd": os.getcwd(), "quirks": quirks})
    if "broken" in quirks:
        sys.exit("chatter " * 20_000 + f"\x1b[31mbad token {os.environ['TOKEN']}\x1b[0m")
    held = [sys.stdin.readline()] if "late" in quirks else []  # as if it took longer to start than the probe
    for line in sys.stdin:
        for message in map(json.loads, (*held, line)):
            record(message)
            if "brittle" in quirks and message["method"] == "server/discover":
                sys.exit(1)
            if message.get("params", {}).get("name") == "crash":
                print("out of cheese", os.environ.get("TOKEN", ""), file=sys.stderr, flush=True)
                os._exit(7)
            if message.get("method") == "tools/call":
                threading.Thread(target=peer.take, args=(message, send), daemon=True).start()
            elif "mute" not in quirks:
                peer.take(message, send)
        held = []
    if "stubborn" in quirks:
        time.sleep(60)


if __name__ == "__main__":
    serve(*sys.argv[1:])
