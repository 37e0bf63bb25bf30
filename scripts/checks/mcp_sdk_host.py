"""Run by check_mcp_server.sh. The official client validates every message that the server sends it."""

import asyncio
import json
import sys
import unittest

from mcp import Client, StdioServerParameters
from support import CliTestCase, echo, stall


class OfficialClient(CliTestCase):
    def test_discovery(self):
        asyncio.run(self.drive("auto", "2026-07-28"))

    def test_no_handshake_and_no_discovery(self):
        asyncio.run(self.drive("2026-07-28", "2026-07-28"))

    def test_handshake(self):
        asyncio.run(self.drive("legacy", "2025-11-25"))

    async def drive(self, mode, revision):
        server = StdioServerParameters(
            command=sys.executable, args=["-S", "-m", "batchcode", "mcp"], env=self.env, cwd=self.cwd
        )
        async with Client(server, mode=mode, read_timeout_seconds=30) as self.client:
            self.assertEqual(self.client.protocol_version, revision)
            names = [tool.name for tool in (await self.client.list_tools()).tools]
            steering = ["follow_session", "send_message", "cancel_session"]
            self.assertEqual(names, ["run_tasks", "map_rows", "wait_batch", "list_sessions", *steering])
            for check in (self.answers_and_progress, self.refusal, self.waiting, self.cancellation):
                await check()
            sessions = (await self.call("list_sessions"))["sessions"]
            self.assertEqual([each["name"] for each in sessions], ["a", "b", "cut", "slow"])

    async def call(self, tool, on_progress=None, is_error=False, **arguments):
        result = await self.client.call_tool(tool, arguments, progress_callback=on_progress)
        self.assertEqual(json.loads(result.content[0].text), result.structured_content)
        self.assertEqual(result.is_error, is_error)
        return result.structured_content

    async def answers_and_progress(self):
        seen, gate = [], self.provider.gate()
        self.provider.script_for("b", gate.hold(echo))

        async def on_progress(progress, total, message):
            seen.append(progress)
            if progress == 1:
                gate.open()

        tasks = [{"name": name, "content": name} for name in "ab"]
        document = await self.call("run_tasks", on_progress, tasks=tasks)
        self.assertEqual([task["answer"] for task in document["tasks"]], ["echo: a", "echo: b"])
        self.assertIn(1, seen)
        self.assertEqual(seen, sorted(set(seen)))

    async def refusal(self):
        document = await self.call("run_tasks", is_error=True, tasks=[{"content": "a", "workdir": "."}])
        self.assertEqual((document["error"]["code"], document["error"]["key"]), ("POLICY_DENIED", "workdir"))

    async def waiting(self):
        gate = self.provider.gate()
        self.provider.script_for("slow", gate.hold(echo))
        started = await self.call("run_tasks", tasks=[{"name": "slow", "content": "slow"}], timeout=0)
        self.assertEqual(started["state"], "running")
        gate.open()
        self.assertEqual((await self.call("wait_batch", batch=started["batch"]))["state"], "completed")

    async def cancellation(self):
        arguments = {"tasks": [{"name": "cut", "content": "cut"}], "batch": "cut"}
        self.provider.script_for("cut", stall())
        before = len(self.provider.requests)
        running = asyncio.create_task(self.call("run_tasks", **arguments))
        await asyncio.to_thread(self.provider.wait_for_requests, before + 1)
        running.cancel()
        await asyncio.wait([running])
        self.assertEqual((await self.call("wait_batch", is_error=True, batch="cut"))["state"], "interrupted")
        self.assertEqual((await self.call("run_tasks", **arguments))["state"], "completed")


unittest.main(verbosity=2)
