"""`needs` and --reduce: tasks that work on others' answers."""

import json
import re
import signal

from support import CliTestCase, call, calls, http_error, stall, submit


class Needs(CliTestCase):
    def test_a_task_gets_the_answers_and_artifacts_that_it_needs_and_may_fork_one(self):
        self.provider.script_for(
            "write", calls(call("write_file", path="a.txt", content="kept")), submit("wrote")
        )
        self.provider.script_for("count", submit({"n": 2}))
        self.provider.script_for(
            "join",
            lambda got: calls(
                call("read_file", path=re.search("<artifact>(.*?)<", got.conversation.prompt)[1])
            ),
            lambda got: submit(got.conversation.results[0]["content"]),
        )
        tasks = [
            {"name": "last", "content": "join", "needs": ["a", "b"], "fork_from": "b", "read_roots": []},
            {"name": "a", "content": "write"},
            {"name": "b", "content": "count", "answer_schema": {"type": "object"}},
        ]
        result = self.batch(tasks)
        self.assert_outcomes(result, {"last": None, "a": None, "b": None})
        self.assertEqual(result.tasks["last"]["answer"], "kept")
        inherited, prompt = self.provider.requests[-1].conversation.prompts
        self.assertEqual(inherited, "count")
        self.assertRegex(prompt, r'(?s)^<result task="a">\nwrote\n.*<result task="b">\n\{"n":2\}\n.*join$')

    def test_a_failure_skips_all_that_depends_on_it_until_a_repeat_mends_it(self):
        self.provider.script_for("a", http_error(400))
        needs = {"a": [], "b": ["a"], "c": ["b", "d"], "d": []}
        tasks = [{"name": name, "content": name, "needs": needed} for name, needed in needs.items()]
        result = self.batch(tasks, "--batch=g")
        self.assertEqual(
            [task["status"] for task in result.json["tasks"]], ["failed", "skipped", "skipped", "completed"]
        )
        self.assertEqual(result.tasks["c"]["error"]["code"], "DEPENDENCY_FAILED")
        self.assert_outcomes(self.batch(tasks, "--batch=g"), dict.fromkeys(needs))
        self.assertIn("echo: d\n", self.provider.requests[-1].conversation.prompt)
        self.assertEqual(len(self.provider.requests_for("d")), 2)

    def test_unknown_names_and_cycles_are_refused_up_front(self):
        for needs, cause in (
            ({"alpha": [], "b": ["alpah"]}, "needs alpah, but no task has that name. Did you mean alpha"),
            ({"a": ["a"]}, "a needs a"),
            ({"a": ["b"], "b": ["c"], "c": ["a"]}, "b needs c"),
        ):
            tasks = [{"name": name, "content": "x", "needs": needed} for name, needed in needs.items()]
            self.assertIn(
                cause, self.assert_refused("INVALID_TASK", "task", "--tasks-stdin", stdin=tasks).stderr
            )


class Reduce(CliTestCase):
    """The model answers row N with <N> and padding, and reduces to the sorted marks that it was shown."""

    padding, window = 0, 10**6

    def setUp(self):
        super().setUp()
        self.provider.default = self.model

    def model(self, request):
        prompt = request.conversation.prompt
        if len(prompt) > self.window:
            return http_error(
                400, "This model's maximum context length is 1600 tokens.", code="context_length_exceeded"
            )
        if prompt.startswith("row "):
            return submit(f"<{prompt[4:]}>" + "." * self.padding)
        return submit("".join(sorted(re.findall(r"<\d\d>", prompt))) or "No marks.")

    def command(self, count, *flags):
        self.write("cwd/in.csv", "n\n" + "".join(f"{n:02}\n" for n in range(count)))
        return (
            "task",
            "--rows=in.csv",
            "--content=row {n}",
            "--reduce=Sum up",
            "--batch=b",
            "--stop-on-submit",
            "--json",
            *flags,
        )

    def assert_covers(self, result, count):
        self.assertEqual(result.tasks["b-reduce"]["answer"], "".join(f"<{n:02}>" for n in range(count)))

    def test_it_says_what_is_missing_and_runs_again_only_when_the_answers_change(self):
        self.provider.script_for("row 01", http_error(400))
        first = self.batchcode(*self.command(3))
        self.assertEqual((first.returncode, first.tasks["b-reduce"]["answer"]), (1, "<00><02>"))
        prompt = self.provider.requests[-1].conversation.prompt
        self.assertIn('<result input="n=02">\n<02>\n', prompt)
        self.assertRegex(prompt, r"2 of 3 tasks completed; answers missing: 1\.\n\nSum up$")

        for count, requests in ((3, 2), (3, 0), (5, 3)):
            before = len(self.provider.requests)
            result = self.ok(*self.command(count))
            self.assert_covers(result, count)
            self.assertEqual((len(result.tasks), len(self.provider.requests) - before), (count + 1, requests))
        shown = self.ok("batch", "show", "b", "--json").json
        self.assertEqual((shown["tasks"], shown["usage"]), (result.json["tasks"], result.json["usage"]))
        self.assertEqual(shown["usage"]["output_tokens"], 3 * (5 + 3))

    def test_answers_that_do_not_fit_are_reduced_in_stages_that_a_repeat_reuses(self):
        self.padding = 900
        flags = ("--max-context-chars=8000", "--out=t.json")
        result = self.ok(*self.command(12, *flags))
        self.assert_covers(result, 12)
        self.assertEqual(len(self.provider.requests), 12 + 3 + 1)
        self.assertEqual(result.json["usage"]["output_tokens"], 3 * 16)
        self.assertEqual(len(json.loads((self.cwd / "t.json").read_bytes())), 12)
        self.assert_covers(self.ok(*self.command(13, *flags)), 13)
        self.assertEqual(len(self.provider.requests), 16 + 3)  # the row, its group and the last step

    def test_a_window_that_only_the_provider_knows_is_found_from_its_refusals(self):
        self.padding, self.window = 900, 4000
        result = self.ok(*self.command(12))
        self.assert_covers(result, 12)
        self.assertEqual(result.codes("critical"), [])
        again = self.ok(*self.command(12))
        self.assert_covers(again, 12)
        self.assertEqual(again.json["usage"], result.json["usage"])
        self.assert_covers(self.ok("batch", "show", "b", "--json"), 12)
        self.assertEqual(
            self.ok("task", "b-reduce", "--content=More", "--stop-on-submit", "--json").json["exit"], 0
        )
        self.assertIn("<11>", self.provider.requests[-1].conversation.prompts[0])
        self.assertLess(len(self.provider.requests[-1].conversation.prompts[0]), self.window)

    def test_notes_that_do_not_shrink_end_it_after_one_round(self):
        self.provider.default = submit("." * 3000)
        result = self.batchcode(*self.command(3, "--max-context-chars=8000"))
        self.assertEqual((result.returncode, result.tasks["b-reduce"]["status"]), (1, "skipped"))
        self.assertLessEqual(len(self.provider.requests), 3 + 3 + 3)

    def test_with_no_answer_there_is_nothing_to_reduce(self):
        self.provider.default = http_error(400)
        result = self.batchcode(*self.command(1))
        self.assertEqual((result.tasks["b-reduce"]["status"], len(self.provider.requests)), ("skipped", 1))

    def test_it_waits_for_the_rest_after_a_limit_and_survives_an_interrupt(self):
        self.assertEqual(
            self.ok(*self.command(3, "--limit=1")).json["counts"], {"completed": 1, "pending": 3}
        )
        self.provider.script_for("Sum up", stall())
        running = self.start(*self.command(3, "--out=t.json"))
        self.provider.wait_for_requests(4)
        self.assertEqual(running.signal(signal.SIGTERM).returncode, 4)
        self.assertEqual(
            [row["answer"] for row in json.loads((self.cwd / "t.json").read_bytes())],
            ["<00>", "<01>", "<02>"],
        )
        self.assertIn("b-reduce/answer: <00><01><02>\n", self.ok("batch", "resume", "b").stdout)
        self.assertEqual(len(self.provider.requests), 5)

    def test_a_batch_that_was_deleted_can_be_run_again_under_its_name(self):
        self.ok(*self.command(1))
        self.ok("batch", "del", "b")
        result = self.ok(*self.command(2))
        self.assertEqual(result.tasks["b-reduce-2"]["answer"], "<00><01>")
        self.assertEqual(self.ok(*self.command(2)).json, result.json)


class ReduceInput(CliTestCase):
    def test_a_reduce_counts_an_erased_answer_as_missing(self):
        self.batch([{"name": name, "content": name} for name in "ab"], "--batch=B", "--reduce=Sum")
        self.ok("session", "del", "all", "a")
        self.ok("batch", "resume", "B")
        prompt = self.provider.requests[-1].conversation.prompt
        self.assertIn("answers missing: 1.", prompt)
        self.assertNotIn('task="a"', prompt)

    def test_an_empty_shard_has_nothing_to_reduce(self):
        result = self.batch([{"content": "a"}], "--shard=1/1000", "--reduce=Sum")
        self.assertEqual((result.returncode, result.json["tasks"]), (0, []), result)

    def test_a_blank_reduce_is_named(self):
        result = self.assert_refused("MISSING_CONTENT", "task", "--content=a", "--reduce= ")
        self.assertIn("--reduce", result.stderr)
