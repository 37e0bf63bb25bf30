"""The pure parts of compaction: seeded histories at any budget, and what providers say of an overflow."""

import json
import random
import unittest

from support.effective import effective_of

from batchcode.context.compaction import Compaction, Frame, Marks
from batchcode.context.compile import Transcript, call_block, result_block
from batchcode.context.history import REASONING, TEXT, USER, Block, History, Numbering
from batchcode.context.shrink import size_of
from batchcode.context.tokens import estimate
from batchcode.failure import Failure
from batchcode.net.fault import Remedy
from batchcode.providers.error_rules import Sent
from batchcode.providers.errors import http_fault, reported_fault

SEEDS = 70
WORDS = ("ledger ", "账本", "книга ", '"\\\n', "🙂", "x")


def text(rng):
    return rng.choice(WORDS) * rng.choice((0, 1, 5, 20, 20, 80, 80, 300, 3000))


def messages_of(rng):
    history = History((), {})
    transcript, numbering = Transcript(history), Numbering(history)

    def add(*blocks):
        transcript.add(numbering.turn(blocks, "2026-01-02T03:04:05Z"))

    add(Block(USER, text(rng)))
    for step in range(rng.randrange(40)):
        if rng.random() < 0.15:
            add(Block(USER, text(rng)))
            continue
        ids = [f"c{step}_{at}" for at in range(rng.choice((0, 1, 1, 1, 3, 12)))]
        forms = (
            json.dumps({"path": "a", "content": text(rng)}),
            json.dumps({"rows": [text(rng)]}),
            "{}",
            text(rng),
        )
        made = [call_block(each, "write_file", rng.choice(forms)) for each in ids]
        add(*[Block(REASONING, text(rng))] * rng.randrange(2), Block(TEXT, text(rng)), *made)
        for each in ids:
            add(result_block(each, text(rng)))
    return transcript.messages


class AnyHistory(unittest.TestCase):
    def test_it_fits_with_its_calls_paired_and_its_request_intact_or_fails_clearly(self):
        outcomes = {"failed": 0, "summarised": 0, "shortened": 0, "whole": 0}
        for seed in range(SEEDS):
            rng = random.Random(seed)
            messages, marks = messages_of(rng), Marks()
            fixed, budget = rng.choice((0, 700)), int(200 * 1.06 ** rng.randrange(100))
            ends = [
                at for at in range(1, len(messages)) if messages[at].role != "tool" and rng.random() < 0.4
            ]
            for end in (*ends, len(messages)):  # the marks carry over, as in a session
                request = max(at for at in range(end) if messages[at].is_request)
                frame = Frame(messages[:end], request, fixed, budget)
                with self.subTest(seed=seed, end=end):
                    try:
                        marks = Compaction(frame, marks, lambda *_, rng=rng: text(rng)).fit()
                    except Failure as failure:
                        self.check_failure(frame, failure)
                        outcomes["failed"] += 1
                        continue
                    self.check_view(frame, marks)
                    outcomes[
                        "summarised" if marks.summary else "whole" if marks == Marks() else "shortened"
                    ] += 1
        self.assertGreater(min(outcomes.values()), 15, outcomes)

    def check_failure(self, frame, failure):
        asked = size_of(frame.messages[frame.request])
        self.assertEqual(failure.code, "CONTEXT_OVERFLOW")
        self.assertRegex(failure.message, rf"about {asked} tokens.* {frame.fixed};.* {frame.budget}\b")
        self.assertGreater(frame.fixed + asked + 150, frame.budget, "there was room")

    def check_view(self, frame, marks):
        view = marks.view(frame.messages)
        self.assertLessEqual(frame.fixed + sum(map(size_of, view)), frame.budget)
        self.assertEqual(sum(message is frame.messages[frame.request] for message in view), 1)
        self.assertEqual(view[0].role, "user")
        pending = set()
        for message in view:
            if message.role == "tool":
                pending.remove(message.call_id)
            else:
                self.assertFalse(pending)
                pending = {call.id for call in message.calls}
        self.assertFalse(pending)

    def test_the_estimate_counts_a_token_for_each_cjk_character(self):
        self.assertEqual(
            [estimate(each * 400) for each in ("a", "я", "账", "あ", "한")], [100, 250, 400, 400, 400]
        )


OVERFLOWS = {
    "This model's maximum context length is 65536 tokens. However, you requested 78192 tokens (70000 in the "
    "messages, 8192 in the completion).": (65536, 70000, 8192),
    "Input token exceed the limit": (None, None, None),
    "This model's maximum context length is 8192 tokens. However, your messages resulted in 9001 tokens.": (
        *(8192, 9001, None),
    ),
    "Your input exceeds the context window of this model.": (None, None, None),
    "prompt is too long: 213,462 tokens > 200,000 maximum": (200000, 213462, None),
    "input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000": (200000, 188240, 21333),
    "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).": (
        *(1048575, 1196265, None),
    ),
    "This endpoint's maximum context length is 32768 tokens. However, you requested about 41000 tokens (40000 of "
    "text input, 1000 in the output).": (32768, 40000, 1000),
    "'max_tokens' is too large: 4000. This model's maximum context length is 8192 tokens and your request has "
    "5000 input tokens": (8192, 5000, 4000),
    "The decoder prompt (length 9000) is longer than the maximum model length of 8192.": (8192, 9000, None),
    "input length (9000 tokens) exceeds the model's maximum context length (8192 tokens)": (8192, 9000, None),
    "Please reduce the length of the messages or completion.": (None, None, None),
    "Prompt contains 40000 tokens and 0 draft tokens, too large for model with 32768 maximum context length": (
        *(32768, 40000, None),
    ),
    "request (5120 tokens) exceeds the available context size (4096 tokens), try increasing it": (
        4096,
        5120,
        None,
    ),
}
NOT_OVERFLOWS = (
    (429, "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000."),
    (
        429,
        "Request too large on tokens per min: Limit 30000, Requested 45000. The input tokens must be reduced.",
    ),
    (429, "This would exceed the rate limit of 20,000 input tokens per minute. Reduce the prompt length."),
    (400, "Rate limit exceeded: wait, or reduce the length of the messages."),
    (400, "Too many tokens, please wait before trying again."),
    (400, "max_tokens is too large: 99999. This model supports at most 16384 completion tokens."),
)


def faults(status, message):
    """As an HTTP error, and as an error inside a 200."""
    event, sent = {"error": {"message": message}}, Sent(effective_of())
    return http_fault(status, {}, json.dumps(event).encode(), sent), reported_fault(event, sent)


class Wordings(unittest.TestCase):
    def test_each_overflow_is_known_with_its_sizes(self):
        for message, sizes in OVERFLOWS.items():
            for fault in (*faults(400, message), *faults(400, message.upper())):
                found = tuple(map(fault.where.get, ("window", "counted", "reply")))
                self.assertEqual((fault.remedy, found), (Remedy.SHORTEN, sizes), message)

    def test_rate_limits_and_other_errors_are_not(self):
        for status, message in NOT_OVERFLOWS:
            self.assertNotIn(Remedy.SHORTEN, [fault.remedy for fault in faults(status, message)], message)
