"""The Anthropic and Responses mocks are only worth testing against while they stay strict."""

import unittest

from support import Call, Reply, anthropic, responses
from support.conversation import Refusal

REPLY = Reply(calls=(Call("look", "{}", "a"),), reasoning="Hm.")
USER = {"role": "user", "content": "hi"}


class StrictWires(unittest.TestCase):
    def assert_refuses(self, wire, valid, changes):
        self.assertEqual(wire.read(valid).turns[1].reasoning, "Hm.")
        for reason, change in changes.items():
            with self.subTest(reason), self.assertRaisesRegex(Refusal, reason):
                wire.read({**valid, **change})

    def test_anthropic(self):
        first = {"model": "m", "max_tokens": 2000, "messages": [USER]}
        thought, use = anthropic.content(REPLY, first)
        use["input"] = {}
        result, text = (
            {"type": "tool_result", "tool_use_id": "a", "content": "{}"},
            {"type": "text", "text": "t"},
        )

        def history(reply, answer):
            return {
                "messages": [
                    USER,
                    {"role": "assistant", "content": reply},
                    {"role": "user", "content": answer},
                ]
            }

        marked = {**text, "cache_control": {"type": "ephemeral"}}
        changes = {
            "no result": history([thought, use], [text]),
            "no such call": history([text], [result]),
            "ahead of text": history([use], [text, result]),
            "non-whitespace": history([{**text, "text": " "}, use], [result]),
            "must not be empty": history([], [text]),
            "cannot be thinking": history([thought], [text]),
            "Invalid signature": history([{**thought, "thinking": "Edited."}, use], [result]),
            "different conversation": {"system": "Changed."},
            "At most 4": history([use], [result, *[marked] * 5]),
            "cannot both": {"temperature": 1, "top_p": 1},
            "budget_tokens": {"thinking": {"type": "enabled", "budget_tokens": 2000}},
            "Extra inputs": {"presence_penalty": 0},
        }
        self.assert_refuses(anthropic, {**first, **history([thought, use], [result])}, changes)

    def test_responses(self):
        thought, made = responses.output(REPLY, {"model": "m"})
        result = {"type": "function_call_output", "call_id": "a", "output": "{}"}
        changes = {
            "no result": {"input": [USER, thought, made]},
            "no such call": {"input": [USER, result, thought, made]},
            "not found": {"input": [USER, {**thought, "encrypted_content": None}, made, result]},
            "could not be verified": {"model": "other"},
            "required reasoning item": {"input": [USER, made, result]},
            "required following item": {"input": [USER, thought, USER]},
            "temperature": {"temperature": 1},
            "include": {"model": "gpt-4o", "include": ["reasoning.encrypted_content"]},
            "store": {"store": True},
        }
        self.assert_refuses(
            responses, {"model": "m", "store": False, "input": [USER, thought, made, result]}, changes
        )
