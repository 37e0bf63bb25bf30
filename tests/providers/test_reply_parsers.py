"""Bytes in, a reply or a coded fault out: the shapes that servers send, every cut, and seeded damage."""

import copy
import json
import random
import unittest

from support import Call, Reply, anthropic, chat, responses, sse
from support.effective import effective_of

from batchcode import codec
from batchcode.context.compile import Transcript
from batchcode.context.exchange import Request
from batchcode.context.history import load
from batchcode.net.fault import Fault, Remedy
from batchcode.providers.model import adapter_for
from batchcode.providers.reply_reader import ReplyReader

A, B = '{"path":"a.md"}', '{"path":"中🙂"}'
REPLY = Reply("Té\u2028🙂", (Call("read_file", A, "a"), Call("write_file", B, "b")), "Hm…")
ONE, TWO = [("read_file", A)], [("read_file", A), ("read_file", B)]
ODD_VALUES = (
    None,
    "",
    " ",
    0,
    -1,
    1.5,
    10**400,
    True,
    [],
    {},
    [[]],
    [{}],
    [None],
    {"a": {}},
    "\ud83d",
    "{",
    "stop",
)


def adapter(wire):
    return adapter_for(effective_of(url=f"http://127.0.0.1{wire.PATH}"))


ADAPTERS = {wire: adapter(wire) for wire in (chat, anthropic, responses)}
for each in ADAPTERS.values():
    each.body(Request("system", (), []))


def parse(wire, *pieces):
    reader = ReplyReader(ADAPTERS[wire])
    try:
        for piece in pieces:
            reader.feed(piece)
        return reader.finish()
    finally:
        reader.so_far(), reader.assembler.chars()  # a failed attempt is asked what it had so far


def sample(wire, stream):
    return b"".join(wire.shape_reply(REPLY, {"model": "m", "messages": [], "stream": stream}).chunks)


def events_of(body):
    lines = body.split(b"\n")
    return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]


def calls_in(reply):
    return [tuple(block.value["function"].values()) for block in reply.blocks if block.kind == "tool_call"]


def entry(name=None, arguments=None, **fields):
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    return {**fields, "function": function}


def whole(arguments, **fields):
    return entry("read_file", arguments, **fields)


def chat_reply(*deltas, finish="stop"):
    return parse(chat, *sse(*map(chat.chunk, deltas), chat.chunk({}, finish)).chunks)


class ChatShapes(unittest.TestCase):
    def test_calls_are_told_apart_and_joined_however_their_fields_come(self):
        start, end = A[:8], A[8:]
        cases = {
            "no index": ([whole(A, id="a"), whole(B, id="b")], TWO),
            "always 0": ([whole(A, id="a", index=0), whole(B, id="b", index=0)], TWO),
            "always 0, in pieces": (
                [
                    whole(start, id="a", index=0),
                    entry(None, end, index=0),
                    whole("", id="b", index=0),
                    entry(None, B, index=0),
                ],
                TWO,
            ),
            "null index, blank ids": ([whole(A, id="", index=None), whole(B, id="", index=None)], TWO),
            "one id for both": ([whole(A, id="a", index=0), whole(B, id="a", index=1)], TWO),
            "one id and one index": ([whole(A, id="a", index=0), whole(B, id="a", index=0)], TWO),
            "an id for one": ([whole(A), whole("", id="b"), entry(None, B)], TWO),
            "twins": ([whole(A, id="a"), whole(A, id="b")], ONE * 2),
            "interleaved": (
                [whole(start, id="a", index=1), whole(B, id="b", index=5), entry(None, end, index="1")],
                TWO,
            ),
            "interleaved by id": ([whole(start, id="a"), whole(B, id="b"), entry(None, end, id="a")], TWO),
            "name repeated": ([whole("", id="a", index=0), whole(start, index=0), whole(end, index=0)], ONE),
            "name and id repeated": ([whole(start, id="a"), whole(end, id="a")], ONE),
            "name blanked": ([whole(start, id="a", index=0), entry("", end, id="", type=None, index=0)], ONE),
            "name in pieces": (
                [entry("read_", id="a", index=0), entry("file", index=0), entry(None, A)],
                ONE,
            ),
            "name last": ([entry(None, A, index=0), whole(None, id=7, index=0)], ONE),
            "an id a piece": ([whole(start, id="a", index=0), entry(None, end, id="b", index=0)], ONE),
            "an index a piece": ([whole(start, id="a", index=0), entry(None, end, index=1)], ONE),
            "an object": ([whole({"path": "a.md"})], ONE),
            "{} first": (
                [whole({}, id="a", index=0), entry(None, start, index=0), entry(None, end, index=0)],
                ONE,
            ),
            "cumulative": ([whole('{"pa', id="a"), whole(A[:11], id="a"), whole(A, id="a")], ONE),
            "resent at the end": ([whole(start, id="a"), entry(None, end), whole(A, id="a")], ONE),
            "nested like its start": (
                [whole('{"a":', id="a"), entry(None, '{"a":'), entry(None, "1}}")],
                [("read_file", '{"a":{"a":1}}')],
            ),
            "an empty entry last": ([whole(A, id="a", index=0), {"index": 1}], ONE),
            "blank arguments": (
                [whole("", id="a"), whole(" ", id="b"), whole(None, id="c")],
                [("read_file", "{}")] * 3,
            ),
            "two tools, no ids": (
                [entry("list_directory", "", index=0), whole(A, index=0)],
                [("list_directory", "{}"), *ONE],
            ),
        }
        for name, (entries, expected) in cases.items():
            for deltas in ([{"tool_calls": [each]} for each in entries], [{"tool_calls": entries}]):
                with self.subTest(name):
                    reply = chat_reply(*deltas)
                    self.assertEqual((calls_in(reply), reply.cut), (expected, ""))
                    self.assertEqual(len({block.value["id"] for block in reply.blocks} - {""}), len(expected))
        self.assertEqual(
            calls_in(chat_reply({"function_call": whole(A)["function"]}, finish="function_call")), ONE
        )

    def test_reasoning_is_read_once_under_any_name_and_kept_apart_from_text(self):
        parts = [
            {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
            {"type": "text", "text": "Hi."},
        ]
        for deltas in (
            [{"reasoning": "Hm.", "content": ""}, {"content": "Hi.", "reasoning": None}],
            [{"reasoning": "Hm.", "reasoning_content": "Hm.", "content": "Hi."}],
            [{"content": parts}],
            [{"content": parts[:1]}, {"content": "Hi.", "tool_calls": []}],
        ):
            blocks = [block[:2] for block in chat_reply(*deltas).blocks]
            self.assertEqual(blocks, [("reasoning_content", "Hm."), ("assistant_content", "Hi.")])

    def test_either_end_marker_will_do_in_any_framing(self):
        text, stop = (
            json.dumps(each).encode() for each in (chat.chunk({"content": "Hi."}, ""), chat.chunk({}, "STOP"))
        )
        for body in (
            b"data: %s\n\ndata: [DONE]\n\n" % text,
            b"data: %s\n\ndata: %s" % (text, stop),
            b"\xef\xbb\xbfdata:%s\r\n\r\n: ping\r\n\r\ndata:[DONE]\r\n\r\n" % text,
            b"\n\n: queued\r\rdata: %s\r\rdata: %s\r\r" % (text, stop),
            b"data: %s\ndata: %s\ndata: [DONE]\n" % (text, stop),
            b'\n\n{"choices":[{"message":{"content":"Hi."}}]}',
        ):
            self.assertEqual(parse(chat, *(bytes([byte]) for byte in body)).text, "Hi.", body)


class TypedShapes(unittest.TestCase):
    def assert_read_alike(self, wire, changes):
        expected = parse(wire, sample(wire, True))
        for name, change in changes.items():
            with self.subTest(name):
                events = [each for event in events_of(sample(wire, True)) for each in change(event)]
                reply = parse(wire, *sse(*events).chunks)
                self.assertEqual(
                    ([block[:2] for block in reply.blocks], reply.usage, reply.cut),
                    ([block[:2] for block in expected.blocks], expected.usage, ""),
                )

    def test_anthropic_streams_with_fields_and_events_missing_repeated_or_added(self):
        self.assert_read_alike(
            anthropic,
            {
                "no index": setting("index", None),
                "always 0": setting("index", 0),
                "no block stops": without("content_block_stop"),
                "no message stop": without("message_stop"),
                "no text start": lambda event: [] if "text" in event.get("content_block", ()) else [event],
                "call starts twice": lambda event: [event] * (1 + ("id" in event.get("content_block", ()))),
                "unknown events": lambda event: [{"type": "novel", "index": 0}, event],
            },
        )

    def test_responses_streams_with_fields_and_events_missing_repeated_or_added(self):
        def bare(event):
            return [
                {**event, "response": {**event["response"], "output": []}} if "response" in event else event
            ]

        ids = iter(range(1, 10**6))
        changes = {
            "no index": setting("output_index", None),
            "always 0": setting("output_index", 0),
            "no item id": setting("item_id", None),
            "an id an event": lambda event: setting("item_id", str(next(ids)))(event),
            "no deltas": without(".delta"),
            "no starts": without(".added"),
            "no ends": without(".done"),
            "ends twice": lambda event: [event] * (1 + event["type"].endswith(".done")),
        }
        self.assert_read_alike(responses, {**changes, "only the whole": without(".delta", ".added", ".done")})
        self.assert_read_alike(
            responses,
            {
                f"{name}, no whole": lambda event, change=change: change(*bare(event))
                for name, change in changes.items()
            },
        )

    def test_responses_calls_that_share_an_index_or_an_id_stay_apart(self):
        items = [{"type": "function_call", "name": "read_file", "id": f"fc_{number}"} for number in (0, 1)]
        added = [{"type": "response.output_item.added", "item": item} for item in items]
        deltas = [
            {"type": "response.function_call_arguments.delta", "item_id": f"fc_{number}", "delta": text}
            for number, text in enumerate((A, B))
        ]
        done = [{"type": "response.output_item.done", "item": item} for item in items]
        named = [{**event, "item": {**event["item"], "call_id": event["item"]["id"]}} for event in added]
        for events in (
            [added[0], deltas[0], done[0], added[1], deltas[1], done[1]],
            [*named, *deltas, *done],
        ):
            stream = sse(*({**event, "output_index": 0} for event in events), {"type": "response.completed"})
            self.assertEqual(calls_in(parse(responses, *stream.chunks)), TWO)
        output = [{**items[0], "call_id": "a", "arguments": text} for text in (A, B)]
        self.assertEqual(calls_in(parse(responses, json.dumps({"output": output}).encode())), TWO)


def setting(key, value):
    return lambda event: [{**event, key: value} if key in event else event]


def without(*endings):
    return lambda event: [] if event["type"].endswith(endings) else [event]


class Cuts(unittest.TestCase):
    def test_a_body_split_at_any_byte_reads_the_same_and_one_that_ends_there_is_whole_or_a_fault(self):
        for wire in ADAPTERS:
            for stream in (True, False):
                body = sample(wire, stream)
                expected = parse(wire, body)
                self.assertEqual(calls_in(expected), [made[:2] for made in REPLY.calls])
                self.assertEqual(parse(wire, *(bytes([byte]) for byte in body)), expected)
                for end in range(len(body)):
                    try:
                        self.assertEqual(parse(wire, body[:end]).blocks, expected.blocks, body[:end])
                    except Fault as fault:
                        self.assertTrue(not stream or fault.remedy is Remedy.RETRY, body[:end])


def mutate(document, chance):
    """Drops, repeats, retypes or swaps one value anywhere in it."""
    places, pending = [], [document]
    for holder in pending:
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], (dict, list)):
                pending.append(holder[key])
    if not places:
        return
    (holder, key), (other, other_key), action = (
        chance.choice(places),
        chance.choice(places),
        chance.randrange(4),
    )
    if action == 0:
        del holder[key]
    elif action == 1 and isinstance(holder, list):
        holder.insert(chance.randrange(len(holder)), copy.deepcopy(holder[key]))
    else:
        holder[key] = copy.deepcopy(other[other_key] if action == 2 else chance.choice(ODD_VALUES))


class Damage(unittest.TestCase):
    ROUNDS = 400

    def check(self, wire, body):
        """A reply must also be fit to store, and to send again in any protocol."""
        try:
            reply = parse(wire, body)
        except Fault as fault:
            self.assertIn(fault.code, ("API_PROTOCOL_ERROR", "STREAM_INTERRUPTED", "MODEL_INCOMPLETE"))
            return False
        self.assertTrue(all(0 <= count <= 2**53 for count in reply.usage[:3]))
        events = [
            {"evt_id": number, "timestamp": "", "kind": block.kind, "value": block.value, **block.extra}
            for number, block in enumerate(reply.blocks, 1)
        ]
        msg = {"msg_id": 1, "evt_ids": [event["evt_id"] for event in events], "native": reply.native}
        stored = codec.encode({"schema_version": 1, "msgs": [msg], "events": events})
        request = Request("system", (), Transcript(load(stored)).messages)
        for other in ADAPTERS:
            self.assertIsInstance(json.loads(adapter(other).body(request)), dict)
        return True

    def test_damaged_values_and_bytes_give_a_reply_or_a_coded_fault(self):
        for wire in ADAPTERS:
            stream, plain, outcomes = sample(wire, True), sample(wire, False), set()
            for seed in range(self.ROUNDS):
                chance = random.Random(seed)
                document = events_of(stream) if seed % 3 else json.loads(plain)
                for _ in range(chance.randint(1, 12)):
                    mutate(document, chance)
                body = b"".join(sse(*document).chunks) if seed % 3 else json.dumps(document).encode()
                if seed % 5 == 0:
                    start = chance.randrange(len(body))
                    body = (
                        body[:start]
                        + chance.randbytes(chance.randrange(3))
                        + body[start + chance.randrange(40) :]
                    )
                with self.subTest(wire=wire.PATH, seed=seed):
                    outcomes.add(self.check(wire, body))
            self.assertEqual(outcomes, {True, False})

    def test_deep_nesting_is_no_crash(self):
        for wire in ADAPTERS:
            for depth in (150, *range(940, 1000, 4), 100_000):
                deep = b"[" * depth + b"]" * depth
                for field in (b"novel", b"arguments", b"input", b"error"):
                    with self.subTest(wire=wire.PATH, depth=depth, field=field):
                        self.check(
                            wire,
                            sample(wire, False).replace(
                                b'"name": "read_file"', b'"name": "x", "%s": %s' % (field, deep)
                            ),
                        )
