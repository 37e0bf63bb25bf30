"""The mock provider is only worth testing against while it stays strict."""

import http.client
import json
import unittest

from support import MODEL_KEY, Provider, cut, http_error, say, submit

USER = {"role": "user", "content": "hi"}
CALL = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
ASKING = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "{}"}
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]


class StrictProvider(unittest.TestCase):
    def setUp(self):
        self.provider = Provider()
        self.addCleanup(self.provider.stop)
        self.client = http.client.HTTPConnection("127.0.0.1", self.provider.port, timeout=30)
        self.addCleanup(self.client.close)

    def post(self, *messages, key=MODEL_KEY, **fields):
        body = json.dumps({"model": "mock-model", "messages": messages, **fields})
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self.client.request("POST", "/v1/chat/completions", body, headers)
        with self.client.getresponse() as response:
            return response.status, response.read().decode()

    def test_what_real_providers_refuse_gets_a_400_and_is_noted(self):
        refused = {
            "no result": self.post(USER, ASKING),
            "have no result": self.post(USER, ASKING, USER, RESULT),
            "no such call": self.post(USER, RESULT),
            "needs stream": self.post(USER, stream_options={"include_usage": True}),
            "lone surrogate": self.post({"role": "user", "content": "\ud83d"}),
            "passed back": self.post(USER, ASKING, RESULT, model="deepseek-flash", tools=TOOLS),
            "unsupported": self.post(USER, {**ASKING, "reasoning_content": ""}, RESULT, model="groq-1"),
        }
        for reason, (status, body) in refused.items():
            self.assertEqual(status, 400, reason)
            self.assertIn(reason, body)
        self.assertEqual(len(self.provider.problems), len(refused))

    def test_valid_requests_pass_over_one_connection(self):
        thought = {**ASKING, "reasoning_content": ""}
        self.assertEqual(self.post(USER, ASKING, RESULT, stream=True)[0], 200)
        self.assertEqual(self.post(USER, thought, RESULT, model="deepseek-flash", tools=TOOLS)[0], 200)
        self.assertEqual((self.provider.connections, self.provider.problems), (1, []))

    def test_a_wrong_key_gets_a_401_and_takes_no_step(self):
        self.provider.script(http_error(503), say("second"))
        self.assertEqual([self.post(USER, key="wrong")[0], self.post(USER)[0]], [401, 503])
        self.assertIn("second", self.post(USER)[1])

    def test_a_cut_body_is_incomplete_streamed_or_not(self):
        for stream in (True, False):
            self.provider.script(cut(submit("42"), after="submit_"))
            with self.assertRaises(http.client.IncompleteRead):
                self.post(USER, stream=stream)
            self.client.close()

    def test_a_failing_script_is_noted(self):
        self.provider.script(lambda request: self.fail("from a server thread"))
        self.assertEqual(self.post(USER)[0], 400)
        self.assertIn("from a server thread", self.provider.problems[0])
