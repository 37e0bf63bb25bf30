"""Signals and kills: finished work is kept, and the session goes on."""

import signal

from support import CliTestCase, call, calls, http_error, say, stall, submit
from support.home import call_evt, make_ctx, result_evt, user_evt


class Signals(CliTestCase):
    def test_a_signal_ends_every_kind_of_wait_prints_what_finished_and_exits_4(self):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            with self.subTest(number.name):
                names = [f"{number.name}-{role}" for role in ("done", "silent", "midstream", "queued")]
                done, silent, midstream, queued = names
                waiting = self.provider.gate(opens_at=1)
                self.provider.script_for(silent, submit("kept"), waiting.hold(stall()))
                self.provider.script_for(midstream, waiting.hold(stall(say("abcdef"), after="abc")))
                tasks = [f'--task={{"name":"{name}","content":"{name}"}}' for name in names]
                running = self.start("task", "--parallel=2", *tasks)
                waiting.wait_for(2)

                result = running.signal(number)

                self.assert_failed(result, "INTERRUPTED", 4)
                self.assertIn(f"{done}/status: completed", result.stdout)
                self.assertIn(f"{done}/answer: echo: {done}\n", result.stdout)
                self.assertIn(f"{silent}/answer: kept\n", result.stdout)
                for name in (silent, midstream, queued):
                    self.assertIn(f"{name}/status: interrupted", result.stdout)
                self.assertEqual(self.provider.requests_for(queued), [])

        again = self.batch([{"session": name, "content": "again"} for name in self.home.names])
        self.assertEqual(again.returncode, 0, again)
        self.assertEqual(self.home.session("SIGINT-silent").audits[0]["status"], "interrupted")

    def test_a_signal_ends_waits_for_a_retry_and_a_web_tool_and_json_is_still_one_document(self):
        self.provider.script_for("retrying", http_error(503, headers={"Retry-After": 100}))
        self.provider.script_for("searching", calls(call("web_search", query="slow")))
        self.tavily.script(stall())
        retrying = f'--task={{"name":"retrying","content":"retrying","url":"{self.provider.url}?own"}}'
        running = self.start("task", "--json", retrying, '--task={"name":"searching","content":"searching"}')
        self.tavily.wait_for_requests(1)
        self.provider.wait_for_requests(2)

        result = running.signal(signal.SIGINT)

        self.assert_outcomes(result, {"retrying": "INTERRUPTED", "searching": "INTERRUPTED"})
        self.assertEqual((result.json["exit"], result.returncode), (4, 4))
        self.ok("task", "searching", "--content=again")


class Kills(CliTestCase):
    def kill_during_a_tool(self, *names):
        """Each named session dies with one call answered and the next one running."""
        for name in names:
            listing, search = call("list_directory", path="../inbox"), call("web_search", query=name)
            self.provider.script_for(name, calls(listing, search, text="Working."))
            self.tavily.script(stall())
        running = self.start("task", *(f'--task={{"name":"{name}","content":"{name}"}}' for name in names))
        self.tavily.wait_for_requests(len(names))
        running.kill()
        return [self.home.session(name) for name in names]

    def assert_goes_on(self, name):
        turns = self.provider.requests_for(f"after {name}")[0].conversation.turns
        self.assertEqual([turn.role for turn in turns], ["user", "assistant", "tool", "tool", "user"])
        self.assertEqual(turns[1].text, "Working.")
        self.assertIn("entries", turns[2].text)
        self.assertIn("interrupted, outcome unknown", turns[3].text)

    def test_the_next_task_folds_a_killed_runs_journal_and_answers_its_open_call(self):
        (session,) = self.kill_during_a_tool("a")
        self.assertIn("Working.", session.journal.read_text())

        result = self.ok("task", "a", "--content=after a")

        self.assert_goes_on("a")
        self.assertRegex(result.stderr, r"warning/\w+: .*session=a ")
        self.assertFalse(session.journal.exists())
        self.assertEqual(session.values("user_content"), ["a", "after a"])
        self.assertEqual([audit["status"] for audit in session.audits], ["interrupted", "completed"])
        self.assertEqual(len(self.tavily.requests), 1)

    def test_a_torn_last_line_is_dropped_and_other_damage_is_reported_and_left_as_it_is(self):
        torn, garbled, foreign, forked = self.kill_during_a_tool("torn", "garbled", "foreign", "forked")
        torn.journal.write_bytes(torn.journal.read_bytes() + b'{"half of a line \xe4\xb8')
        for session, damage in ((garbled, b'{"broken\n'), (foreign, b"[1,2]\n")):
            first, *rest = session.journal.read_bytes().splitlines(keepends=True)
            session.journal.write_bytes(b"".join([first, damage, *rest]))
        damaged = garbled.journal.read_bytes()
        tasks = [{"session": name, "content": f"after {name}"} for name in ("torn", "garbled", "foreign")]

        result = self.batch([*tasks, {"fork_from": forked.id, "name": "fork", "content": "after fork"}])

        self.assert_outcomes(
            result, {"torn": None, "garbled": "JOURNAL_CORRUPT", "foreign": "JOURNAL_CORRUPT", "fork": None}
        )
        self.assert_goes_on("torn")
        self.assert_goes_on("fork")
        self.assertIn(str(garbled.journal), result.tasks["garbled"]["error"]["message"])
        self.assertEqual(garbled.journal.read_bytes(), damaged)

    def test_folding_a_journal_again_after_a_crash_in_the_fold_adds_nothing(self):
        gate = self.provider.gate()
        self.provider.script(submit("first"), gate.hold(say("Bye.")))
        running = self.start("task", "--name=a", "--content=one")
        gate.wait_for()
        session = self.home.session("a")
        survivor = self.root / "journal"
        survivor.hardlink_to(session.journal)
        gate.open()
        running.finish()
        folded, audits = session.ctx, session.audits
        survivor.rename(session.journal)

        self.ok("task", "a", "--content=two")

        self.assertEqual(session.ctx["events"][:4], folded["events"])
        self.assertEqual((len(session.ctx["events"]), len(session.audits)), (8, 2))
        self.assertEqual(session.audits[:1], audits)

    def test_the_queued_sessions_of_a_killed_batch_are_free_and_its_plan_is_on_disk(self):
        self.provider.script(stall())
        tasks = [f'--task={{"name":"{name}","content":"{name} content"}}' for name in ("running", "queued")]
        running = self.start("task", "--parallel=1", *tasks)
        self.provider.wait_for_requests(1)
        running.kill()

        record = b"".join(
            data for name, data in self.home.files().items() if name.startswith("state/batches/")
        )
        result = self.batch([{"session": name, "content": "again"} for name in ("running", "queued")])

        self.assertIn(self.home.names["queued"].encode(), record)
        self.assert_outcomes(result, {"running": None, "queued": None})
        self.assertEqual(self.home.session("running").values("user_content"), ["running content", "again"])

    def test_calls_left_open_by_v03_are_answered_at_the_end_but_not_in_the_middle_of_history(self):
        start = [[user_evt("q")], [call_evt("a"), call_evt("b")], [result_evt("a")]]
        self.home.add_session("end", make_ctx(*start))
        middle = self.home.add_session("middle", make_ctx(*start, [user_evt("next")]))

        result = self.batch([{"session": name, "content": name} for name in ("end", "middle")])

        self.assert_outcomes(result, {"end": None, "middle": "TOOL_SEQUENCE"})
        answer = self.provider.requests[0].conversation.turns[3]
        self.assertEqual(answer.call_id, "b")
        self.assertIn("interrupted, outcome unknown", answer.text)
        self.assertEqual(middle.values("user_content"), ["q", "next"])
