#!/usr/bin/env python3
"""Checks the Feishu and Telegram mocks against their official clients, our WebSocket client against a server on the
websockets package, and next times against croniter. The peers are installed into a throwaway virtual environment.

    python3 scripts/checks/check_messaging_peers.py [unittest's arguments]
"""

import asyncio
import io
import json
import os
import queue
import random
import ssl
import subprocess
import sys
import tempfile
import threading
import unittest
import venv
from collections import Counter
from contextlib import closing
from datetime import datetime, timezone
from importlib.util import find_spec
from itertools import count, islice, takewhile
from pathlib import Path
from zoneinfo import ZoneInfo

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import feishu, telegram

from batchcode.channels.feishu_frames import Frame, ping
from batchcode.failure import Failure
from batchcode.gateway.cron.schedule import Schedule
from batchcode.net.websocket import Refused, WebSocket

PEERS = "lark-oapi==1.7.5", "python-telegram-bot==22.8", "websockets==15.0.1", "croniter==8.0.1"
SCHEDULES, TIMES = 3000, 12


class Lark(unittest.TestCase):
    def setUp(self):
        import lark_oapi

        self.lark, self.mock = lark_oapi, feishu.Feishu()  # left running, as its client cannot be closed
        self.addCleanup(lambda: self.assertEqual(self.mock.problems, []))

    def test_its_long_connection_gets_split_events_acknowledges_them_and_reconnects(self):
        got = queue.Queue()
        handler = (
            self.lark.EventDispatcherHandler.builder("", "")
            .register_p2_im_message_receive_v1(got.put)
            .build()
        )
        quiet = self.lark.LogLevel.CRITICAL
        client = self.lark.ws.Client(feishu.APP_ID, feishu.APP_SECRET, quiet, handler, self.mock.origin)
        threading.Thread(target=client.start, daemon=True).start()
        self.mock.wait_until(lambda: self.mock.peer, "a connection")

        sent = self.mock.say(
            "@_user_1 你好" * 9, "oc_group", parts=7, mentions=[feishu.mention("@_user_1", feishu.BOT)]
        )
        event = got.get(timeout=20).event
        self.assertEqual((event.message.message_id, event.sender.sender_id.open_id), (sent, feishu.ALICE))
        self.assertEqual(json.loads(event.message.content)["text"], "@_user_1 你好" * 9)
        self.assertEqual(
            (event.message.chat_type, event.message.mentions[0].id.open_id), ("group", feishu.BOT)
        )
        self.mock.wait_for_acks()
        self.mock.peer.cut()
        later = self.mock.say("while it is away")
        self.assertEqual(got.get(timeout=20).event.message.message_id, later)
        self.mock.wait_for_acks()

    def test_its_rest_client_sends_replies_and_downloads(self):
        from lark_oapi.api.im import v1

        client = self.lark.Client.builder().app_id(feishu.APP_ID).app_secret(feishu.APP_SECRET)
        im, content = client.domain(self.mock.origin).build().im.v1, json.dumps({"text": "你好"})
        body = (
            v1.CreateMessageRequestBody.builder()
            .receive_id("oc_1")
            .msg_type("text")
            .content(content)
            .uuid("u1")
        )
        create = (
            v1.CreateMessageRequest.builder().receive_id_type("chat_id").request_body(body.build()).build()
        )
        self.assertEqual(im.message.create(create).data.message_id, im.message.create(create).data.message_id)

        self.mock.files["img_1"], asked = b"picture", self.mock.say({"image_key": "img_1"}, kind="image")
        body = v1.ReplyMessageRequestBody.builder().msg_type("text").content(content).uuid("u2").build()
        self.assertTrue(
            im.message.reply(
                v1.ReplyMessageRequest.builder().message_id(asked).request_body(body).build()
            ).success()
        )
        self.assertEqual(
            [each[:3] for each in self.mock.sent], [("oc_1", "你好", None), ("oc_alice", "你好", asked)]
        )
        resource = (
            v1.GetMessageResourceRequest.builder().message_id(asked).file_key("img_1").type("image").build()
        )
        self.assertEqual(im.message_resource.get(resource).file.read(), b"picture")

    def test_its_protobuf_reads_our_frames_and_we_read_its(self):
        from lark_oapi.ws.pb.pbbp2_pb2 import Frame as Theirs

        self.assertEqual(Theirs.FromString(ping(7)).headers[0].value, "ping")
        rng = random.Random(1)
        for _ in range(500):
            frame = Theirs(
                SeqID=rng.getrandbits(64), LogID=0, service=rng.randint(-9, 9), method=1, LogIDNew="é"
            )
            frame.payload = rng.randbytes(rng.randrange(400))
            frame.headers.add(key="type", value="飞" * rng.randrange(90))
            ours = Frame.parse(frame.SerializeToString())
            self.assertEqual((ours.payload, ours.headers), (frame.payload, {"type": frame.headers[0].value}))
            frame.headers.add(key="biz_rt", value="5")
            frame.payload = b'{"code":200}'
            self.assertEqual(Theirs.FromString(ours.acknowledgement(200, 5)), frame)


class PythonTelegramBot(unittest.TestCase):
    def test_it_polls_sends_downloads_and_understands_the_errors(self):
        asyncio.run(self.converse(mock := telegram.Telegram()))
        self.assertEqual(mock.problems, [])

    async def converse(self, mock):
        from telegram import Bot, LinkPreviewOptions, ReplyParameters, error

        mock.files["f1"] = b"content"
        mock.say(
            "😀 @Mock_bot hi", -7, document={"file_id": "f1", "file_unique_id": "u", "file_name": "a.txt"}
        )
        async with Bot(telegram.TOKEN, f"{mock.origin}/bot", f"{mock.origin}/file/bot") as bot:
            (update,) = await bot.get_updates(timeout=1, allowed_updates=["message"])
            message = update.message
            self.assertEqual(list(message.parse_caption_entities().values()), [f"@{bot.username}"])
            self.assertEqual(await bot.get_updates(offset=update.update_id + 1), ())
            await (await message.document.get_file()).download_to_memory(content := io.BytesIO())
            self.assertEqual(content.getvalue(), b"content")

            reply, unseen = (
                ReplyParameters(message.id, allow_sending_without_reply=True),
                LinkPreviewOptions(True),
            )
            await bot.send_message(
                message.chat_id, "你好", reply_parameters=reply, link_preview_options=unseen
            )
            self.assertEqual(mock.sent[0][:3], ("-7", "你好", message.id))
            await bot.send_message(5, "one")
            for kind, text in ((error.RetryAfter, "too soon"), (error.BadRequest, "x" * 4097)):
                with self.assertRaises(kind):
                    await bot.send_message(5, text)
            mock.faults.append(telegram.refusal(400, "Moved", migrate_to_chat_id=-100))
            with self.assertRaises(error.ChatMigrated):
                await bot.send_message(-7, "moved")


class Websockets(unittest.TestCase):
    def serve(self, handler, **options):
        from websockets.sync.server import serve

        server = serve(handler, "127.0.0.1", 0, max_size=None, **options)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.shutdown)
        return f"ws{'s' * ('ssl' in options)}://127.0.0.1:{server.socket.getsockname()[1]}/path?a=1"

    def test_messages_of_every_size_fragments_pings_and_a_clean_close(self):
        seen = queue.Queue()

        def echo(peer):
            peer.send("at once")
            for data in peer:
                peer.send([data[:1], b"", data[1:]])
                peer.ping()
            seen.put((peer.request.path, peer.close_code))

        with closing(WebSocket(self.serve(echo, ping_interval=0.1, ping_timeout=0.5), 10)) as client:
            self.assertEqual(client.receive(10), (1, b"at once"))
            self.assertIsNone(client.receive(2))  # the server would hang up if its pings went unanswered
            for size in (0, 1, 125, 126, 127, 65535, 65536, 3_000_000):
                client.send(data := random.Random(size).randbytes(size))
                self.assertEqual(client.receive(10), (2, data))
        self.assertEqual(seen.get(timeout=20), ("/path?a=1", 1000))

    def test_over_tls_a_wait_that_times_out_loses_nothing(self):
        def echo(peer):
            for data in peer:
                peer.send(data)

        with tempfile.TemporaryDirectory() as folder:
            names = "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"
            make = (
                "openssl",
                "req",
                "-x509",
                "-newkey",
                "rsa:2048",
                "-nodes",
                "-keyout",
                "key",
                "-out",
                "cert",
            )
            subprocess.run([*make, *names], cwd=folder, check=True, capture_output=True)
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(
                f"{folder}/cert", f"{folder}/key"
            )
            os.environ["SSL_CERT_FILE"] = f"{folder}/cert"
            client = WebSocket(self.serve(echo, ssl=context), 10)
        with closing(client):
            self.assertIsNone(client.receive(0.2))
            client.send(data := random.Random(1).randbytes(3_000_000))
            self.assertEqual(next(filter(None, (client.receive(0.001) for _ in range(20_000)))), (2, data))

    def test_a_close_and_a_refusal_are_errors(self):
        with (
            closing(WebSocket(self.serve(lambda peer: None), 10)) as client,
            self.assertRaises(ConnectionError),
        ):
            client.receive(10)
        with self.assertRaises(Refused) as caught:
            WebSocket(self.serve(None, process_request=lambda peer, _: peer.respond(403, "No.")), 10)
        self.assertEqual(caught.exception.status, 403)


def random_field(rng, low, high):
    def item():
        start = rng.randint(low, high - 1)
        span = f"{start}-{rng.randint(start + 1, high)}"
        return rng.choice((str(start), span, f"{span}/{rng.randint(2, 9)}"))

    return rng.choice(
        ("*", "*", f"*/{rng.randint(2, high)}", ",".join(item() for _ in range(rng.randint(1, 3))))
    )


class Croniter(unittest.TestCase):
    ZONES = (
        "UTC",
        "Europe/Berlin",
        "America/New_York",
        "Australia/Lord_Howe",
        "Asia/Kolkata",
        "America/Santiago",
    )

    def test_next_times_agree_but_at_a_clock_change(self):
        """`implement_cron_bug` is croniter's name for Debian's rule on day fields that begin with a star."""
        from croniter import CroniterBadDateError, croniter

        rng, tally = random.Random(22), Counter()
        for _ in range(SCHEDULES):
            text = " ".join(random_field(rng, *span) for span in ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6)))
            zone, now = ZoneInfo(rng.choice(self.ZONES)), rng.randrange(1_800_000_000, 1_900_000_000)
            if rng.random() < 0.3 and (change := self.next_change(now, zone)):
                text, now = " ".join((*text.split()[:2], "* * *")), change - rng.randrange(4 * 3600)
            peer = croniter(
                text, datetime.fromtimestamp(now, zone), implement_cron_bug=True, max_years_between_matches=41
            )
            try:
                ours = list(islice(Schedule.checked("cron", text, zone.key, now).times_after(now), TIMES))
            except Failure:
                self.assertRaises(CroniterBadDateError, peer.get_next, float)
                tally["never, for both"] += 1
                continue
            theirs = set(takewhile(float(ours[-1]).__ge__, (float(peer.get_next(float)) for _ in count())))
            with self.subTest(text, zone=zone.key, now=now):
                self.assertEqual(set(ours) - theirs, set())
                self.assertEqual(
                    [each for each in theirs - set(ours) if not self.is_at_a_change(each, zone)], []
                )
            tally["agree" if theirs == set(ours) else "croniter adds a run at a clock change"] += 1
        print(f"\n{SCHEDULES} schedules, up to {TIMES} times each: {dict(tally)}")

    @staticmethod
    def next_change(moment, zone):
        hours = range(moment, moment + 250 * 86400, 3600)
        offset = datetime.fromtimestamp(moment, zone).utcoffset()
        return next(
            (each for each in hours if datetime.fromtimestamp(each, zone).utcoffset() != offset), None
        )

    @staticmethod
    def is_at_a_change(moment, zone):
        around = (
            datetime.fromtimestamp(moment + hours * 3600, timezone.utc).astimezone(zone)
            for hours in (-1.01, 1.01)
        )
        return len({each.utcoffset() for each in around}) == 2


def main() -> int:
    if all(map(find_spec, ("lark_oapi", "telegram", "websockets", "croniter"))):
        unittest.main(verbosity=2)
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        subprocess.run([f"{folder}/bin/pip", "install", "--quiet", *PEERS], check=True)
        return subprocess.run([f"{folder}/bin/python", __file__, *sys.argv[1:]], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
