"""A stored answer is never stale in silence, and never paid for twice."""

import json

from support import CliTestCase, call, calls, echo, http_error, submit
from support.effective import effective_of

from batchcode.settings.shape import differences

FRENCH, GERMAN = "--system-prompt=Answer in French", "--system-prompt=Answer in German"


class Case(CliTestCase):
    def run_rows(self, count, *flags):
        tasks = [{"name": f"t{number}", "content": f"t{number}"} for number in range(count)]
        return self.paying(lambda: self.batch(tasks, "--batch=b", "--stop-on-submit", *flags))

    def paying(self, action):
        """The action's result, and how many requests it made."""
        before = len(self.provider.requests)
        return action(), len(self.provider.requests) - before

    def record(self, name):
        (path,) = self.home.path.glob(f"state/batches/*/{name}")
        return path


class ChangedSettings(Case):
    def test_a_warning_names_each_and_counts_the_answers_and_redo_changed_redoes_them(self):
        self.run_rows(3, FRENCH)

        kept, free = self.run_rows(4, GERMAN, "--temperature=0")
        again, _ = self.run_rows(4, GERMAN, "--temperature=0.0", "--dry-run")
        redone, paid = self.run_rows(4, GERMAN, "--temperature=0", "--redo-changed")
        after, none = self.run_rows(4, GERMAN, "--temperature=0")

        for result in (kept, again):
            self.assertRegex(
                result.diagnostic("SETTINGS_CHANGED"), "count=3 .*another temperature, system_prompt,"
            )
        self.assertEqual([len(task["warnings"]) for task in kept.json["tasks"]], [1, 1, 1, 0])
        self.assertIn("count=3 ", redone.diagnostic("ANSWERS_REDONE"))
        self.assertEqual((free, paid, none, after.codes("warning")), (1, 3, 0, []))
        self.assertEqual(after.json["usage"]["input_tokens"], 70)

    def test_going_back_to_the_first_settings_brings_back_their_answers_and_sessions(self):
        first, _ = self.run_rows(2, FRENCH)
        self.run_rows(2, GERMAN, "--redo-changed")

        back, paid = self.run_rows(2, FRENCH, "--redo-changed")

        self.assertEqual((paid, back.tasks), (0, first.tasks))
        self.assertEqual(self.home.names["t0"], first.tasks["t0"]["sessionid"])

    def test_going_back_after_a_redo_that_did_not_finish_pays_for_nothing(self):
        first, _ = self.run_rows(4, FRENCH)
        self.provider.script(*[http_error(400)] * 2)
        self.run_rows(4, GERMAN, "--redo-changed", "--limit=2")

        back, paid = self.run_rows(4, FRENCH)

        self.assertEqual((paid, back.tasks), (0, first.tasks))

    def test_each_hint_counts_what_following_it_pays_for(self):
        self.run_rows(5, FRENCH)

        refused, _ = self.run_rows(4, GERMAN)
        redone, paid = self.run_rows(4, GERMAN, "--redo-changed")
        kept, _ = self.run_rows(4, FRENCH)

        self.assertIn("pays for 4 task(s)", refused.diagnostic("BATCH_MISMATCH"))
        self.assertIn(f"leaves {paid} task(s)", redone.diagnostic("ANSWERS_REDONE"))
        self.assertIn("pays for 0 task(s)", kept.diagnostic("SETTINGS_CHANGED"))

    def test_an_answer_that_was_submitted_before_its_run_failed_counts(self):
        for name, flags, answer, code in (
            ("a", (), "old", "SETTINGS_CHANGED"),
            ("b", ("--redo-changed",), "echo: x", "ANSWERS_REDONE"),
        ):
            self.provider.script(submit("old"), http_error(402))
            self.batch([{"content": "x"}], f"--batch={name}", FRENCH)

            result = self.batch([{"content": "x"}], f"--batch={name}", GERMAN, *flags)

            (task,) = result.json["tasks"]
            self.assertEqual(
                (task["answer"], result.codes("warning"), len(task["warnings"])), (answer, [code], not flags)
            )

    def test_another_deployment_counts_and_another_port_or_protocol_does_not(self):
        urls = [
            f"https://h.test{end}"
            for end in ("/small/chat/completions", ":8443/small/responses?v=2", "/large/chat/completions")
        ]

        first, same, other = (effective_of(url=url).shape for url in urls)

        self.assertEqual((differences(first, same), differences(first, other)), ([], ["url"]))

    def test_stored_answers_need_no_valid_url(self):
        self.run_rows(1)

        self.assertEqual(self.run_rows(1, "--url=http://[")[0].json["counts"], {"completed": 1})

    def test_tasks_that_share_a_session_follow_its_profile(self):
        self.ok("task", "--name=s", "--content=x")
        tasks = [
            {"session": "s", "content": "1", "top_p": 0.5},
            {"session": "s", "content": "2", "needs": ["s"], "top_p": 1},
        ]
        self.batch(tasks, "--batch=b")

        same = self.batch(tasks, "--batch=b")
        self.home.update_profile("mock", system_prompt="German")

        self.assertEqual(same.codes("warning"), [])
        self.assertRegex(
            self.batch(tasks, "--batch=b").diagnostic("SETTINGS_CHANGED"), "count=2 .*another system_prompt,"
        )

    def test_a_change_in_the_profile_counts_and_limits_and_keys_do_not(self):
        self.ok("task", "--name=base", "--content=x")
        tasks = [
            {"content": "new"},
            {"fork_from": "base", "content": "fork"},
            {"session": "base", "content": "on"},
        ]
        tasks[2]["needs"], tasks[1]["name"] = ["fork"], "fork"
        self.batch(tasks, "--batch=b")

        same = self.batch(
            tasks,
            "--batch=b",
            "--http-retries=1",
            "--max-output-tokens=99",
            "--stream=false",
            "--price-input=1",
        )
        self.home.update_profile("mock", extra_body={"seed": 1})
        changed = self.batch(tasks, "--batch=b")

        self.assertEqual(same.codes("warning"), [])
        self.assertRegex(changed.diagnostic("SETTINGS_CHANGED"), "count=3 .*another extra_body,")

    def test_an_answer_that_only_its_session_has_or_that_was_stored_without_its_settings_counts_too(self):
        self.run_rows(2, FRENCH)
        first, *_ = map(json.loads, self.record("results.jsonl").read_text().splitlines())
        self.record("results.jsonl").write_text(
            json.dumps({key: value for key, value in first.items() if key != "shape"}) + "\n"
        )

        self.assertEqual(self.run_rows(2, FRENCH, "--dry-run")[0].codes("warning"), [])
        self.assertIn("count=2 ", self.run_rows(2, GERMAN)[0].diagnostic("SETTINGS_CHANGED"))

    def test_a_reduce_and_what_needs_a_redone_answer_are_redone_with_it(self):
        tasks = [
            {"name": "a", "content": "a", "temperature": 0},
            {"name": "b", "content": "b", "needs": ["a"]},
        ]
        flags = "--batch=b", "--stop-on-submit", "--reduce=Sum up", "--redo-changed"
        self.batch(tasks, *flags)
        tasks[0]["temperature"] = 2

        self.assertEqual(self.paying(lambda: self.batch(tasks, *flags))[1], 2)
        self.assertEqual(self.paying(lambda: self.batch(tasks, *flags, FRENCH))[1], 3)
        again, paid = self.paying(lambda: self.batch(tasks, *flags[:-1], FRENCH))
        self.assertEqual((paid, again.codes("warning"), list(again.tasks)), (0, [], ["a", "b", "b-reduce"]))


class PaidOnce(Case):
    def test_a_subset_forgets_nothing(self):
        self.run_rows(10)
        refused, _ = self.run_rows(2)
        subset, _ = self.run_rows(2, "--redo-changed")
        shown = self.ok("batch", "show", "b", "--json")
        self.ok("session", "prune", "--older-than=0s")

        whole, _ = self.run_rows(10)

        self.assertIn("pays for 0 task(s); another --batch pays for all 2", refused.stderr)
        self.assertEqual(
            (len(subset.tasks), len(shown.tasks), whole.json["counts"]), (2, 2, {"completed": 10})
        )
        self.assertEqual({each.json["usage"]["input_tokens"] for each in (subset, shown, whole)}, {100})
        self.assertEqual(len(self.provider.requests), 10)

    def test_deleting_a_replaced_tasks_session_takes_its_text_out_of_the_record(self):
        self.ok("task", "--batch=b", "--name=old", "--content=A private matter")
        self.ok("task", "--batch=b", "--content=Another", "--redo-changed")

        self.ok("session", "del", "all", "old")

        self.assertEqual([name for name, data in self.home.files().items() if b"private matter" in data], [])

    def test_the_rest_runs_on_another_model_and_each_result_names_its_own(self):
        self.add_profile("other", model="second")
        self.provider.script(echo, echo, http_error(402, "Insufficient Balance"))
        self.run_rows(4, "--parallel=1")

        refused, _ = self.run_rows(4, "--modelconf=other")
        resumed, paid = self.paying(lambda: self.ok("batch", "resume", "b", "--modelconf=other", "--json"))
        repeats = [self.run_rows(4, *flags) for flags in ([], ["--modelconf=other"])]

        self.assertIn(
            "`batchcode batch resume b` with the new --modelconf", refused.diagnostic("BATCH_MISMATCH")
        )
        self.assertEqual(
            (paid, [task["model"] for task in resumed.json["tasks"]]),
            (2, ["mock-model"] * 2 + ["second"] * 2),
        )
        for result, paid in repeats:
            self.assertEqual((result.returncode, paid), (0, 0))
            self.assertRegex(result.diagnostic("SETTINGS_CHANGED"), "count=2 .*another model,")

    def test_a_damaged_line_of_results_comes_back_from_its_session(self):
        first, _ = self.run_rows(3, "--parallel=1")
        lines = self.record("results.jsonl").read_bytes().split(b"\n")
        lines[:2] = lines[0][:40] + b"\0\xff", b'{"key":7}'
        self.record("results.jsonl").write_bytes(b"\n".join(lines))

        shown = self.ok("batch", "show", "b", "--json")
        self.ok("batch", "report", "b", "--out=page.html")
        repeated, paid = self.run_rows(3)

        for result in (shown, repeated):
            self.assertIn("2 damaged line(s), from line 1", result.diagnostic("RECORD_DAMAGED"))
            self.assertEqual(result.tasks, first.tasks)
        self.assertEqual((paid, self.ok("batch", "show", "b").codes("warning")), (0, []))

    def test_a_finished_reduce_that_was_condensed_makes_no_request_when_repeated(self):
        def model(request):
            if len(prompt := request.conversation.prompt) > 5000:
                return http_error(400, "prompt is too long")
            return submit("word " * 200 if len(prompt) < 5 else "short")

        self.provider.default = model
        first, _ = self.run_rows(16, "--reduce=Sum up")

        again, paid = self.run_rows(16, "--reduce=Sum up")

        self.assertGreater([request.status for request in self.provider.requests].count(400), 1)
        self.assertEqual((first.returncode, again.returncode, paid, again.tasks), (0, 0, 0, first.tasks))
        self.assertEqual(self.paying(lambda: self.ok("batch", "resume", "b"))[1], 0)


class TrueStatus(Case):
    def test_warnings_last_across_attempts_but_those_about_an_earlier_end_do_not(self):
        gate = self.provider.gate()
        self.provider.script(
            calls(call("write_file", path="a.txt", content="a"), text="Writing."), gate.hold(echo)
        )
        running = self.start("task", "--name=a", "--content=Write", "--batch=b")
        gate.wait_for()
        running.kill()
        journal = self.home.session("a").journal  # as a kill inside the tool leaves it
        journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-1]))
        self.provider.script(http_error(400))

        second = self.batchcode("batch", "resume", "b")
        third = self.ok("batch", "resume", "b")

        self.assertEqual(
            (second.codes("warning")[:2], third.codes("warning")),
            (["TOOL_INTERRUPTED", "NO_SUBMISSION"], ["TOOL_INTERRUPTED"]),
        )

    def test_a_dry_run_says_that_a_task_cannot_fit(self):
        self.write("cwd/book.txt", "word " * 123_200)
        flags = "--content=Read", "--attach=book.txt", "--context-window=32000"

        dry, real = self.batchcode("task", *flags, "--dry-run"), self.batchcode("task", *flags)

        self.assertRegex(dry.diagnostic("CONTEXT_OVERFLOW"), r"cannot fit: it has about 154\d{3} tokens")
        self.assertEqual((dry.returncode, dry.codes("critical")), (real.returncode, real.codes("critical")))

    def test_a_context_limit_above_the_window_is_accepted_with_a_warning(self):
        self.home.update_profile("mock", context_window=32000)
        script = self.write(
            "plan.py", "def main(batch):\n    batch.open_tab(name='a', prompt='Hi', context_limit='64k')\n"
        )

        for result in (self.ok("script", str(script)), self.ok("script", str(script), "--dry-run")):
            self.assertIn("64000 is above", result.diagnostic("CONTEXT_LIMIT_ABOVE_WINDOW"))
