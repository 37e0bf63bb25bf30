"""Setting up channels, Telegram's own ways, and a plugin's channel."""

import shutil

from support import feishu, telegram
from support.documents import png
from support.process import REPO
from support.resident import ResidentCase
from support.steps import say


class Setup(ResidentCase):
    def test_saving_contacts_nobody_and_only_a_test_is_proof(self):
        self.with_feishu()
        self.assertEqual(self.feishu.requests, [])
        self.assertEqual(
            self.ok("channels", "test", "feishu").stdout, f"feishu/test: delivered to feishu:{feishu.ALICE}\n"
        )
        self.assertEqual([each.chat for each in self.feishu.sent], [feishu.ALICE])

        self.secrets.add(wrong := "fs-wrong-0b7e55a1")
        self.ok(
            "channels",
            "enable",
            "feishu",
            "--app-secret-stdin",
            "--allow=ou_b, ou_c",
            f"--deny={feishu.ALICE}",
            stdin=f"{wrong}\r\n",
        )
        self.assertRegex(
            self.ok("channels", "list").stdout, r"feishu +enabled +stored +ou_b,ou_c\ntelegram +disabled"
        )
        self.assert_failed(result := self.batchcode("channels", "test", "feishu:oc_1"), "DELIVERY_FAILED", 1)
        self.assertIn("app secret invalid: [key]", result.stderr)
        self.assertEqual((self.home.path / "state/channels/feishu.json").stat().st_mode & 0o777, 0o600)

    def test_bad_settings_are_refused_and_no_secret_is_shown(self):
        self.ok("channels", "list")
        self.assert_all_refused("channels", {
            "NOT_FOUND": ["enable feishoo", "disable ../x", "outbox --retry=../x", "enable telegram --deny=1"],
            "CHANNEL_DISABLED": ["test telegram"],
            "INVALID_CONFIG": [
                "enable feishu --app-secret-env=FEISHU_SECRET", "enable telegram",
                "enable telegram --token-env=FEISHU_SECRET",
                f"enable telegram --token-env={telegram.TOKEN}", "enable telegram --token-env=BOT_TOKEN --allow=*",
                "enable telegram --token-env=BOT_TOKEN --url=http://x.test",
                "enable telegram --token-env=BOT_TOKEN --app-id=a",
            ],
        })  # fmt: skip
        warned = self.ok("channels", "enable", "telegram", "--token-env=UNSET").codes("warning")
        self.assertEqual(warned, ["MISSING_API_KEY", "ALLOW_LIST_EMPTY"])


class Telegram(ResidentCase):
    def test_chats_pictures_and_a_redelivery_after_a_restart(self):
        self.with_telegram().files["big"] = picture = png(4, 4)
        self.telegram.poll_faults.append(
            telegram.refusal(502, f"Bad Gateway for /bot{telegram.TOKEN}/getUpdates")
        )
        sizes = [{"file_id": "big", "width": 4, "height": 4}, {"file_id": "small", "width": 1, "height": 1}]
        self.provider.script_for("What is it?", say("<b>A</b> *square*"))
        first = self.telegram.say("What is it?", photo=sizes)
        self.telegram.say("not for the bot", -7)
        in_group = self.telegram.say("@Mock_bot hello", -7)
        gateway = self.gateway()

        self.telegram.wait_for(2)
        self.assertEqual(
            sorted(each[:3] for each in self.telegram.sent),
            [("-7", "echo: hello", in_group["message_id"]), ("1001", "<b>A</b> *square*", None)],
        )
        self.assertIn([("image/png", picture)], [each.conversation.media for each in self.provider.requests])
        self.assertIn("Bad Gateway for /bot[key]/getUpdates", gateway.log)
        self.telegram.wait_for_acks()
        gateway.stop()

        self.telegram.push(first)
        self.telegram.say("/start")
        self.gateway()
        self.assertIn("/stop", self.telegram.wait_for(2, "1001")[1])
        self.assertEqual((len(self.provider.requests), self.telegram.throttled), (2, 0))

    def test_a_long_text_is_split_and_a_wait_and_a_moved_group_are_followed(self):
        self.with_telegram().faults += [
            telegram.refusal(400, "Moved", migrate_to_chat_id=77),
            None,
            telegram.refusal(429, "Wait", retry_after=1),
        ]
        self.provider.script(say(text := "😀" * 3000))
        self.ok("ask", "hello", "--deliver=telegram:5")
        self.assertEqual(
            ("".join(self.telegram.texts()), [each.chat for each in self.telegram.sent]), (text, ["77", "5"])
        )


class Plugin(ResidentCase):
    def test_the_example_channel_serves_a_chat(self):
        shutil.copytree(REPO / "scripts/plugins/folder_channel", self.home.path / "plugins/folder_channel")
        self.assert_failed(self.batchcode("channels", "enable", "folder", env={}), "INVALID_CONFIG", 2)
        self.ok("channels", "enable", "folder", f"--option=path={self.cwd}", "--allow=ann", env={})
        self.write("cwd/in/ann.1.txt", "hello")

        self.gateway(until="TURN_ENDED").stop()
        self.ok("cron", "tick")
        self.assertEqual([each.read_text() for each in self.cwd.glob("out/ann.*.txt")], ["echo: hello"])
        self.assertEqual(list(self.cwd.glob("in/*")), [])
