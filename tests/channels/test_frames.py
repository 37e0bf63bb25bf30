"""The parsers of WebSocket and Feishu frames, cut at every byte and fuzzed, and the other pure parts of channels."""

import contextlib
import io
import json
import random
import unittest

from support import feishu, telegram, websocket

from batchcode.channels import feishu_text, webhook
from batchcode.channels.feishu_frames import Frame, Joiner, ping
from batchcode.channels.splitting import first_part
from batchcode.channels.telegram import message_in
from batchcode.net.websocket_frames import FrameError, FrameParser, Message, encode


def mutations(data, seed, count=2000):
    rng = random.Random(seed)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(changed))
            changed[at : at + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 2))
        yield bytes(changed)


def parsed(*pieces, most=200):
    """The messages, and then the error if there is one."""
    parser, found = FrameParser(most), []
    try:
        for piece in pieces:
            parser.feed(piece)
            found.extend(parser.messages())
    except FrameError as error:
        found.append(str(error))
    return found


class WebSocketFrames(unittest.TestCase):
    FRAMES = (
        (2, b""),
        (1, b"a\xc3", False),
        (9, b"hi"),
        (0, b"\xa9", False),
        (0, b"z"),
        (2, b"x" * 126),
        (8, b"\3\xe8"),
    )
    STREAM = b"".join(websocket.frame(*each) for each in FRAMES)

    def test_a_stream_that_is_cut_at_any_byte_gives_the_same_messages(self):
        expected = [(2, b""), (9, b"hi"), (1, "aéz".encode()), (2, b"x" * 126), (8, b"\3\xe8")]
        for at in range(len(self.STREAM) + 1):
            self.assertEqual(parsed(self.STREAM[:at], self.STREAM[at:]), expected)
        long = websocket.frame(2, b"y" * 65536)
        self.assertEqual(
            parsed(*(long[at : at + 1] for at in range(12)), long[12:], most=65536), [(2, b"y" * 65536)]
        )

    def test_a_fuzzed_stream_gives_the_same_however_it_is_cut_and_no_other_error(self):
        endings = set()
        for at, data in enumerate(mutations(self.STREAM, 22)):
            self.assertEqual(parsed(data[: at % 40], data[at % 40 :]), whole := parsed(data))
            endings.update(each for each in whole if isinstance(each, str))
        self.assertEqual(len(endings), 4, endings)

    def test_too_long_a_message_is_refused_at_its_head(self):
        for data in (
            websocket.frame(2, b"x" * 11)[:2],
            websocket.frame(2, b"x" * 6, False) + websocket.frame(0, b"x" * 5),
        ):
            self.assertEqual(parsed(data, most=10), ["a message has more than 10 bytes"])

    def test_our_frames_are_masked_at_every_length_that_changes_their_head(self):
        self.assertEqual(
            encode(Message(1, b"Hello"), bytes.fromhex("37fa213d")).hex(), "818537fa213d7f9f4d5158"
        )  # RFC 6455
        for size in (0, 125, 126, 65535, 65536):
            data = random.Random(size).randbytes(size)
            self.assertEqual(websocket.read_frame(io.BytesIO(encode(Message(2, data), b"\0abc"))), (2, data))


class FeishuFrames(unittest.TestCase):
    EVENT = json.dumps(feishu.event_for("om_1", "oc_1", {"text": "é"})).encode()
    RECORD = feishu.record(1, {"type": "event", "sum": 1, "seq": 0}, b"{}", 300) + feishu.field(9, b"log")

    def test_a_ping_has_its_zeros_and_an_acknowledgement_repeats_the_frame(self):
        self.assertEqual(ping(7).hex(), "08001000180720002a0c0a0474797065120470696e67")
        ack = Frame.parse(Frame.parse(self.RECORD).acknowledgement(200, 12))
        self.assertEqual((ack.headers["biz_rt"], json.loads(ack.payload)), ("12", {"code": 200}))
        self.assertEqual(
            [dict(ack.fields)[number] for number in (1, 2, 3, 4, 9)], [300, 1 << 62, 7, 1, b"log"]
        )

    def test_a_frame_that_is_cut_at_any_byte_has_whole_fields_or_is_refused(self):
        whole, ends = Frame.parse(self.RECORD).fields, []
        for at in range(len(self.RECORD)):
            with contextlib.suppress(ValueError):
                found = Frame.parse(self.RECORD[:at]).fields
                self.assertEqual(found, whole[: len(found)])
                ends.append(len(found))
        self.assertEqual(ends, [4, 5, 6, 7, 8])

    def test_a_payload_is_joined_wherever_it_is_split(self):
        joiner, payload = Joiner(), "飞书é".encode()
        for at in range(len(payload) + 1):
            parts = (
                feishu.record(1, {"message_id": "m", "sum": 2, "seq": seq}, part)
                for seq, part in ((1, payload[at:]), (0, payload[:at]))
            )
            self.assertEqual([joiner.whole(Frame.parse(each)) for each in parts], [None, payload])

    def test_fuzzed_frames_and_events_raise_only_value_error(self):
        def read_frame(data):
            Joiner().whole(frame := Frame.parse(data))
            self.assertEqual(Frame.parse(frame.acknowledgement(200, 1)).payload, b'{"code":200}')

        for read, data in (
            (read_frame, self.RECORD),
            (lambda data: feishu_text.message_in(data, "ou_bot"), self.EVENT),
        ):
            taken = 0
            for each in mutations(data, 22):
                with contextlib.suppress(ValueError):
                    read(each)
                    taken += 1
            self.assertTrue(100 < taken < 1900, taken)


class Texts(unittest.TestCase):
    def test_parts_fit_in_utf16_and_add_up_to_the_text(self):
        rng = random.Random(22)
        for _ in range(300):
            text, most = "".join(rng.choices("ab \n😀字", k=rng.randint(1, 80))), rng.randint(2, 20)
            while text:
                part = first_part(text, most)
                self.assertTrue(
                    text.startswith(part) and 0 < len(part.encode("utf-16-le")) <= 2 * most, (text, most)
                )
                text = text[len(part) :]
        self.assertEqual(first_part("one two\nthree four", 15), "one two\n")

    def test_no_mix_of_markup_survives(self):
        rng, pieces = (
            random.Random(22),
            ["<", "</", "at ", "b>", "@", "_all", "]", "(", "*", "!channel", "here", " "],
        )
        for text in ("".join(rng.choices(pieces, k=12)) for _ in range(2000)):
            self.assertNotRegex(feishu_text.inert(text), r"</?(at |b>)|@_all|\]\(|\*\*.+\*\*")
            self.assertNotRegex(webhook.inert(text), r"<[!@]|@here\b|\]\(")

    def test_the_words_beside_a_video_are_not_passed_on_without_it(self):
        captioned = message_in(telegram.message_for(1, "What is this?", video={"file_id": "v"}), telegram.BOT)
        post = {"content": [[{"tag": "text", "text": "What is this?"}, {"tag": "media", "file_key": "v"}]]}
        event = json.dumps(feishu.event_for("om_1", "oc_1", post, "post")).encode()
        for found in (captioned, feishu_text.message_in(event, feishu.BOT)):
            self.assertEqual((found.text, found.files), ("", ()))

    def test_a_telegram_group_message_counts_only_with_the_bots_own_name(self):
        for text, expected in {
            "😀 @mock_BOT hello @bob": "😀  hello @bob",
            "/stop@Mock_bot": "/stop",
            "/stop": None,
            "@Mock_bot2 hello": None,
            "@x_Mock_bot hello": None,
        }.items():
            found = message_in(telegram.message_for(1, text, chat=-5), telegram.BOT)
            self.assertEqual(found and found.text, expected)
