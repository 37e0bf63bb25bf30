"""The stored files of schedules, channels and the gateway still open, and their unfinished work goes on."""

import time
from pathlib import Path

from support.feishu import Feishu, event_for
from support.resident import ResidentCase

FIXTURE = Path(__file__).parent / "fixtures" / "resident-format-1"


class ResidentFormat(ResidentCase):
    def test_a_killed_gateways_home_goes_on(self):
        feishu = self.serve(Feishu())
        self.copy_fixture(FIXTURE)
        self.edit("channels/feishu.json", options={"app_id": "cli_mock", "url": feishu.origin})
        self.edit("outbox/pending/*.json", expires=time.time() + 600, in_doubt_since=time.time())
        self.edit("daily-budget.json", day=time.strftime("%Y-%m-%d"))
        self.edit("cron/news.json", is_paused=True)
        feishu.events["om_in3"] = event_for("om_in3", "oc_alice", {"text": "one"})
        feishu.push("om_in3")

        gateway = self.gateway("--budget-tokens=100000")
        feishu.wait_for_acks()
        self.assertEqual(feishu.wait_for(2), ["echo: one", "echo: two"])
        gateway.stop()

        self.assertEqual([each.conversation.prompts for each in self.provider.requests], [["one", "two"]])
        self.assertEqual([each["state"] for each in self.outbox()], ["delivered"] * 3)
        self.assertIn('"tokens":26', (self.home.path / "state/daily-budget.json").read_text())
        self.assertEqual(
            (self.job("news")["schedule"], self.job("news")["deliver"]),
            ("cron 0 9 * * 1-5 (UTC)", ["feishu:oc_team"]),
        )
        self.assertRegex(
            self.ok("cron", "logs", "news").stdout, r"completed, exit=0.*\necho: News of 2026-12-31"
        )
