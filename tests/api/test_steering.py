"""Sending to one running agent, stopping it alone, and following it: by command, by handle and over MCP."""

import json
import os
import random
import threading
from unittest import mock

from support import PATIENCE, REPO, call, calls, http_error, say, stall, submit
from support.engine import EngineCase
from support.in_process import InProcessCase
from support.mcp_host import Host

from batchcode.agent import steering
from batchcode.agent.prompt import SUBMIT_AGAIN
from batchcode.failure import Failure

LOOK = calls(call("list_directory", path="sub_workspace"))


class Commands(InProcessCase):
    def run_batch(self, *names, flags=()):
        tasks = (f"--task={json.dumps({'name': name, 'content': name})}" for name in names)
        return self.start("task", "--json", "--batch=b", *tasks, *flags)

    def test_a_message_reaches_an_agent_that_was_about_to_end_and_a_later_one_is_too_late(self):
        gate = self.provider.gate()
        self.provider.script_for("a", submit("first"), gate.hold(say("Done.")))
        running = self.run_batch("a")
        gate.wait_for()

        self.assertRegex(
            self.session("send", "a", "Shorter").stdout,
            r"^a/send: accepted, sessionid=\w+, status=running\n$",
        )
        self.session("send", "a", "-", stdin="In French")
        gate.open()

        self.assertEqual(running.finish().tasks["a"]["answer"], "echo: In French")
        self.assertEqual(self.provider.requests[-1].conversation.prompts, ["a", "Shorter", "In French"])
        self.assert_refused("TOO_LATE", "session", "send", "a", "More", status=1)
        self.assert_refused("MISSING_CONTENT", "session", "send", "a", " ")
        self.assertEqual(self.session("cancel", "a", "--json").json["cancelled"], False)

    def test_an_accepted_message_survives_a_kill_and_is_read_once(self):
        self.provider.script(stall(), stall())
        running = self.run_batch("resumed", "continued")
        self.provider.wait_for_requests(2)
        for name in ("resumed", "continued"):
            self.session("send", name, "Mind this")
        running.kill()
        inbox = self.home.session("resumed").path / "inbox.json"
        unread = inbox.read_bytes()

        self.assertIn("Mind this", self.session("show", "resumed").diagnostic("MESSAGE_UNREAD"))
        self.assert_failed(self.batchcode("session", "follow", "resumed"), "WORKER_INTERRUPTED", 4)
        self.ok("task", "continued", "--content=Next")
        self.assertEqual(self.provider.requests[-1].conversation.prompts, ["continued", "Mind this", "Next"])
        self.assertIn("echo: Mind this", self.ok("task", "resumed", "--resume").stdout)

        inbox.write_bytes(unread)  # as if a kill had come before its removal
        self.ok("task", "resumed", "--content=Next")
        self.assertEqual(self.provider.requests[-1].conversation.prompts, ["resumed", "Mind this", "Next"])
        self.assertFalse(inbox.exists())

    def test_cancel_stops_one_agent_or_keeps_it_from_starting_while_the_batch_goes_on(self):
        gate = self.provider.gate()
        self.provider.script_for("stuck", stall())
        self.provider.script_for("held", gate.hold(submit("unharmed")))
        running = self.run_batch("stuck", "held", "dropped", "steered", flags=("--parallel=2", "--fail-fast"))
        self.provider.wait_for_requests(2)

        self.assertEqual(self.session("send", "steered", "Also this", "--json").json["status"], "queued")
        for name in ("dropped", "stuck"):
            self.assertRegex(self.session("cancel", name).stdout, r"cancel: cancelled, .*status=interrupted")
        gate.open()

        result = running.finish()
        self.assert_outcomes(
            result, {"stuck": "INTERRUPTED", "held": None, "dropped": "INTERRUPTED", "steered": None}
        )
        self.assertEqual(
            (result.tasks["stuck"]["status"], self.provider.requests_for("dropped")), ("interrupted", [])
        )
        self.assertEqual(
            self.provider.requests_for("Also this")[0].conversation.prompts, ["steered", "Also this"]
        )
        self.assertEqual(self.ok("batch", "resume", "b", "--json", env={}).json["counts"], {"completed": 4})

    def test_a_task_that_waits_for_another_is_cancelled_at_once_and_is_not_followed_as_a_success(self):
        self.ok("task", "--name=old", "--content=Earlier")
        self.provider.script((gate := self.provider.gate()).hold(submit("first")))
        tasks = ({"name": "a", "content": "a"}, {"session": "old", "content": "Later", "needs": ["a"]})
        tasks += ({"name": "c", "content": "c", "needs": ["old"]},)
        running = self.start("task", "--json", *(f"--task={json.dumps(each)}" for each in tasks))
        gate.wait_for()

        self.assertTrue(self.session("cancel", "old", "--json").json["cancelled"])

        self.assert_failed(self.batchcode("session", "send", "old", "More"), "TOO_LATE", 1)
        gate.open()
        self.assert_outcomes(running.finish(), {"a": None, "old": "INTERRUPTED", "c": "DEPENDENCY_FAILED"})
        self.assert_failed(followed := self.batchcode("session", "follow", "old"), "INTERRUPTED", 4)
        self.assertNotIn("Earlier", followed.stdout)
        self.assert_failed(self.batchcode("session", "follow", "c"), "DEPENDENCY_FAILED", 1)
        self.session("add", "empty")
        self.assert_refused("NOT_FOUND", "session", "follow", "empty")

    def test_follow_prints_the_steps_of_the_run_at_hand_as_they_come(self):
        self.ok("task", "--name=a", "--content=Earlier")
        gate = self.provider.gate()
        self.provider.script(LOOK, gate.hold(http_error(400, "No good.")))
        running = self.start("task", "a", "--content=Later")
        gate.wait_for()
        following, shown = self.start("session", "follow", "a"), b""
        while b"list_directory" not in shown:
            shown += os.read(following.process.stdout.fileno(), 9999) or self.fail(shown)
        self.assertEqual(self.batchcode("session", "follow", "a", "--timeout=0").returncode, 3)
        gate.open()

        self.assert_failed(rest := following.finish(), "API_HTTP_ERROR", 1)
        text = shown.decode() + rest.stdout
        self.assertEqual(
            [text.count(each) for each in ("Earlier", "Later", "→ list_directory", "a/status: failed")],
            [0, 1, 1, 1],
        )
        running.finish()

    def test_the_first_formats_of_the_inbox_and_the_approvals_open(self):
        session = self.home.add_session("a", conf={"answer_via": "text", "confirm": "write_file"})
        for name in ("inbox.json", "approvals.json"):
            (session.path / name).write_bytes(
                (REPO / "tests/e2e/fixtures/steering-format-1" / name).read_bytes()
            )
        self.provider.script(calls(call("write_file", path="x", content="x")), say("Saved"))

        self.assertEqual(self.at_terminal("ask", "--session=a", "Next")[1].finish().returncode, 0)

        self.assertEqual(self.provider.requests[0].conversation.prompts, ["Left over", "Next", "Sent early"])
        self.assertTrue((session.workspace / "x").exists())
        self.write(session.path / "inbox.json", "[")
        self.assert_failed(self.batchcode("task", "a", "--content=More"), "SESSION_CORRUPT", 2)
        self.session("del", "ctx", "a")
        self.session("del", "conf", "a")
        self.assertEqual({"inbox.json", "approvals.json"} & set(os.listdir(session.path)), set())


class Handles(EngineCase):
    def test_the_handle_sends_follows_and_cancels(self):
        gate = self.provider.gate()
        self.provider.script_for("a", gate.hold(LOOK))
        self.provider.script_for("b", stall())
        handle = self.begin("a", "b")
        self.provider.wait_for_requests(2)

        handle.send("a", "Stop looking")
        gate.open()

        self.assertEqual(
            [step.kind for step in handle.steps("a")],
            ["input", "call", "result", "message", "answer", "result"],
        )
        self.assertTrue(handle.cancel_session("b").cancelled)
        self.assertEqual(self.fates(handle), {"a": "completed", "b": "INTERRUPTED"})

    def test_a_message_at_the_last_moment_is_read_and_one_after_it_is_refused(self):
        may_end, told = steering.may_end, []

        def send(text):
            try:
                told.append(handle.send("a", text).status)
            except Failure as failure:
                told.append(failure.code)

        def with_messages_around(log):
            if not told:
                send("Just in time")
            if has_ended := may_end(log):
                send("Too late")
            return has_ended

        self.patch(mock.patch.object(steering, "may_end", with_messages_around))
        self.provider.script((gate := self.provider.gate()).hold(submit("first")))
        handle = self.begin("a")
        gate.open()

        self.assertEqual(self.outcome(handle).results[0].answer, "echo: Just in time")
        self.assertEqual(told, ["running", "TOO_LATE"])

    def test_whenever_messages_come_exactly_the_accepted_ones_are_read(self):
        names, chance, accepted = [f"t{number}" for number in range(12)], random.Random(19), set()
        handle = self.begin(*names, parallel=3)

        def send_some(choices):
            for name, text in choices:
                try:
                    accepted.add((handle.send(name, text).name, text))
                except Failure as failure:
                    accepted.update([(name, failure.code)] * (failure.code != "TOO_LATE"))

        plans = [[(chance.choice(names), f"m{sender}.{at}") for at in range(25)] for sender in range(2)]
        for thread in (threads := [threading.Thread(target=send_some, args=(plan,)) for plan in plans]):
            thread.start()
        for thread in threads:
            thread.join(PATIENCE)

        self.assertEqual(set(self.fates(handle).values()), {"completed"})
        read = [(name, text) for name in names for text in self.home.session(name).values("user_content")[1:]]
        self.assertEqual(sorted(read), sorted(accepted))

    def test_a_model_is_asked_to_submit_again_after_a_message_and_its_earlier_answer_is_never_lost(self):
        gate, names = self.provider.gate(), ("fails", "revises", "declines")
        for name in names:
            self.provider.script_for(name, gate.hold(submit("earlier")))
        self.provider.script_for("To fails.", http_error(400))
        self.provider.default = lambda request: (
            submit("revised")
            if request.conversation.prompts[::2] == ["revises", SUBMIT_AGAIN]
            else say("Noted.")
        )
        handle = self.begin(*names)
        gate.wait_for(3)
        for name in names:
            handle.send(name, f"To {name}.")
        gate.open()

        results = [
            (it.status, it.answer, [each.code for each in it.warnings]) for it in self.outcome(handle).results
        ]
        self.assertEqual(
            results,
            [
                ("failed", "earlier", []),
                ("completed", "revised", []),
                ("completed", "earlier", ["ANSWER_NOT_REVISED"]),
            ],
        )

    def test_a_resume_that_starts_afresh_keeps_the_message(self):
        self.provider.script((gate := self.provider.gate()).hold(say("A remark")), say(""))
        handle = self.begin("a")
        gate.wait_for()
        handle.send("a", "Mind this")
        gate.open()

        self.assertEqual(self.fates(handle), {"a": "EMPTY_ANSWER"})
        self.assertEqual(
            self.outcome(self.begin({"session": "a", "resume": True})).results[0].answer, "echo: Mind this"
        )

    def test_a_run_that_fails_first_says_that_its_message_is_unread(self):
        self.provider.script((gate := self.provider.gate()).hold(http_error(400)))
        handle = self.begin("a")
        gate.wait_for()
        handle.send("a", "Mind this")
        gate.open()

        self.assertEqual([each.code for each in self.outcome(handle).results[0].warnings], ["MESSAGE_UNREAD"])
        resumed = self.outcome(self.begin({"session": "a", "resume": True})).results[0]
        self.assertEqual((resumed.answer, resumed.warnings), ("echo: Mind this", ()))


class OverMcp(InProcessCase):
    def test_a_host_steers_follows_and_cancels_only_what_it_may_use(self):
        gate, host = self.provider.gate(), Host(self, "--stop-on-submit")
        self.provider.script_for("a", gate.hold(LOOK))
        self.provider.script_for("b", stall())
        self.provider.script_for("private", stall())
        self.start("task", "--name=private", "--content=private", "--workdir=.")
        host.run({"name": "a", "content": "a"}, {"name": "b", "content": "b"}, batch="work", timeout=0)
        self.provider.wait_for_requests(3)

        first = host.call("follow_session", session="a")
        self.assertEqual(
            (first["status"], first["steps"]), ("running", [{"msg_id": 1, "kind": "input", "text": "a"}])
        )
        self.assertEqual(host.call("send_message", session="a", text="Hurry")["status"], "running")
        self.assertEqual(host.call("cancel_session", session="b")["status"], "interrupted")
        for tool, more in (
            ("follow_session", {}),
            ("cancel_session", {}),
            ("send_message", {"text": "Leak"}),
        ):
            self.assertEqual(host.call(tool, session="private", **more)["error"]["code"], "POLICY_DENIED")
        gate.open()

        self.assertEqual(host.call("wait_batch", batch="work")["tasks"][0]["answer"], "echo: Hurry")
        rest = host.call("follow_session", session="a", after=first["next"])
        self.assertEqual(
            [each["kind"] for each in rest["steps"]], ["call", "result", "message", "answer", "result"]
        )
        self.assertEqual(host.call("send_message", session="a", text="More")["error"]["code"], "TOO_LATE")

    def test_another_callers_agent_is_steered_only_if_it_has_no_more_than_the_server_grants(self):
        self.provider.script(stall(), stall())
        for name, flags in (("wide", ()), ("narrow", ("--tools=none",))):
            self.start("task", f"--name={name}", "--content=Wait", *flags)
        host = Host(self, "--tools=none")
        self.provider.wait_for_requests(2)

        self.assertEqual(host.call("send_message", session="wide", text="Read")["error"]["key"], "tools")
        self.assertEqual(host.call("send_message", session="narrow")["error"]["code"], "INVALID_ARGUMENT")
        self.assertEqual(host.call("cancel_session")["error"]["code"], "INVALID_ARGUMENT")
        self.assertEqual(host.call("follow_session", session="wide")["error"]["code"], "POLICY_DENIED")
        self.assertEqual(host.call("send_message", session="narrow", text="Read")["status"], "running")
