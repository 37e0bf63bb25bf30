"""A map never pays twice for an answer, and never reuses one that something else has shaped."""

import json
import re
import signal
import sys

from support import Provider, call, calls, http_error, say, stall
from support.mapping import PROMPT, WITH_LABELS, MapCase, labeller, rows_in, tickets


class Reuse(MapCase):
    def test_only_rows_without_an_answer_are_asked_whatever_became_of_the_file(self):
        for numbers, new in (([0, 1, 1, 2], [0, 1, 2]), ([3, 2, 0], [3]), ([1], []), ([4, 3, 2, 1, 0], [4])):
            self.label(numbers)
            self.assertEqual(self.asked(), new)
        self.assertEqual(len(list(self.home.path.glob("state/batches/*"))), 1)

    def test_rows_are_identical_if_their_prompts_are_and_each_keeps_its_other_columns(self):
        result = self.ok("map", "-", PROMPT, WITH_LABELS, stdin="id,text\na,Ticket 1\nb,Ticket 1\n")

        self.assertEqual(
            [(row["id"], row["label"]) for row in rows_in(result.stdout)],
            [("a", "request"), ("b", "request")],
        )
        self.assertEqual(self.asked(), [1])

    def test_what_shapes_an_answer_asks_anew_and_the_earlier_answers_stay(self):
        self.write("cwd/rules.txt", "Be strict")
        self.add_profile("other", model="other-model")
        changes = ["--temperature=0.5", "--system-prompt=Be kind", "--modelconf=other", "--attach=rules.txt"]
        changes += [f"{WITH_LABELS},spam"]
        for expected in ([0], []):
            for flags in ([], *([flag] for flag in changes)):
                with self.subTest(flags):
                    self.label([0], "--batch=b", *flags)
                    self.assertEqual(self.asked(), expected)
            self.label([0], "--batch=b", prompt="Label: {text}")
            self.assertEqual(self.asked(), expected)
        self.write("cwd/rules.txt", "Be lax")
        self.label([0], "--batch=b", "--attach=rules.txt")
        self.assertEqual(self.asked(), [0])

    def test_two_servers_on_one_host_do_not_share_answers_though_their_models_have_one_name(self):
        second = self.serve(Provider())
        second.default = labeller
        self.add_profile("second", url=second.url)

        self.label([0])
        self.label([0], "--modelconf=second")

        self.assertEqual((self.asked(), len(second.requests)), ([0], 1))

    def test_a_header_or_a_query_may_choose_the_model_unless_it_is_a_secret(self):
        url = self.provider.url
        for fields, expected in (
            ({}, [0]),
            ({"headers": {"X-Api-Key": "one"}, "url": f"{url}?token=one"}, []),
            ({"headers": {"Deployment": "small"}}, [0]),
            ({"headers": {"Deployment": "large"}}, [0]),
            ({"headers": {"X-Api-Key": "two", "deployment": "small"}}, []),
            ({"url": f"{url}?engine=small"}, [0]),
            ({"url": f"{url}?engine=large"}, [0]),
        ):
            with self.subTest(fields):
                self.add_profile("gateway", **fields)
                self.label([0], "--modelconf=gateway")
                self.assertEqual(self.asked(), expected)

    def test_a_new_batch_takes_each_rows_newest_answer_whichever_batch_was_written_last(self):
        self.label([0], "--batch=first")
        older = self.record_file("answers.*")
        older.write_text(re.sub(r'"\d{4}(-\d\d-\d\dT)', r'"2020\1', older.read_text()))
        self.provider.script(say('{"label":"other"}'))
        self.ok(*self.words([0], "--batch=second", "--fresh"))
        self.label([0, 1], "--batch=first")
        self.asked()

        rows = rows_in(self.ok(*self.words([0, 1], "--batch=third")).stdout)

        self.assertEqual(([row["label"] for row in rows], self.asked()), (["other", "request"], []))

    def test_one_template_on_two_columns_makes_two_batches(self):
        self.write("cwd/two.csv", "a,b\nTicket 0,Ticket 1\n")
        for column in "ab":
            self.ok("map", "two.csv", f"Classify: {{{column}}}", WITH_LABELS)

        self.assertEqual(len(list(self.home.path.glob("state/batches/*"))), 2)

    def test_prune_takes_old_maps_unless_their_caller_named_them(self):
        self.label([0])
        self.label([1], "--batch=kept")

        self.ok("session", "prune", "--older-than=0s")

        self.assertEqual(json.loads(self.record_file("plan.jsonl").read_bytes())["name"], "kept")

    def test_what_does_not_shape_an_answer_asks_nothing(self):
        self.label([0])
        self.asked()
        self.add_profile("twin", price_input=1, price_output=2)

        for flag in ("--parallel=3", "--modelconf=twin", "--pack=4", "--stream=false", "--websearch=none"):
            self.label([0], flag)
        self.ok("map", "-", "Classify: {Body}", WITH_LABELS, stdin='{"body":"Ticket 0"}')

        self.assertEqual(self.asked(), [])

    def test_answers_come_from_other_batches_and_outlast_them(self):
        self.label([0, 1], "--batch=first")
        self.asked()

        document = self.ok(*self.words([1, 2], "--batch=second", "--out=a.csv", "--json", path="b.csv")).json
        self.ok("batch", "del", "first")

        self.assertEqual((self.asked(), document["reused"], document["usage"]["input_tokens"]), ([2], 1, 10))
        self.assert_labelled(rows_in(self.ok("batch", "show", "second").stdout), [1, 2])
        self.assertIn("request", self.ok("session", "show", "second/0").stdout)

    def test_an_unrelated_batch_is_not_read(self):
        self.label([0], prompt="Other: {text}")
        self.write(
            "audit/sitecustomize.py",
            "import sys; sys.addaudithook(lambda e, a: e == 'open' and print(a[0], file=sys.stderr))",
        )
        unrelated = self.record_file("plan.jsonl").parent
        launch = "import sitecustomize; from batchcode.cli.main import run; run()"
        options = {"env": {"PYTHONPATH": f"{self.root}/audit:{self.env['PYTHONPATH']}"}}

        opened = self.ok(*self.words([0]), command=(sys.executable, "-S", "-c", launch), **options).stderr

        self.assertIn("/answers.", opened)
        self.assertEqual([path for path in unrelated.iterdir() if str(path) in opened], [])

    def test_two_projects_with_one_file_name_have_a_batch_each(self):
        for number in (0, 1):
            folder = self.write(f"project{number}/tickets.csv", tickets([number])).parent
            self.ok("map", "tickets.csv", PROMPT, WITH_LABELS, cwd=folder)
            self.ok("map", "-", PROMPT, WITH_LABELS, stdin=tickets([number]))

        self.assertEqual(len(list(self.home.path.glob("state/batches/*"))), 4)

    def test_stored_answers_need_no_key(self):
        self.label([0])
        self.add_profile("mock", api_key="", url=self.provider.url, auth="bearer")

        self.label([0])

        self.assertNotEqual(self.batchcode(*self.words([0, 1])).returncode, 0)
        self.assertEqual(self.asked(), [0])


class Resume(MapCase):
    def stop_at(self, number, words, how=signal.SIGKILL):
        """Stops the command while it waits for this ticket, and returns what it printed."""
        gate = self.provider.gate(opens_at=1)
        self.provider.script_for(f"Ticket {number}", gate.hold(stall()))
        running = self.start(*words, "--parallel=1")
        gate.wait_for()
        return running.signal(how)

    def test_a_kill_loses_only_the_request_in_flight(self):
        self.stop_at(2, self.words(range(5), "--batch=b"))
        shown = self.batchcode("batch", "show", "b")

        self.label(range(5), "--batch=b")

        statuses = [row["status"] for row in rows_in(shown.stdout)]
        self.assertEqual((shown.returncode, statuses), (4, ["completed"] * 2 + ["interrupted"] * 3))
        self.assertEqual(self.asked(), [0, 1, 2, 2, 3, 4])

    def test_a_signal_writes_the_table_so_far_and_a_resume_needs_no_input_and_takes_another_model(self):
        self.add_profile("other", model="other-model")
        stopped = self.stop_at(1, self.words(range(3), "--batch=b", "--out=a.csv"), signal.SIGINT)
        self.assertEqual(
            (stopped.returncode, [row["label"] for row in self.table("a.csv")]), (4, ["bug", "", ""])
        )
        (self.cwd / "tickets.csv").unlink()
        self.asked()

        self.ok("batch", "resume", "b", "--modelconf=other")
        self.ok("batch", "resume", "b")

        self.assert_labelled(self.table("a.csv"), range(3))
        models = [task["model"] for task in self.ok("batch", "show", "b", "--json").json["tasks"]]
        self.assertEqual((self.asked(), models), ([1, 2], ["mock-model", "other-model", "other-model"]))
        self.label(range(3), "--batch=c", "--modelconf=other")
        self.assertEqual(self.asked(), [0])

    def test_fresh_asks_again_and_resumes_like_any_run(self):
        self.label(range(3), "--batch=elsewhere")
        self.label(range(3))
        self.asked()

        self.stop_at(1, self.words(range(3), "--fresh"))
        self.label(range(3), "--fresh")
        self.assertEqual(self.asked(), [0, 1, 1, 2])
        self.provider.default = say('{"label":"other"}')
        fresh = self.ok(*self.words(range(3), "--fresh")).stdout

        self.assertEqual([row["label"] for row in rows_in(fresh)], ["other"] * 3)
        self.assertEqual((self.ok(*self.words(range(3))).stdout, self.asked()), (fresh, [0, 1, 2]))

    def test_fresh_is_not_over_until_its_table_is_saved(self):
        dying = """import os, runpy, sys
sys.addaudithook(lambda event, args: event == "os.rename" and str(args[1]).endswith("a.csv") and os._exit(9))
runpy.run_module("batchcode", run_name="__main__")"""
        words = self.words(range(3), "--fresh", "--out=a.csv")
        self.assertEqual(self.batchcode(*words, command=(sys.executable, "-c", dying)).returncode, 9)

        self.ok(*words)

        self.assert_labelled(self.table("a.csv"), range(3))
        self.assertEqual(self.asked(), [0, 1, 2])

    def test_older_answers_beside_those_of_an_unfinished_fresh_run_are_warned_of(self):
        self.label(range(3))
        self.stop_at(1, self.words(range(3), "--fresh"))
        self.asked()

        self.assertEqual((self.label(range(3)).codes("warning"), self.asked()), (["FRESH_GIVEN_UP"], []))

    def test_fresh_after_a_failed_row_says_that_it_asks_that_alone(self):
        self.provider.script_for("Ticket 1", http_error(400))
        self.batchcode(*self.words(range(3), "--fresh"))
        self.asked()

        self.assertEqual(self.label(range(3), "--fresh").codes("warning"), ["FRESH_RESUMED"])
        self.assertEqual(self.asked(), [1])

    def test_a_fresh_sample_is_asked_anew_each_time_and_a_larger_one_goes_on_from_it(self):
        for limit, expected in ((2, [0, 1]), (2, [0, 1]), (1, [0]), (3, [1, 2])):
            self.ok(*self.words(range(4), "--fresh", f"--limit={limit}"))
            self.assertEqual(self.asked(), expected)

    def test_a_row_with_tools_goes_on_from_its_last_step(self):
        path = str(self.write("inbox/a.md", "The details"))
        words = self.words([0], "--tools=read_file", "--out=a.csv", "--json")
        self.provider.script_for("Ticket 0", calls(call("read_file", path=path)))
        self.stop_at(0, words)

        document = self.ok(*words).json

        self.assertEqual([each.conversation.step for each in self.provider.requests], [0, 1, 1])
        self.assertEqual(*(each.body for each in self.provider.requests[1:]))
        self.assertEqual(document["usage"]["input_tokens"], 20)

    def test_a_row_that_never_got_a_valid_reply_starts_anew(self):
        self.provider.script(*[say('{"label":"spam"}')] * 3)
        self.assert_failed(self.batchcode(*self.words([0])), "ANSWER_INVALID", 1)

        document = self.ok(*self.words([0], "--out=a.csv", "--json")).json

        self.assertEqual(len(self.provider.requests[-1].conversation.turns), 1)
        self.assertEqual(document["usage"]["input_tokens"], 40)


class Damage(MapCase):
    def test_a_torn_last_line_is_dropped_and_a_damaged_one_is_reported(self):
        self.label(range(4), "--parallel=1")
        self.asked()
        path = self.record_file("answers.*")
        lines = path.read_bytes().splitlines(keepends=True)
        path.write_bytes(
            b"".join([b"\0" * 40 + lines[0][40:], lines[1][:-30] + b"\n", lines[2], lines[3][:-9]])
        )

        result = self.label(range(4))

        self.assertEqual((self.asked(), result.codes("warning")), ([0, 1, 3], ["RECORD_DAMAGED"]))
        self.assertEqual((self.label(range(4)).stderr, self.asked()), ("", []))

    def test_damaged_rows_are_named_and_the_command_mends_them_at_no_cost(self):
        self.label(range(3), "--batch=b")
        self.asked()
        path = self.record_file("rows.*")
        path.write_text(json.dumps({"key": "?"}) + "\n")

        for command in ("show", "resume"):
            self.assertIn(path.name, self.batchcode("batch", command, "b").diagnostic("BATCH_CORRUPT"))
        self.label(range(3), "--batch=b")

        self.assertEqual(self.asked(), [])
