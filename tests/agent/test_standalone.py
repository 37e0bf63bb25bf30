"""An agent from a spec and a runtime alone: no batch, no session folder, and an in-memory recorder."""

import json
import queue
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from support import MODEL_KEY, PATIENCE, call, calls, cut, say, stall, submit
from support.engine import EngineCase

from batchcode.agent.recorder import InMemoryRecorder
from batchcode.agent.run import Agent
from batchcode.agent.runtime import Runtime
from batchcode.agent.spec import RunSpec
from batchcode.store.index import new_id
from batchcode.tasks.events import Frontend, TextArrived
from batchcode.tasks.result import Result
from batchcode.tasks.task import Prompt


class Standalone(EngineCase):
    def setUp(self):
        super().setUp()
        self.runtime, self.threads = Runtime(self.data), ThreadPoolExecutor(2)
        self.addCleanup(self.runtime.close)
        self.addCleanup(self.threads.shutdown, wait=False)

    def agent(self, text, recorder=None, on_text=None, **settings):
        session_id, effective = new_id(), self.runtime.resolver.check(settings)
        spec = RunSpec(Prompt(text), effective, session_id, "0" * 32, Result(0, text, session_id))
        emit = on_text and (lambda event: isinstance(event, TextArrived) and on_text(event))
        return Agent(spec, self.runtime, recorder or InMemoryRecorder(), Frontend(emit))

    def test_it_uses_tools_answers_and_goes_on_from_its_recorder_without_writing_a_file(self):
        page, recorder, before = self.write("inbox/a.md", "42"), InMemoryRecorder(), self.home.files()
        self.provider.script(calls(call("read_file", path=str(page))), submit("It is 42"))

        first = self.agent("Read it", recorder).run()
        second = self.agent("And now?", recorder).run()

        self.assertEqual(
            (first.status, first.answer, second.answer), ("completed", "It is 42", "echo: And now?")
        )
        self.assertEqual(self.provider.requests[-1].conversation.prompts, ["Read it", "And now?"])
        self.assertEqual(self.runtime.budget.spent, first.usage.plus(second.usage))
        self.assertEqual(self.home.files(), before)

    def test_it_can_be_cancelled_while_its_sibling_goes_on(self):
        gate = self.provider.gate()
        self.provider.script_for("a", gate.hold(stall()))
        self.provider.script_for("b", gate.hold(submit("unharmed")))
        a, b = self.agent("a"), self.agent("b")
        runs = self.threads.submit(a.run), self.threads.submit(b.run)
        gate.wait_for(2)

        self.assertEqual(a.activity().name, "a")
        a.cancel()
        interrupted = runs[0].result(PATIENCE)
        gate.open()

        self.assertEqual((interrupted.status, runs[1].result(PATIENCE).answer), ("interrupted", "unharmed"))
        self.assertIsNone(self.runtime.cancellation.reason)

    def test_text_arrives_while_the_stream_is_still_open(self):
        events = queue.SimpleQueue()
        self.provider.script(stall(say("abcdefghijkl"), after="ghi"))
        agent = self.agent("a", on_text=events.put)
        running = self.threads.submit(agent.run)

        first = events.get(timeout=PATIENCE)

        self.assertFalse(running.done())
        self.assertEqual((first.call, first.offset), (1, 0))
        self.assertTrue(first.text and "abcdefghijkl".startswith(first.text), first)
        agent.cancel()
        running.result(PATIENCE)

    def test_the_text_of_a_retried_reply_starts_again(self):
        self.provider.script(cut(say("abcdefghijkl"), after="ghi"), say("Second try"))
        events, shown = [], ""

        result = self.agent("a", on_text=events.append).run()

        for event in events:
            shown = shown[: event.offset] + event.text
        self.assertEqual((shown, result.answer), ("Second try", "Second try"))
        self.assertEqual(sum(event.offset == 0 for event in events), 2)

    def test_a_request_can_be_built_and_its_reply_accepted_apart(self):
        agent, headers = (
            self.agent("Hi"),
            {"Authorization": f"Bearer {MODEL_KEY}", "Content-Type": "application/json"},
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        with agent.started() as loop:
            while request := loop.next_request():
                sent, body = len(self.provider.requests), loop.client.encode(request)
                self.assertEqual(
                    (json.loads(body)["model"], len(self.provider.requests)), ("mock-model", sent)
                )
                with direct.open(urllib.request.Request(self.provider.url, body, headers)) as response:
                    loop.accept(loop.client.decode(body, response.read()))

        live = self.agent("Hi").run()
        self.assertEqual((agent.result().status, agent.result().answer), ("completed", "echo: Hi"))
        self.assertEqual(agent.result().usage, live.usage)
        self.assertEqual(self.provider.requests[0].body, self.provider.requests[2].body)
