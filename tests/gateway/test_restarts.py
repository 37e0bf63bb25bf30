"""Nothing is lost or doubled by a redelivery, a kill, a signal or a disk error."""

from support.messaging import after_arrival
from support.resident import ChatCase, echo
from support.steps import call, calls, say, stall


class Restarts(ChatCase):
    def test_a_redelivery_is_known_after_a_restart_and_what_was_delivered_is_not_resent(self):
        gateway = self.gateway()
        first = self.feishu.say("once")
        self.feishu.push(first)
        self.feishu.wait_for(1)
        gateway.stop()

        self.feishu.push(first)
        self.gateway()
        self.assertEqual(self.exchange("later"), "echo: later")
        self.assertEqual(self.feishu.texts(), ["echo: once", "echo: later"])
        self.assertEqual((len(self.provider.requests), self.feishu.sends), (2, 2))

    def test_an_acknowledged_turn_and_its_steering_go_on_after_a_kill_or_a_signal(self):
        self.write("cwd/a.txt", "A")
        flags, gate = (f"--workdir={self.cwd}", "--tools=read_file"), self.provider.gate()
        self.provider.script(calls(call("read_file", path="a.txt")), gate.hold(echo), gate.hold(echo))
        gateway = self.gateway(*flags)
        self.feishu.say("read")
        gate.wait_for(1)
        self.feishu.say("and hurry")
        self.exchange("/status")
        self.feishu.wait_for_acks()

        gateway.kill()
        gateway = self.gateway(*flags)
        gate.wait_for(2)
        self.assertEqual(gateway.stop(), 0)
        self.gateway(*flags)

        self.assertEqual(self.feishu.wait_for(2)[1], "echo: and hurry")
        self.assertEqual(self.exchange("next"), "echo: next")
        last = self.provider.requests[-1].conversation
        self.assertEqual(last.prompts, ["read", "and hurry", "next"])
        self.assertEqual((sum(len(turn.calls) for turn in last.turns), len(self.provider.requests)), (1, 5))

    def test_a_kill_during_a_send_neither_loses_nor_doubles_the_reply(self):
        self.feishu.faults += [stall(), after_arrival(stall())]
        self.feishu.say("hello")
        for sends in (1, 2):
            gateway = self.gateway()
            self.feishu.wait_until(lambda sends=sends: self.feishu.sends == sends, "a send")
            gateway.kill()
            self.assertEqual(
                [(each["state"], each["in_doubt"]) for each in self.outbox()], [("pending", True)]
            )

        self.gateway()
        self.assertEqual(self.exchange("next"), "echo: next")
        self.assertEqual(self.feishu.texts(), ["echo: hello", "echo: next"])
        self.assertEqual(len(self.provider.requests), 2)

    def test_a_message_that_cannot_be_stored_is_not_acknowledged(self):
        self.gateway()
        block = self.write("home/state/gateway/inbox", "a file where the folder should be")
        message_id = self.feishu.say("keep me")
        self.feishu.wait_until(lambda: self.feishu.acks, "an acknowledgement")
        self.assertEqual(self.feishu.acks, [(message_id, 500)])

        block.unlink()
        self.feishu.push(message_id)
        self.assertEqual(self.feishu.wait_for(1), ["echo: keep me"])

    def test_a_failed_turn_whose_reply_cannot_be_stored_is_not_paid_for_again(self):
        gateway = self.gateway()
        gate = self.hold("hello", say("Cut", finish="length"))
        block = self.write("home/state/outbox", "a file where the folder should be")
        gate.open()
        gateway.wait_for("The chat feishu:oc_alice waits").kill()

        block.unlink()
        self.gateway()
        self.assertIn("MODEL_INCOMPLETE", self.feishu.wait_for(1)[0])
        self.assertEqual(len(self.provider.requests), 1)

    def test_a_recorded_answer_is_sent_although_the_settings_have_changed(self):
        gateway = self.gateway()
        gate = self.hold("hello")
        block = self.write("home/state/outbox", "a file where the folder should be")
        gate.open()
        gateway.wait_for("The chat feishu:oc_alice waits").kill()
        block.unlink()
        (results,) = self.home.path.glob("state/batches/*/results.jsonl")
        *lines, _closing = results.read_text().splitlines(keepends=True)
        results.write_text("".join(lines))

        self.home.update_profile("mock", read_roots=[])
        self.gateway()
        self.assertEqual((self.feishu.wait_for(1), len(self.provider.requests)), (["echo: hello"], 1))

    def test_an_answered_message_that_cannot_be_cleared_away_stops_nothing(self):
        gateway = self.gateway()
        self.hold("one")
        gateway.kill()
        (stored,) = self.home.path.glob("state/gateway/inbox/*.json")
        (self.home.path / "state/gateway/seen" / stored.stem).mkdir(parents=True)

        self.assertIn("LOCAL_OPERATION_FAILED", self.gateway().log)
        self.assertEqual(self.exchange("two", "oc_other"), "echo: two")

    def test_a_turn_whose_session_was_changed_meanwhile_is_not_run_anew(self):
        gateway = self.gateway()
        self.hold("order it")
        gateway.stop()
        self.ok("session", "del", "ctx", *self.home.names)

        self.gateway()
        self.assertIn("Some of it may be done", self.feishu.wait_for(1)[0])
        self.assertEqual(len(self.provider.requests), 1)
