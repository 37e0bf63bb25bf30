"""The short cut by which a chat stream's event extends the last part changes no reply."""

import random
import unittest

from batchcode.providers.assembler import ErrorInReply
from batchcode.providers.chat_reply import ChatAssembler
from batchcode.settings.habits import Preset


class LongWay(ChatAssembler):
    def _extends_last_part(self, event):
        return False


def random_event(chance):
    def rarely(*fields):
        return dict([chance.choice(fields)]) if chance.random() < 0.15 else {}

    pieces = ("a", "b ", "{", "{}", '{"a":', "1}", " {", "}", "", None, 7, True, ["x"], {"a": 1})
    piece = chance.choice(pieces)
    function = {"arguments": piece, **rarely(("name", "f"), ("name", "g"), ("name", None), ("x", 1))}
    entry = {"index": chance.choice((0, 0, 0, 0, 1, "0", "", None, 0.0)), "function": function}
    entry |= rarely(("id", "c1"), ("id", "c2"), ("type", "function"), ("extra", 1))
    key = chance.choice(
        ("content", "reasoning_content", "reasoning", "tool_calls", "tool_calls", "tool_calls")
    )
    delta = {key: [entry] * chance.choice((1, 1, 1, 2)) if key == "tool_calls" else piece}
    delta |= rarely(("role", "assistant"), ("content", ""), ("content", "z"), ("refusal", "no"))
    choice = {"delta": delta, **rarely(("finish_reason", "stop"), ("finish_reason", None), ("error", None))}
    usage = {"prompt_tokens": chance.randrange(9)}
    return {
        "choices": [choice],
        **rarely(("usage", usage), ("x_groq", {"usage": usage}), ("object", "error")),
    }


class ShortCut(unittest.TestCase):
    def test_it_gives_what_the_long_way_gives(self):
        for seed in range(300):
            outcomes = []
            for assembler in (ChatAssembler("o", "s", Preset()), LongWay("o", "s", Preset())):
                chance = random.Random(seed)
                try:
                    taken = [assembler.take(random_event(chance)) for _ in range(8)]
                except ErrorInReply as error:
                    taken = error.event
                outcomes.append(
                    (taken, assembler.usage.seen, assembler._finish, list(map(vars, assembler._parts)))
                )
            self.assertEqual(*outcomes, seed)
