"""The checks of check_mcp_client.sh, which installs the servers under $INSTALLED."""

import json
import os
import socket
import subprocess
import time
import unittest

from support import MODEL_KEY, PATIENCE, CliTestCase, call

INSTALLED = os.environ["INSTALLED"]
EVERYTHING, FILESYSTEM = (
    f"{INSTALLED}/node_modules/@modelcontextprotocol/server-{name}/dist/index.js"
    for name in ("everything", "filesystem")
)
SDK = [
    f"{INSTALLED}/venv/bin/python",
    os.path.join(os.path.dirname(os.path.abspath(__file__)), "sdk_server.py"),
]
TOKEN = "tok-5f1c9e7a3b"
# Left alone, the everything server listens on every interface.
LOOPBACK_ONLY = """const server = require("net").Server.prototype, listen = server.listen;
server.listen = function (port, ready) { return listen.call(this, port, "127.0.0.1", ready); };"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Reference(CliTestCase):
    def listening(self, port, *command):
        env = {"PATH": self.env["PATH"], "PORT": str(port)}
        process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        deadline = time.monotonic() + PATIENCE
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return f"http://127.0.0.1:{port}"
            time.sleep(0.1)
        self.fail(f"{command} did not listen")

    def everything_at(self, transport):
        preload = self.write("loopback.cjs", LOOPBACK_ONLY)
        return self.listening(free_port(), "node", "--require", preload, EVERYTHING, transport)

    def use(self, entry, *made, flags=()):
        told = self.feedback(made, f"--mcp-servers={json.dumps({'s': entry})}", *flags)
        offered = [name for name in self.provider.requests[-1].conversation.tools if name.startswith("s__")]
        print(f"\n  {len(offered)} tools", *(json.dumps(each)[:150] for each in told), sep="\n  ", flush=True)
        return told

    def check_everything(self, entry):
        echo, wrong, image, weather, links, slow, late, after, env = self.use(
            entry,
            call("s__echo", message="héllo"),
            call("s__get-sum", a="x"),
            call("s__get-tiny-image"),
            call("s__get-structured-content", location="Chicago"),
            call("s__get-resource-links", count=1),
            call("s__trigger-long-running-operation", duration=6, steps=6),
            call("s__trigger-long-running-operation", duration=30, steps=1),
            call("s__get-sum", a=2, b=3),
            call("s__get-env"),
            flags=["--request-timeout-seconds=5"],
        )
        self.assertEqual(echo, {"content": "Echo: héllo"})
        self.assertEqual((wrong["error"], late["error"]), ("MCP_TOOL_ERROR", "MCP_TIMEOUT"))
        self.assertIn("[image: image/png", image["content"])
        self.assertIn("temperature", weather["structured"])
        self.assertIn("[resource_link: ", links["content"])
        self.assertIn("completed", slow["content"])
        self.assertIn("5", after["content"])
        return json.loads(env["content"])

    def test_everything_over_stdio(self):
        self.secrets.add(TOKEN)
        self.env["OTHER_KEY"] = MODEL_KEY
        env = self.check_everything({"command": "node", "args": [EVERYTHING], "env": {"TOKEN": TOKEN}})
        self.assertEqual((env["TOKEN"], env.get("OTHER_KEY")), ("[hidden]", None))

    def test_everything_over_http(self):
        self.check_everything({"url": self.everything_at("streamableHttp") + "/mcp"})

    def test_everything_over_the_deprecated_transport(self):
        servers = json.dumps({"s": {"url": self.everything_at("sse") + "/sse"}})
        result = self.batchcode("task", "--content=Hi", f"--mcp-servers={servers}")
        self.assertIn("HTTP+SSE", result.diagnostic("TOOL_UNAVAILABLE"))

    def test_filesystem(self):
        note = self.cwd / "note.txt"
        _, read, outside = self.use(
            {"command": "node", "args": [FILESYSTEM, "."]},
            call("s__write_file", path=str(note), content="naïve"),
            call("s__read_text_file", path=str(note)),
            call("s__read_text_file", path=str(self.write("inbox/other.txt", "x"))),
        )
        self.assertEqual((note.read_text("utf-8"), read), ("naïve", {"content": "naïve"}))
        self.assertEqual(outside["error"], "MCP_TOOL_ERROR")

    def check_sdk(self, entry):
        made = (
            call("s__add", a=2, b=3),
            call("s__route", region=" zürich"),
            call("s__revision"),
            call("s__fail"),
        )
        told = self.use(entry, *made)
        self.assertEqual(
            [each.get("error") or each["content"] for each in told],
            ["5", " zürich", "2026-07-28", "MCP_TOOL_ERROR"],
        )

    def test_the_python_sdk_over_stdio(self):
        self.check_sdk({"command": SDK[0], "args": SDK[1:]})

    def test_the_python_sdk_over_http(self):
        port = free_port()
        self.check_sdk({"url": self.listening(port, *SDK, str(port)) + "/mcp"})


unittest.main()
