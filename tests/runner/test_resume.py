"""Repeating a named batch, and `task --resume`: nothing finished is lost or paid for twice."""

import json
import random
import signal

from support import CliTestCase, call, calls, echo, http_error, say, stall, submit
from support.home import assistant_evt, call_evt, make_ctx, result_evt, user_evt

LOOK = calls(call("list_directory", path="../inbox"))
QUICK = ("--batch=b", "--stop-on-submit")


def named(*names):
    return [{"name": name, "content": name} for name in names]


class Repeats(CliTestCase):
    def test_tasks_are_known_by_what_they_ask_and_identical_ones_are_counted(self):
        tasks = [{"content": text} for text in ("a", "twin", "twin")]
        first = self.batch(tasks, *QUICK)
        self.assertEqual(len(self.provider.requests), 3)

        added = [{"content": "new"}, {"content": "twin"}]
        again = self.batch([*added, *tasks[::-1]], *QUICK, "--parallel=1", "--task-timeout-seconds=50")

        self.assertEqual([each.conversation.prompt for each in self.provider.requests[3:]], ["new", "twin"])
        self.assertEqual(
            [(task["index"], task["answer"][6:]) for task in again.json["tasks"]],
            list(enumerate(["new", "twin", "twin", "twin", "a"])),
        )
        self.assertEqual((again.json["batch"], again.json["state"]), (first.json["batch"], "completed"))
        self.assertLess(set(first.tasks), set(again.tasks))
        self.assertEqual(len(self.home.names), 5)

    def test_stopped_tasks_go_on_and_those_that_the_model_failed_start_again(self):
        self.home.add_session("old")
        self.provider.script_for("network", LOOK, http_error(500))
        self.provider.script_for("empty", LOOK, say(""))
        self.provider.script_for("cut", LOOK, say("Half", finish="length"))
        self.provider.script_for("kept", submit("early"), http_error(500))
        self.provider.script_for("renamed", LOOK, http_error(500))
        tasks = named("fine", "network", "empty", "cut", "kept")
        tasks.append({"name": "after", "content": "after", "needs": ["network"]})
        tasks.append({"session": "old", "name": "renamed", "content": "renamed"})
        first = self.batch(tasks, "--batch=b", "--http-retries=0")
        self.assertIn("batch resume b", first.diagnostic("BATCH_INCOMPLETE"))
        self.assertEqual(first.json["counts"], {"completed": 1, "failed": 5, "skipped": 1})
        self.provider.requests.clear()

        again = self.batch(tasks, "--batch=b")

        self.assertEqual(again.returncode, 0, again)
        steps = {
            "fine": [],
            "network": [1, 2],
            "empty": [0, 1],
            "cut": [0, 1],
            "kept": [1],
            "renamed": [1, 2],
        }
        for name, expected in steps.items():
            self.assertEqual([each.conversation.step for each in self.provider.requests_for(name)], expected)
            self.assertEqual(self.home.session(name).values("user_content"), [name])
            self.assertEqual(len(self.home.session(name).audits), 1)
        self.assertEqual(again.tasks["kept"]["answer"], "early")
        self.assertIn("echo: network", again.tasks["after"]["answer"])
        self.assertEqual(again.tasks["empty"]["usage"]["input_tokens"], 40, "the failed attempt was paid for")
        self.assertNotIn("http_retries", self.home.session("network").conf)

    def test_a_change_is_refused_and_named_until_redo_changed(self):
        note = self.write("cwd/note", "one")
        tasks = [*named("same", "edited", "dropped"), {"name": "file", "content": "x", "attach": ["note"]}]
        first = self.batch(tasks, *QUICK)
        repeat = ("task", "--tasks-stdin", *QUICK)
        other_model = self.assert_refused("BATCH_MISMATCH", *repeat, "--model=other", stdin=tasks)
        self.assertIn('same ("same") differs in its model;', other_model.stderr)
        note.write_text("two")
        tasks[1:3] = [{"name": "edited", "content": "better"}]

        refused = self.assert_refused("BATCH_MISMATCH", *repeat, stdin=tasks)
        again = self.batch(tasks, *QUICK, "--redo-changed")

        for words in (
            "3 of the 4",
            "its content",
            '("dropped") is gone',
            "its attachments",
            "--redo-changed",
        ):
            self.assertIn(words, refused.stderr)
        self.assertEqual(again.tasks["edited"]["answer"], "echo: better")
        self.assertEqual(again.tasks["same"], first.tasks["same"])
        self.assertEqual(self.home.names["edited~1"], first.tasks["edited"]["sessionid"])
        self.assertEqual((len(self.provider.requests), again.json["usage"]["input_tokens"]), (6, 60))

    def test_results_outlive_pruned_sessions_but_not_deleted_ones(self):
        tasks = [{"name": "secret", "content": "swordfish"}, *named("public")]
        self.provider.script_for("after", http_error(400))
        self.batch([*tasks, {"name": "after", "content": "after", "needs": ["public"]}], *QUICK)

        self.ok("session", "del", "all", "secret")
        self.assertEqual(self.home.leaks(["swordfish"]), [])
        self.ok("session", "prune", "--older-than=0s")
        self.assertEqual(self.home.names, {})
        resumed = self.ok("batch", "resume", "b", "--json")

        self.assertEqual(resumed.tasks["public"]["answer"], "echo: public")
        self.assertIn("echo: public", resumed.tasks["after"]["answer"])
        self.assertEqual((resumed.tasks["secret"]["answer"], resumed.codes("warning")), (None, ["ERASED"]))
        self.assertEqual(len(self.provider.requests), 4)

    def test_an_erased_answer_is_not_passed_on_and_the_first_command_makes_it_again(self):
        tasks = [*named("source"), {"name": "after", "content": "after", "needs": ["source"]}]
        self.provider.script_for("after", http_error(400))
        self.batch(tasks, *QUICK)
        for name in ("source", "after"):
            self.ok("session", "del", "all", name)
        self.assert_outcomes(
            self.batchcode("batch", "resume", "b", "--json"), {"source": None, "after": "NOT_FOUND"}
        )
        self.provider.script_for("after", http_error(400))
        self.batch(tasks, *QUICK)
        self.assertEqual(len(self.provider.requests_for("source")), 2)
        self.ok("session", "del", "all", "source")
        self.ok("session", "prune", "--older-than=0s")

        resumed = self.batchcode("batch", "resume", "b", "--json")

        self.assert_outcomes(resumed, {"source": None, "after": "DEPENDENCY_FAILED"})


class Kills(CliTestCase):
    def wait_for_new_steps(self, more, of):
        def steps():
            return len(
                {(each.conversation.prompt, each.conversation.step) for each in self.provider.requests}
            )

        goal = min(of, steps() + more)
        self.provider.wait_until(lambda: steps() >= goal, f"{goal} steps")

    def test_a_batch_killed_again_and_again_ends_whole_and_repeats_only_what_was_in_flight(self):
        count, parallel, kills, dice = 30, 4, 5, random.Random(6)
        names = [f"t{number}" for number in range(count)]
        tasks = self.write("tasks.json", json.dumps(named(*names)))
        for _ in range(kills):
            with tasks.open() as stdin:
                running = self.start(
                    "task", "--tasks-stdin", "--batch=b", f"--parallel={parallel}", stdin=stdin
                )
            self.wait_for_new_steps(dice.randint(1, 6), of=2 * count)
            running.kill()

        result = self.ok("batch", "resume", "b", "--json")

        self.assertEqual([task["answer"] for task in result.json["tasks"]], [f"echo: {n}" for n in names])
        self.assertEqual(sorted(self.home.names), sorted(names))
        self.assertLessEqual(len(self.provider.requests), 2 * count + kills * parallel)
        self.assertEqual(result.json["usage"]["input_tokens"], 2 * count * 10)
        for name in names:
            self.assertEqual(self.home.session(name).values("user_content"), [name])
            self.assertEqual(
                {len(each.conversation.prompts) for each in self.provider.requests_for(name)}, {1}
            )

    def test_resume_keeps_a_submission_and_repeats_only_calls_without_side_effects(self):
        search, write = call("web_search", query="slow"), call("write_file", path="a.txt", content="x")
        self.provider.script(submit("early"), calls(search, write))
        self.tavily.script(stall())
        running = self.start("task", "--name=s", "--content=go", "--batch=b")
        self.tavily.wait_for_requests(1)
        running.signal(signal.SIGKILL)

        resumed = self.ok("task", "s", "--resume", "--json")

        self.assertEqual((resumed.tasks["s"]["answer"], resumed.tasks["s"]["artifacts"]), ("early", []))
        self.assertEqual((len(self.tavily.requests), resumed.codes("warning")), (2, ["TOOL_INTERRUPTED"]))
        self.assertIn("outcome unknown", str(self.provider.requests[-1].conversation.results))
        self.assertIn("s/answer: early\n", self.ok("batch", "resume", "b").stdout)
        self.assertEqual(len(self.provider.requests), 3, "the batch adopts the finished run")

    def test_prune_keeps_answers_and_costs_that_a_kill_kept_out_of_the_record(self):
        self.provider.script_for("b", calls(call("list_directory", path=".")), http_error(400))
        tasks = [{"name": name, "content": name} for name in "ab"]
        self.batch(tasks, "--batch=B")
        (results,) = self.home.path.glob("state/batches/*/results.jsonl")
        results.write_bytes(b"")  # as after a kill just before the first group's commit
        self.ok("session", "prune", "--older-than=0s")
        self.assertEqual(self.home.names, {})
        resumed = self.ok("batch", "resume", "B", "--json")
        self.assertEqual(resumed.tasks["a"]["answer"], "echo: a")
        self.assertEqual(len(self.provider.requests_for("a")), 2)
        self.assertEqual(resumed.json["usage"]["input_tokens"], 50)  # five replies, one of them pruned


class Resuming(CliTestCase):
    def test_a_history_without_an_audit_goes_on_from_its_last_input_with_its_submission(self):
        submission = call_evt("c1", "submit_answer", '{"answer":"42"}')
        asked = [user_evt("old")], [assistant_evt("Old answer")], [user_evt("sum")]
        self.home.add_session("asked", make_ctx(*asked))
        receipt = result_evt("c1", '{"submitted":true,"chars":2}')
        self.home.add_session("submitted", make_ctx(*asked, [submission], [receipt]))
        refusal = result_evt("c1", '{"error":"INVALID_SUBMISSION"}')
        self.home.add_session("refused", make_ctx(*asked, [submission], [refusal]))
        self.home.add_session("blank")

        result = self.batch([{"session": name, "resume": True} for name in self.home.names])

        answers = {name: task["answer"] for name, task in result.tasks.items()}
        self.assertEqual(
            answers, {"asked": "echo: sum", "submitted": "42", "refused": "Done.", "blank": None}
        )
        self.assertEqual(result.codes("critical"), ["NOTHING_TO_RESUME"])

    def test_a_fork_that_was_still_queued_does_not_resume_as_its_source(self):
        self.home.add_session("source", make_ctx([user_evt("old")], [assistant_evt("Old answer")]))
        self.provider.script(stall())
        fork = '--task={"name":"fork","fork_from":"source","content":"new"}'
        running = self.start("task", "--batch=b", "--parallel=1", '--task={"content":"first"}', fork)
        self.provider.wait_for_requests(1)
        running.kill()

        self.assert_failed(self.batchcode("task", "fork", "--resume"), "NOTHING_TO_RESUME", 2)
        self.assertIn("fork/answer: echo: new\n", self.ok("batch", "resume", "b").stdout)

    def test_a_session_that_has_moved_on_is_asked_anew(self):
        self.provider.script(http_error(400), echo)
        self.batchcode("task", "--name=s", "--content=first", *QUICK)
        self.ok("task", "s", "--content=second")

        self.assertIn("s/answer: echo: first\n", self.ok("batch", "resume", "b").stdout)

        self.assertEqual(self.home.session("s").values("user_content"), ["first", "second", "first"])
