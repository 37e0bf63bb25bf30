"""A chat is a session: its messages, its commands, and what comes while a turn runs."""

from support.documents import png
from support.feishu import BOB, BOT, event_for, mention
from support.resident import ChatCase
from support.steps import call, calls, hang_up, http_error, say

TO_THE_BOT = [mention("@_user_1", BOT)]


class Chats(ChatCase):
    def test_a_chat_keeps_its_history_until_new_and_a_slow_one_holds_up_no_other(self):
        gateway = self.gateway()
        gate = self.hold("slow", chat="oc_other")

        self.assertEqual(self.exchange("one", parts=3), "echo: one")
        self.assertEqual(self.exchange("two"), "echo: two")
        self.assertRegex(
            self.exchange("/status"), r"Idle\. The session feishu-oc_alice-\w+ has used 26 tokens"
        )
        self.assertIn("new session", self.exchange("/new"))
        self.assertEqual(self.exchange("three"), "echo: three")
        gate.open()

        self.assertEqual(self.feishu.wait_for(1, "oc_other"), ["echo: slow"])
        histories = [each.conversation.prompts for each in self.provider.requests[1:]]
        self.assertEqual(histories, [["one"], ["one", "two"], ["three"]])
        self.assertEqual(self.provider.requests[1].conversation.tools, {})
        self.assertEqual(gateway.stop(), 0)
        self.assertEqual((len(self.home.names), self.feishu.throttled), (3, 0))
        self.assertEqual(list(self.home.path.glob("state/batches/*")), [])
        self.assertNotIn("three", gateway.log)

    def test_a_message_steers_the_run_and_the_reply_that_it_overtakes_is_sent_too(self):
        self.gateway()
        gate = self.hold("first")
        self.feishu.say("second")
        self.assertIn("Working, with 1 later", self.exchange("/status"))
        gate.open()

        self.assertEqual(self.feishu.wait_for(3)[1:], ["echo: first", "echo: second"])
        self.assertEqual(self.exchange("third"), "echo: third")
        (session,) = map(self.home.session, self.home.names)
        self.assertEqual(self.provider.requests[-1].conversation.prompts, ["first", "second", "third"])
        self.assertEqual(len(self.provider.requests), 3)
        self.assertEqual(len(session.audits), 2)

    def test_a_turn_that_never_starts_does_not_repeat_the_replies_of_the_last(self):
        self.gateway()
        gate = self.hold("first")
        self.feishu.say("second")
        self.exchange("/status")
        self.feishu.files["img_1"] = png()
        self.feishu.say({"image_key": "img_1"}, kind="image")
        self.feishu.say("after")
        self.feishu.wait_for_acks()
        self.home.update_profile("mock", vision=False)
        gate.open()

        _, first, second, refusal, last = self.feishu.wait_for(5)
        self.assertEqual((first, second, last), ("echo: first", "echo: second", "echo: after"))
        self.assertIn("UNSUPPORTED_MEDIA", refusal)

    def test_stop_ends_the_run_and_drops_what_waits_and_a_failure_is_told(self):
        self.gateway()
        self.assertEqual(self.exchange("/stop"), "Nothing is running.")
        self.hold("long")
        self.feishu.say("unread")

        self.assertEqual(self.exchange("/stop"), "Stopped. 1 waiting message(s) will not be answered.")
        self.provider.script(http_error(400, "No such model."))
        self.assertRegex(
            self.exchange("next"), "That failed. API_HTTP_ERROR: .*No such model.*\n\n.*/new starts"
        )
        self.assertEqual(self.provider.requests[-1].conversation.prompts, ["long", "next"])

    def test_pictures_and_files_are_attachments_and_keep_their_place_in_the_order(self):
        self.feishu.files |= {
            "img_1": (picture := png(4, 4)),
            "file_1": "Grüße".encode("utf-16"),
            "file_2": b"\0\1\xff",
        }
        self.gateway()
        gate = self.hold("first")
        self.feishu.say({"file_key": "file_1", "file_name": "../note.txt"}, kind="file")
        self.feishu.wait_for_acks()
        gate.open()
        self.assertIn('<file path="../note.txt">\nGrüße\n', self.feishu.wait_for(2)[1])

        post = {
            "title": "Look",
            "content": [[{"tag": "text", "text": "at this"}], [{"tag": "img", "image_key": "img_1"}]],
        }
        self.assertRegex(self.exchange(post, kind="post"), r"Look\nat this$")
        self.assertEqual(self.provider.requests[-1].conversation.media, [("image/png", picture)])
        self.assertIn(
            "UNSUPPORTED_FILE", self.exchange({"file_key": "file_2", "file_name": "a.bin"}, kind="file")
        )
        self.assertIn("DOWNLOAD_FAILED", self.exchange({"image_key": "img_gone"}, kind="image"))
        self.assertIn("no audio or video", self.exchange({"file_key": "file_1", "duration": 3}, kind="audio"))
        self.assertEqual(len(self.provider.requests), 3)

    def test_in_a_group_only_the_bots_own_mention_is_answered(self):
        self.gateway()
        self.feishu.say("no mention", "oc_group")
        self.feishu.say("@_all everyone", "oc_group")
        self.feishu.say("@_user_1 another bot", "oc_group", mentions=[mention("@_user_1", "ou_otherbot")])
        both = [*TO_THE_BOT, mention("@_user_10", BOB, "Bob")]
        asked = self.feishu.say("@_user_1 greet @_user_10", "oc_group", mentions=both)

        self.assertEqual(self.feishu.wait_for(1), ["echo: greet @Bob"])
        self.assertEqual((self.feishu.sent[0].reply_to, len(self.provider.requests)), (asked, 1))


class Confirmation(ChatCase):
    WRITE = calls(call("write_file", path="a.txt", content="A"))

    def written(self):
        return len(list(self.home.path.glob("sub_workspace/*/a.txt")))

    def test_only_the_senders_yes_counts_and_only_for_one_call(self):
        self.ok("channels", "enable", "feishu", f"--allow={BOB}")
        self.gateway("--tools=write_file", "--confirm=write_file")
        self.provider.script(self.WRITE, self.WRITE, say("Done."))
        group = {"chat": "oc_group", "mentions": TO_THE_BOT}

        self.assertRegex(
            self.exchange("@_user_1 write", **group), r"(?s)May I run write_file\?.*a\.txt.*mention me"
        )
        self.feishu.say("@_user_1 yes", sender=BOB, **group)
        self.assertIn("Working", self.exchange("@_user_1 /status", **group))
        self.assertEqual(self.written(), 0)
        self.assertIn("May I run", self.exchange("@_user_1 always", **group))
        self.assertEqual(self.written(), 1)
        self.assertEqual(self.exchange("@_user_1 no, not twice", **group), "Done.")
        self.assertIn("The reason: not twice", self.provider.requests[-1].body.decode())

    def test_silence_is_a_no_and_so_is_a_yes_from_before_the_question(self):
        self.gateway("--tools=write_file", "--confirm=write_file", "--confirm-wait=1s")
        gate = self.hold("write", self.WRITE)
        self.feishu.say("yes")
        self.exchange("/status")
        gate.open()

        self.assertIn("No answer came", self.feishu.wait_for(4)[2])
        self.assertIn("NOT_CONFIRMED", self.provider.requests[-1].body.decode())
        self.assertEqual(self.written(), 0)

    def test_silence_is_a_no_even_if_the_questions_record_is_damaged(self):
        self.gateway("--tools=write_file", "--confirm=write_file", "--confirm-wait=2s")
        self.provider.script(self.WRITE, say("Not written."))
        self.exchange("write")
        self.exchange("/status")  # which is sent once the question is on record as delivered
        (question,) = (each for each in self.outbox() if each["about"] == "question")
        self.write(f"home/state/outbox/ended/{question['id']}.json", "{")

        self.assertEqual((self.feishu.wait_for(4)[3], self.written()), ("Not written.", 0))

    def test_a_yes_that_was_written_before_the_question_showed_does_not_count(self):
        self.gateway("--tools=write_file", "--confirm=write_file")
        self.provider.script(self.WRITE, say("Done."))
        self.feishu.events["om_old"] = event_for("om_old", "oc_alice", {"text": "yes"})
        self.feishu.faults.append((gate := self.feishu.gate()).hold(hang_up()))
        self.feishu.say("write")
        gate.wait_for()
        self.feishu.say("yes")
        self.feishu.wait_for_acks()
        gate.open()
        self.assertIn("does not count", self.feishu.wait_for(2)[1])

        self.feishu.push("om_old")
        self.assertEqual(("does not count" in self.feishu.wait_for(3)[2], self.written()), (True, 0))
        self.assertEqual((self.exchange("yes"), self.written()), ("Done.", 1))
