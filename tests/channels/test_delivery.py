"""`--deliver` and the outbox: what is sent, and what happens when a service fails."""

import os
import time

from support import feishu, telegram
from support.messaging import after_arrival
from support.resident import ResidentCase
from support.steps import hang_up, http_error, json_body, say

MARK = "(Sent again, as the last try may not have arrived.)\n"


class Delivery(ResidentCase):
    def ask(self, target, *flags):
        return self.batchcode("ask", "hello", f"--deliver={target}", *flags)

    def states(self):
        return [each["state"] for each in self.outbox()]

    def test_a_batch_sends_its_summary_once_and_a_webhooks_url_is_never_shown(self):
        self.with_webhook()
        self.provider.script_for("two", http_error(400, "Refused."))
        tasks = [{"name": name, "content": name, "answer_via": "text"} for name in ("one", "two")]
        result = self.batch(tasks, f"--deliver={self.webhook.url}", "--batch=pair")

        self.assertEqual(result.codes("critical"), ["API_HTTP_ERROR"])
        (text,) = self.webhook.texts()
        self.assertRegex(
            text,
            r"(?s)^Batch pair: incomplete.\n1 completed, 1 failed.*one: echo: one\n\ntwo: API_HTTP_ERROR",
        )
        self.assertLessEqual(
            {"exit": 1, "batch_name": "pair", "raw": text}.items(), self.webhook.requests[0].json.items()
        )
        again = self.batchcode("batch", "show", "pair", "--out=pair.csv", f"--deliver={self.webhook.url}")
        self.assertIn("ALREADY_DELIVERED", again.codes("warning"))
        self.assertEqual(
            [(each["state"], each["to"]) for each in self.outbox()],
            [("delivered", f"{self.webhook.origin}/…")],
        )

    def test_a_result_that_has_changed_at_no_cost_is_sent_again(self):
        self.with_feishu()
        for word in ("echo", "other"):
            self.write(
                "cwd/s.jsonl", f'{{"content":"hi","answer_via":"text","expect":{{"contains":"{word}"}}}}'
            )
            for _ in range(2):
                self.batchcode("eval", "s.jsonl", "--batch=e", "--deliver=feishu:oc_1")
        self.assertEqual(
            (["100%" in text for text in self.feishu.texts()], len(self.provider.requests)),
            ([True, False], 1),
        )

    def test_a_map_of_other_rows_is_sent_although_its_summary_reads_the_same(self):
        self.with_feishu()
        self.provider.default = say('{"label":"bug"}')
        self.provider.script_for("refused", *[http_error(400, "Refused.")] * 3)
        for row in ("a", "b", "b"):
            self.write("cwd/t.csv", f"text\n{row}\nrefused\n")
            self.batchcode(
                "map", "t.csv", "{text}", "--labels=bug,other", "--out=o.csv", "--deliver=feishu:oc_1"
            )
        self.batchcode("batch", "show", "last", "--deliver=feishu:oc_1")
        self.assertEqual(len(self.feishu.sent), 2)

    def test_every_tick_warns_of_a_message_that_is_held_up(self):
        self.with_feishu()
        without_secret = {"env": {"FEISHU_SECRET": ""}}
        self.batchcode("ask", "hi", "--deliver=feishu:oc_1", **without_secret)
        self.assertEqual(self.ok("cron", "tick", **without_secret).codes("warning"), ["DELIVERY_PENDING"])

    def test_a_long_batchs_summary_keeps_its_failure_and_its_reduce(self):
        self.with_webhook()
        self.provider.script_for("q23", http_error(400, "Refused."))
        tasks = [{"name": f"t{number}", "content": f"q{number}"} for number in range(25)]
        self.batch(tasks, "--answer-via=text", "--deliver=env:HOOK")
        self.batch(
            [{"content": f"r{n}"} for n in range(25)],
            "--answer-via=text",
            "--reduce=Sum up",
            "--deliver=env:HOOK",
        )

        with_failure, with_reduce = self.webhook.texts()
        self.assertRegex(with_failure, r"t18: echo: q18\n\nt23: API_HTTP_ERROR.*\n\nAnd 5 more")
        self.assertIn("Sum up", with_reduce)

    def test_rows_that_are_not_shown_are_not_sent(self):
        self.with_feishu()
        self.write("cwd/t.csv", "text\npublic\nprivate\n")
        self.ok("map", "t.csv", "{text}", "--batch=rows")
        self.batch(
            [{"name": each, "content": each} for each in ("public", "private")],
            "--answer-via=text",
            "--batch=tasks",
        )
        for name, condition in (("rows", "text=public"), ("tasks", "name=public")):
            self.ok("batch", "show", name, f"--where={condition}", "--deliver=feishu:oc_1")
        self.assertEqual(
            [("public" in each, "private" in each) for each in self.feishu.texts()], [(True, False)] * 2
        )

    def test_a_label_is_sent_once_whichever_command_shows_it(self):
        self.with_feishu()
        self.provider.script(say('{"label":"bug"}'))
        self.ask("feishu:oc_1", "--labels=bug,other", "--batch=one")
        self.ok("batch", "show", "one", "--deliver=feishu:oc_1")
        self.provider.script(say('{"label":""}'))
        self.ask("feishu:oc_1", "--extract=label")
        self.assertEqual(self.feishu.texts(), ["bug", '{"label":""}'])

    def test_a_bad_target_is_refused_before_any_request(self):
        self.ok("channels", "list")
        for code, target in {
            "CHANNEL_DISABLED": "feishu:oc_1",
            "NOT_FOUND": "slack:1",
            "INVALID_ARGUMENT": "feishu",
        }.items():
            self.assert_refused(code, "task", "--content=hello", f"--deliver={target}")

    def test_a_long_text_goes_in_order_through_throttling_a_stale_token_and_a_lost_reply(self):
        self.with_feishu()
        self.provider.script(say(text := "".join(f"第{number}行 😀\n" for number in range(5000)).strip()))
        throttled = feishu.refusal(99991400, 429, {"x-ogw-ratelimit-reset": 1})
        self.feishu.faults += [
            None,
            throttled,
            None,
            feishu.refusal(99991663),
            None,
            after_arrival(hang_up()),
            None,
            feishu.refusal(230020),
        ]

        self.assertEqual(self.ask("feishu:oc_1").stderr, "")
        self.assertEqual(("".join(self.feishu.texts()), len(self.feishu.sent)), (text, 5))
        self.assertGreaterEqual(self.feishu.sent[1].time - self.feishu.sent[0].time, 1)
        self.assertEqual(
            (self.states(), self.feishu.throttled, len(self.feishu.tokens)), (["delivered"], 0, 2)
        )

    def test_only_a_confirmation_counts_as_delivered_and_the_next_tick_tries_again(self):
        self.with_feishu().faults += [
            json_body({"code": 0, "data": {}}),
            json_body("a portal's page"),
            http_error(502),
        ]
        result = self.ask("feishu:oc_1")
        self.assertEqual(
            (result.returncode, result.stdout, result.codes("warning")),
            (0, "echo: hello\n", ["DELIVERY_PENDING"]),
        )
        self.assertEqual(self.states(), ["pending"])

        self.ok("cron", "tick")
        self.assertEqual((self.feishu.texts(), self.states()), (["echo: hello"], ["delivered"]))

    def test_a_refused_message_fails_the_command_and_can_be_retried_for_free(self):
        self.with_feishu().faults += [feishu.refusal(230002, 200)]
        result = self.ask("feishu:oc_1", "--json")
        self.assert_failed(result, "DELIVERY_FAILED", 1)
        self.assertEqual((result.json["exit"], result.json["tasks"][0]["answer"]), (1, "echo: hello"))
        self.assertRegex(self.ok("channels", "outbox").stdout, r"failed=1\]\n.*\n.* failed .*code 230002")

        self.ok("channels", "outbox", f"--retry={self.outbox()[0]['id']}")
        self.assertEqual((self.feishu.texts(), len(self.provider.requests)), (["echo: hello"], 1))

    def test_a_stale_message_expires_and_a_damaged_one_is_reported(self):
        self.with_feishu()
        self.assertIn(
            "FEISHU_SECRET",
            self.batchcode("ask", "hi", "--deliver=feishu:oc_1", env={"FEISHU_SECRET": ""}).stderr,
        )
        self.edit("outbox/pending/*.json", expires=time.time() - 9 * 3600)
        self.write(f"home/state/outbox/pending/{'0' * 32}.json", "{")

        result = self.batchcode("cron", "tick")
        self.assertEqual(
            (result.codes("critical"), result.codes("warning")), (["DELIVERY_FAILED"], ["OUTBOX_CORRUPT"])
        )
        self.assertEqual((self.states(), self.feishu.sends), (["failed"], 0))

    def test_without_a_key_for_repeats_a_doubtful_send_is_marked_and_on_record(self):
        self.with_telegram().faults += [after_arrival(hang_up())]
        self.ask(f"telegram:{telegram.ALICE}")
        self.assertEqual(self.telegram.texts(), ["echo: hello", f"{MARK}echo: hello"])
        self.assertEqual(
            ([each["may_be_doubled"] for each in self.outbox()], self.telegram.throttled), ([True], 0)
        )

    def test_after_feishus_hour_a_repeat_is_marked_too_and_repeats_have_an_end(self):
        self.with_feishu().faults += [hang_up()] * 5
        self.ask("feishu:oc_1")
        self.edit("outbox/pending/*.json", in_doubt_since=time.time() - 3600)

        self.assertIn(
            "may or may not have arrived", self.batchcode("cron", "tick").diagnostic("DELIVERY_FAILED")
        )
        self.assertEqual(
            [b"Sent again" in each.body for each in self.feishu.requests if b"uuid" in each.body],
            [False] * 3 + [True] * 2,
        )

    def test_a_running_gateway_drains_what_another_process_adds(self):
        self.with_feishu().faults += [http_error(503)] * 2
        self.gateway(until="CHANNEL_LIVE")
        self.batchcode("ask", "hello", "--deliver=feishu:oc_1", env={"FEISHU_SECRET": ""})
        self.assertEqual(self.feishu.wait_for(1), ["echo: hello"])

    def test_a_variable_names_the_commands_own_webhook_and_a_closed_pipe_does_not_stop_it(self):
        of_the_gateway = self.with_webhook()
        self.gateway()
        self.with_webhook()
        source, sink = os.pipe()
        os.close(source)
        self.addCleanup(os.close, sink)

        self.ok("ask", "hello", "--deliver=env:HOOK", stdout=sink)
        self.assertEqual((self.webhook.texts(), of_the_gateway.sends), (["echo: hello"], 0))
