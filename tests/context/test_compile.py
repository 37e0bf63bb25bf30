"""Reading ctx.json and compiling it, without the CLI."""

import json
import random
import unittest

from support.home import TIMESTAMP, assistant_evt, call_evt, make_ctx, reasoning_evt, result_evt, user_evt

from batchcode.context import history
from batchcode.context.compile import Transcript
from batchcode.failure import Failure

ASK = [user_evt("q")]
ODD_VALUES = (None, True, 0, -1, 1, 2, 1.5, "", "a", "tool", [], [1], [[]], {}, {"id": []})


def load(ctx):
    return history.load(json.dumps(ctx).encode())


def compiled(ctx):
    return Transcript(load(ctx))


def altered(part, index, **fields):
    """A question and its reply, with one record changed."""
    ctx = make_ctx(ASK, [assistant_evt("a")])
    ctx[part][index].update(fields)
    return ctx


def random_ctx(rng):
    """A valid history whose IDs and file order say nothing about its logical order."""
    messages = []
    for _ in range(rng.randint(1, 4)):
        messages.append([user_evt(rng.choice(["a", "é\n", "\u2028中"])) for _ in range(rng.randint(1, 3))])
        ids = rng.sample("abc", rng.randint(0, 3))
        messages.append([reasoning_evt("r"), assistant_evt(rng.choice(["t", "", None])), *map(call_evt, ids)])
        messages += [[result_evt(each)] for each in rng.sample(ids, len(ids))]
    ctx = make_ctx(*messages)
    numbers = rng.sample(range(1, 500), len(ctx["events"]))
    for event in ctx["events"]:
        event["evt_id"] = numbers[event["evt_id"] - 1]
    for msg, number in zip(ctx["msgs"], rng.sample(range(1, 500), len(messages)), strict=True):
        msg.update(msg_id=number, evt_ids=[numbers[old - 1] for old in msg["evt_ids"]])
    rng.shuffle(ctx["events"])
    rng.choice([ctx, *ctx["msgs"], *ctx["events"]])["later_feature"] = {"a": [1]}
    return ctx, messages


def slots(value):
    """Every (container, key) below a JSON value."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from slots(value[key])


class Compile(unittest.TestCase):
    def test_each_kind_of_damage_has_its_code_and_exits_2(self):
        cases = [
            ("CTX_SCHEMA", []),
            ("CTX_SCHEMA", {**make_ctx(ASK), "schema_version": 2}),
            ("CTX_SCHEMA", {"schema_version": 1, "msgs": []}),
            ("EVT_SCHEMA", altered("events", 0, evt_id=True)),
            ("EVT_SCHEMA", altered("events", 0, kind="system_content")),
            ("MSG_SCHEMA", altered("msgs", 0, msg_id=0)),
            ("MSG_SCHEMA", altered("msgs", 0, evt_ids="1")),
            ("DUPLICATE_EVT", altered("events", 1, evt_id=1)),
            ("DUPLICATE_MSG", altered("msgs", 1, msg_id=1)),
            ("MISSING_EVT", altered("msgs", 1, evt_ids=[2, 3])),
            ("SHARED_EVT", altered("msgs", 1, evt_ids=[1, 2])),
            ("ORPHAN_EVT", altered("msgs", 1, evt_ids=[])),
            ("PROTOCOL_INCOMPATIBLE", altered("msgs", 1, format="other")),
            ("ROLE_CONFLICT", make_ctx([user_evt("q"), assistant_evt("a")])),
            ("UNSUPPORTED_CONTENT", make_ctx([user_evt([{"type": "image"}])])),
            ("NULL_FRAGMENT", make_ctx(ASK, [assistant_evt(None), assistant_evt("a")])),
            ("INVALID_TOOL_CALL", make_ctx(ASK, [call_evt("a", arguments={})])),
            ("INVALID_TOOL_RESULT", make_ctx(ASK, [call_evt("a")], [result_evt("a", {})])),
            ("DUPLICATE_TOOL_ID", make_ctx(ASK, [call_evt("a"), call_evt("a")])),
            ("TOOL_FIELD_CONFLICT", make_ctx(ASK, [("tool_call", []), call_evt("a")])),
            (
                "TOOL_MESSAGE_SHAPE",
                make_ctx(ASK, [call_evt("a"), call_evt("b")], [result_evt("a"), result_evt("b")]),
            ),
            ("UNPAIRED_TOOL", make_ctx(ASK, [result_evt("a")])),
            ("UNPAIRED_TOOL", make_ctx(ASK, [call_evt("a")], [result_evt("a")], [result_evt("a")])),
            ("TOOL_SEQUENCE", make_ctx(ASK, [call_evt("a")], ASK, [result_evt("a")])),
        ]
        for code, ctx in cases:
            with self.subTest(code, ctx=ctx):
                with self.assertRaises(Failure) as caught:
                    compiled(ctx)
                self.assertEqual((caught.exception.code, caught.exception.exit_status), (code, 2))

    def test_empty_and_incomplete_msgs_are_skipped_with_a_warning_even_between_a_call_and_its_result(self):
        ctx = make_ctx(ASK, [call_evt("a")], [], [result_evt("a")], [call_evt("cut")], ASK)
        ctx["msgs"][4]["complete"] = False

        transcript = compiled(ctx)

        self.assertEqual([message.msg_id for message in transcript.messages], [1, 2, 4, 6])
        self.assertEqual([warning.code for warning in transcript.warnings], ["EMPTY_MSG", "INCOMPLETE_MSG"])

    def test_null_empty_and_absent_text_stay_distinct_and_an_empty_call_is_no_request(self):
        ctx = make_ctx(
            [assistant_evt(None), ("tool_call", None)],
            [assistant_evt(""), ("tool_call", [])],
            [reasoning_evt("r")],
        )

        seen = [(each.text, each.has("assistant_content"), each.calls) for each in compiled(ctx).messages]

        self.assertEqual(seen, [(None, True, ()), ("", True, ()), (None, False, ())])

    def test_an_empty_history_is_stored_with_blank_lines(self):
        self.assertEqual(
            history.dump(load(make_ctx())), b'{"schema_version":1,"msgs":[\n\n],"events":[\n\n]}\n'
        )

    def test_any_valid_history_round_trips_and_compiles_in_logical_order(self):
        for seed in range(150):
            ctx, messages = random_ctx(random.Random(seed))

            transcript = compiled(ctx)

            self.assertEqual(json.loads(history.dump(load(ctx))), ctx, seed)
            self.assertEqual(
                [each.msg_id for each in transcript.messages], [msg["msg_id"] for msg in ctx["msgs"]]
            )
            typed = [
                "".join(text for _, text in pairs) for pairs in messages if pairs[0][0] == "user_content"
            ]
            sent = [message.text for message in transcript.messages if message.role == "user"]
            self.assertEqual(sent, [f"[UTC {TIMESTAMP}]\n{text}" for text in typed], seed)
            self.assertFalse(transcript.unanswered, seed)

    def test_any_damaged_history_gives_a_coded_failure_or_paired_messages(self):
        codes = set()
        for seed in range(1000):
            rng = random.Random(seed)
            ctx, _ = random_ctx(rng)
            container, key = rng.choice(list(slots(ctx)))
            if rng.random() < 0.3:
                del container[key]
            else:
                container[key] = rng.choice(ODD_VALUES)
            try:
                messages = compiled(ctx).messages
            except Failure as failure:
                codes.add(failure.code)
                continue
            pending = set()
            for message in messages:
                self.assertEqual(message.call_id in pending, bool(pending) or message.role == "tool", seed)
                pending = (pending - {message.call_id}) | {call.id for call in message.calls}
        self.assertGreater(len(codes), 8)
