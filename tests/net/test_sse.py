"""Event-stream framing gives the same events wherever the reads happen to end."""

import random
import unittest

from batchcode.net.sse import EventStream

STREAMS = (
    ("data: a\n\ndata: b\n\n", ["a", "b"]),
    ("data: a\r\ndata: b\r\n\r\ndata: c\r\rdata: d\n\r\n", ["a\nb", "c", "d"]),
    ("\ufeffdata: 中🙂\n\n", ["中🙂"]),
    ("data:tight\n\ndata:  spaced \n\ndata: a:b\n\n", ["tight", " spaced ", "a:b"]),
    (": keep-alive\n\n\n\nevent: ping\nid: 1\n\ndata: a\n: data: no\ndatabase: no\ndata\n\n", ["a\n"]),
    ("data: a\u2028b\x85c\x0bd\x0ce\n\n", ["a\u2028b\x85c\x0bd\x0ce"]),
    ("data: whole\n\ndata: unfinished\n", ["whole"]),
)


def events(blocks):
    stream = EventStream()
    return [data.decode() for block in blocks for data in stream.feed(block)]


class Framing(unittest.TestCase):
    def test_a_stream_cut_at_any_byte_or_at_every_byte_gives_its_events(self):
        for text, expected in STREAMS:
            data = text.encode()
            with self.subTest(text):
                self.assertEqual(events(data[at : at + 1] for at in range(len(data))), expected)
                for at in range(len(data) + 1):
                    self.assertEqual(events([data[:at], b"", data[at:]]), expected, at)

    def test_an_id_counts_once_its_event_is_whole_and_a_retry_once_its_line_is(self):
        cases = {
            b"id: a\ndata:\n\ndata: x\n\n": (b"a", 1),
            b"id:a\r\nretry:250\r\n\r\nid: b\ndata: x\n": (b"a", 0.25),
            b"id: a\n\nid: b\0\nretry: -1\nretry: 1.5\nretry\n\nretry: 5": (b"a", 1),
            b"id: a\n\nid\n\nretry: 0\n": (b"", 0),
        }
        for data, expected in cases.items():
            for at in range(len(data) + 1):
                stream = EventStream()
                stream.feed(data[:at])
                stream.feed(data[at:])
                stream.unfinished()
                self.assertEqual((stream.last_id, stream.retry_seconds), expected, (data, at))

    def test_any_events_survive_any_line_ends_comments_and_cuts(self):
        for seed in range(500):
            rng = random.Random(seed)
            end = rng.choice(["\n", "\r\n", "\r"])
            sent = ["".join(rng.choices("a :\né🙂", k=rng.randint(1, 9))) for _ in range(4)]
            lines = []
            for payload in sent:
                lines += [f"data: {line}" for line in payload.split("\n")]
                lines += [*rng.choice([[], [": note"], ["event: x"]]), ""]
            data = "".join(line + end for line in lines).encode()
            cuts = sorted(rng.sample(range(len(data)), 8))

            blocks = [data[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]

            self.assertEqual(events(blocks), sent, seed)
