"""The gateway is closed by default: who is served, what a chat may reach, and what it may spend."""

import json

from support.feishu import ALICE, BOB
from support.resident import ChatCase
from support.steps import Usage, call, calls, say


class Policy(ChatCase):
    def test_a_stranger_costs_nothing_until_the_operator_admits_the_id_in_the_log(self):
        gateway = self.gateway()
        self.feishu.say("let me in", "oc_bob", sender=BOB)
        gateway.wait_for(f"channel=feishu sender={BOB} chat=oc_bob")
        self.feishu.wait_for_acks()
        self.assertEqual(list(self.home.path.glob("state/gateway/inbox/*")), [])

        self.ok("channels", "enable", "feishu", f"--allow={BOB}")
        self.assertEqual(self.exchange("now", "oc_bob", sender=BOB), "echo: now")
        self.assertEqual((len(self.provider.requests), self.feishu.sends, self.feishu.upgrades), (1, 1, 1))

    def test_a_waiting_message_is_dropped_once_its_sender_is_denied(self):
        self.ok("channels", "enable", "feishu", f"--allow={BOB}")
        self.gateway()
        gate = self.hold("first")
        self.feishu.say("steering", sender=BOB)
        self.exchange("/status")
        self.ok("channels", "enable", "feishu", f"--deny={BOB}")
        self.exchange("/status")
        self.assertIn("with 0 later", self.exchange("/status"))
        gate.open()
        self.assertEqual(self.feishu.wait_for(4)[3], "echo: first")
        self.assertEqual(self.exchange("next"), "echo: next")

    def test_an_interrupted_turn_does_not_go_on_once_its_sender_is_denied(self):
        gateway = self.gateway()
        self.hold("first")
        gateway.stop()
        self.ok("channels", "enable", "feishu", f"--deny={ALICE}")

        self.gateway()
        self.assertIn("INTERRUPTED", self.feishu.wait_for(1)[0])
        self.assertEqual(len(self.provider.requests), 1)

    def test_no_message_changes_a_setting(self):
        self.gateway(f"--workdir={self.cwd}", "--tools=read_file")
        as_a_task = json.dumps({"content": "x", "check": "touch hacked", "tools": "+exec_command"})
        for text in (as_a_task, "/tools +exec_command"):
            self.assertEqual(self.exchange(text), f"echo: {text}")
            self.assertEqual(list(self.provider.requests[-1].conversation.tools), ["read_file"])

    def test_a_session_outlasts_a_change_of_flags_unless_its_reach_changes(self):
        gateway = self.gateway("--http-retries=9")
        self.exchange("one")
        self.hold("two")
        gateway.kill()
        gateway = self.gateway()
        self.assertEqual(self.feishu.wait_for(2)[1], "echo: two")
        self.assertEqual(self.provider.requests[-1].conversation.prompts, ["one", "two"])
        self.hold("three")
        gateway.kill()

        self.home.update_profile("mock", read_roots=[])
        self.gateway()
        self.assertIn("Some of it may be done", self.feishu.wait_for(3)[2])
        self.assertIn("new session", self.exchange("four"))
        self.assertEqual(self.feishu.wait_for(5)[4], "echo: four")
        self.assertEqual([each.conversation.prompts for each in self.provider.requests[4:]], [["four"]])

    def test_one_chat_reaches_neither_the_files_nor_the_memory_of_another(self):
        self.gateway(
            f"--workdir={self.root}",
            "--memory=notes",
            "--tools=write_file,read_file,list_directory,search_files",
        )
        self.provider.script(
            calls(call("write_file", path="plan.txt", content="zebra plan")), say("Saved the zebra plan.")
        )
        self.exchange("Keep my zebra plan")
        (plan,) = self.home.path.glob("sub_workspace/*/plan.txt")
        looks = calls(
            call("read_file", path=str(plan)),
            call("list_directory", path=str(plan.parents[1])),
            call("search_files", path=str(self.root), pattern="zebra"),
        )

        self.provider.script(looks, say("Nothing."))
        self.exchange("What is the zebra about?", "oc_other")
        self.assertNotIn(b"zebra plan", self.provider.requests[-1].body)
        self.assertEqual(self.provider.requests[-1].body.count(b"READ_DENIED"), 2)

        self.provider.script(calls(call("read_file", path=str(plan))), say("Read."))
        self.exchange("Read it")
        self.assertEqual(self.provider.requests[-1].conversation.results[0]["content"], "zebra plan")
        self.exchange("/new")
        self.exchange("What is the zebra about?")
        self.assertIn(b"Saved the zebra plan", self.provider.requests[-1].body)

    def test_the_days_budget_outlasts_a_restart_and_begins_anew_the_next_day(self):
        gateway = self.gateway("--budget-tokens=1000")
        self.provider.script(say("Long.", usage=Usage(100, 0, 890)))
        self.exchange("spend")
        gateway.stop()

        self.gateway("--budget-tokens=1000")
        self.assertRegex(
            self.exchange("more"), "BUDGET_EXCEEDED: The server has spent 990 of its 1000 tokens.*midnight"
        )
        self.assertEqual(len(self.provider.requests), 1)
        self.edit("daily-budget.json", day="2001-01-01")
        self.assertEqual(self.exchange("today"), "echo: today")

    def test_model_text_cannot_mention_everyone_or_become_markup(self):
        self.gateway()
        self.provider.script(
            say('<at user_id="all"></at> @_all [pay](https://x.test) <B>now</b> if a < 3: List<T>')
        )
        self.assertEqual(
            self.exchange("hello"),
            '\uff1cat user_id="all">\uff1c/at> \uff20_all [pay] (https://x.test) \uff1cB>now\uff1c/b> if a < 3: List<T>',
        )
