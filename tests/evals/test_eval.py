"""`batchcode eval`: suites, expectations, baselines and JUnit."""

import json
import os
import signal
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from support import REPO, CliTestCase, call, calls, http_error, say, stall, submit

from batchcode.evals.expectations import Evidence, expectations_of
from batchcode.evals.scores import Tally
from batchcode.evals.suite import read_suite
from batchcode.failure import Failure
from batchcode.settings.profiles import Change
from batchcode.tasks.result import Result


def case(name, expect=None, **keys):
    return {"name": name, "content": name, "expect": expect or {"contains": "echo"}, **keys}


def lines(cases):
    return "".join((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in cases)


def answering(answer_to):
    return lambda request: say("Done.") if request.conversation.submitted else submit(answer_to(request))


def tallies(document):
    return {(each["case"], each["profile"]): (each["passed"], each["runs"]) for each in document["cases"]}


class Expectations(unittest.TestCase):
    def test_each_kind_holds_and_fails(self):
        integer = {"properties": {"n": {"type": "integer"}}, "type": "object"}
        for expect, good, bad in (
            ({"equals": "Paris"}, " Paris\n", "paris"),
            ({"equals": "42"}, "42", 42),
            ({"equals": 42}, "42.0", "42 apples"),
            ({"equals": True}, "true", 1),
            ({"equals": None}, None, ""),
            ({"equals": {"a": [1], "b": 2}}, '{"b": 2, "a": [1]}', {"a": [True], "b": 2}),
            ({"equals": [1, 2]}, [1, 2], [1, 2, 3]),
            ({"contains": ["a", "é"]}, {"a": "é"}, "a e"),
            ({"regex": r"(?i)\bPARIS\b"}, "in Paris.", "Parisian"),
            ({"schema": integer}, '{"n": 1}', '{"n": "1"}'),
            ({"schema": integer}, {"n": 1}, "not JSON"),
            ({"schema": {"type": "string"}}, "42", 42),
            ({"contains": "a", "regex": "b$"}, "ab", "ba"),
            ([{"contains": "a"}, {"contains": "b"}], "ab", "a"),
        ):
            for answer, holds in ((good, True), (bad, False)):
                with self.subTest(expect=expect, answer=answer):
                    evidence = Evidence(Result(0, "x", None, answer=answer))
                    problems = [each.problem(evidence) for each in expectations_of(expect)]
                    self.assertEqual(not any(problems), holds, problems)

    def test_a_typed_answer_is_not_read_as_json_again(self):
        evidence = Evidence(Result(0, "x", None, answer="42"), is_typed=True)
        self.assertEqual(expectations_of({"equals": 42})[0].problem(evidence), 'equals: wanted 42, got "42"')

    def test_rates_are_compared_whatever_the_number_of_runs(self):
        self.assertTrue(Tally(3, 5).is_below(Tally(2, 3)))
        self.assertFalse(Tally(1, 3).is_below(Tally(2, 6)))


class Suites(unittest.TestCase):
    def read(self, *cases):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "s.jsonl").write_text(lines(cases))
            return read_suite(f"{folder}/s.jsonl", Change())

    def test_a_bad_case_is_refused_with_its_line(self):
        for bad, words in (
            ('{"content":', "not valid JSON"),
            ("[]", "not a JSON object"),
            ({"content": "x"}, "expect is missing"),
            (case("x", [{}]), "expect is missing"),
            (case("x", {"contain": "a"}), "Did you mean contains?"),
            (case("x", {"contains": ""}), "expect.contains"),
            (case("x", {"tool": [1]}), "expect.tool"),
            (case("x", {"regex": "("}), "does not compile"),
            (case("x", {"schema": {"type": "nothing"}}), "expect.schema"),
            (case("x", {"artifact": "../a"}), "workspace"),
            (case("x", content=None), "no content"),
            (case("x", temprature=1), "Did you mean temperature?"),
            (case("x", attach=["missing"]), "cannot be read"),
            (case("x", attach="a"), "not a list"),
            (case("x", workdir=3), "workdir"),
            (case("x", session="old"), "fork_from"),
            (case("x", modelconf="other"), "--modelconf"),
            (case("x", needs=["god"]), "Did you mean good?"),
            (case("x", fork_from="x"), "cycle"),
            (case("a\nb"), "name"),
            (case("good"), "line 1 too"),
        ):
            with self.subTest(bad), self.assertRaises(Failure) as caught:
                self.read(case("good"), "", bad)
            self.assertIn("s.jsonl, line 3", caught.exception.message)
            self.assertIn(words, caught.exception.message)
            self.assertEqual(caught.exception.exit_status, 2)

    def test_a_case_without_a_name_is_known_by_its_content(self):
        first, second = ({"content": "same " * 20 + end, "expect": {"equals": 1}} for end in "ab")
        before = [each.label for each in self.read(first, second).cases]
        after = [each.label for each in self.read(second, {**first, "expect": {"equals": 2}}).cases]
        self.assertEqual(before, after[::-1])
        self.assertNotEqual(*before)
        self.assertNotEqual(*(each.label for each in self.read(first, {**first, "temperature": 0}).cases))
        self.assertRaises(Failure, self.read, first, first)
        self.assertRaises(Failure, self.read)

    def test_the_sample_suite_is_valid(self):
        self.assertTrue(read_suite(str(REPO / "scripts/samples/suite.jsonl"), Change()).cases)


class Evals(CliTestCase):
    def suite(self, *cases):
        return str(self.write("evals/suite.jsonl", lines(cases)))

    def test_profiles_stand_side_by_side_above_the_failing_cases(self):
        self.add_profile("good", model="good", price_input=1000, price_cached=1000, price_output=2000)
        self.provider.default = answering(lambda request: "4" if request.json["model"] == "good" else "5")
        suite = self.suite(case("sum", {"equals": 4}), case("digit", {"regex": r"\d"}))
        result = self.batchcode("eval", suite, "--modelconf=good", "--modelconf", "mock", "--repeat=2")
        self.assertEqual(result.returncode, 1, result)
        rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
        table = "profile good mock|passed 4/4 2/4|pass rate 100% 50%|task errors 0 0|input tokens 80 80"
        self.assertEqual(rows[1:8], [*table.split("|"), "output tokens 24 24", "cost 0.128 -"])
        self.assertRegex(rows[8], r"^median latency [\d.]+s [\d.]+s$")
        self.assertRegex(rows[11], r"^failed: sum on mock, 0/2 passed, session sum\.\w+$")
        self.assertEqual(rows[12:], ['equals: wanted 4, got "5"'])
        self.assertIn(rows[11].split()[-1], self.home.names)
        self.assertNotIn("sum", self.ok("session", "list").stdout)

    def test_tools_artifacts_and_paths_beside_the_suite(self):
        self.write("evals/data/a.txt", "apples")
        work = calls(call("read_file", path="a.txt"), call("write_file", path="out/b.md", content="b"))
        for prompt in ("works", "misplaces"):
            self.provider.script_for(prompt, work, submit("done"))
        suite = self.suite(
            case(
                "works",
                {"tool_called": ["read_file", "write_file"], "artifact": "./out/b.md"},
                workdir="data",
            ),
            case("misplaces", {"artifact_exists": "b.md"}),
            case("idles", {"tool": "read_file", "contains": "nothing"}, granularity="coarse"),
            case("reads", {"contains": '<file path="data/a.txt">\napples'}, attach=["data/a.txt"]),
        )
        cases = self.batchcode("eval", suite, "--json").json["cases"]
        self.assertEqual(
            [each["results"][0]["reasons"] for each in cases],
            [
                [],
                ['artifact_exists: there is no b.md; the artifacts are ["out/b.md"]'],
                [
                    'tool_called: read_file was not called; the calls were ["submit_answer"]',
                    'contains: no "nothing" in "echo: idles"',
                ],
                [],
            ],
        )
        self.assertIn("apples", self.provider.requests_for("works")[1].conversation.results[0]["content"])

    def test_needs_and_forks_stay_within_a_profile_and_repeat_and_a_suite_runs_again(self):
        def answer(request):
            prompt = request.conversation.prompt
            return (
                f"token-{os.urandom(8).hex()}"
                if prompt == "first"
                else json.dumps(request.json["messages"][1:])
            )

        self.provider.default = answering(answer)
        seen = {"contains": "token-"}
        suite = self.suite(
            case("next", seen, needs=["first"]), case("first", seen), case("fork", seen, fork_from="first")
        )
        document = self.ok(
            "eval", suite, "--json", "--repeat=2", "--modelconf=mock", "--modelconf=deepseek-flash"
        ).json
        answers = {
            (each["case"], each["profile"], run["repeat"]): run["answer"]
            for each in document["cases"]
            for run in each["results"]
        }
        tokens = {key[1:]: answer for key, answer in answers.items() if key[0] == "first"}
        self.assertEqual(len(answers), 12)
        for key, answer in answers.items():
            self.assertEqual([lane for lane, token in tokens.items() if token in answer], [key[1:]])
            self.assertEqual("submit_answer" in answer, key[0] == "fork")
        self.ok("eval", suite)
        self.assertEqual(len(self.home.names), 15)

    def test_a_baseline_fails_only_what_got_worse(self):
        self.add_profile("other")
        right = {"equals": "yes"}
        self.provider.default = answering(
            lambda request: "yes" if request.conversation.prompt in "ab" else "no"
        )
        suite = self.suite(*(case(name, right) for name in "abcde"))
        self.assertEqual(self.batchcode("eval", suite, "--save=base.json").returncode, 1)
        same = self.ok(
            "eval", suite, "--baseline=base.json", "--modelconf=mock", "--modelconf=other", "--json"
        )
        self.assertEqual([len(shifts) for shifts in same.json["baseline"].values()], [0, 0, 5, 0])

        self.provider.script_for("a", submit("no"))
        self.provider.script_for("c", submit("yes"))
        self.suite(*(case(name, right) for name in "fdcba"))
        flags = "--baseline=base.json", "--save=base.json", "--modelconf=other", "--repeat=2"
        result = self.batchcode("eval", suite, *flags)
        self.assertEqual(result.returncode, 1, result)
        changes = [
            "[baseline worse=1, better=1, new=1, gone=1]",
            "worse: a on other, 1/1 -> 1/2",
            "better: c on other, 0/1 -> 1/2",
            "new: f on other, 0/2",
            "gone: e on other, 0/1",
        ]
        self.assertEqual(result.stdout.splitlines()[-5:], changes)
        self.assertEqual(tallies(json.loads((self.cwd / "base.json").read_text()))["a", "other"], (1, 2))
        flags = "--baseline=base.json", "--modelconf=mock", "--modelconf=deepseek-flash"
        self.assert_refused("INVALID_BASELINE", "eval", suite, *flags)
        self.assert_refused("INVALID_BASELINE", "eval", self.suite(case("z")), "--baseline=base.json")

    def test_junit_is_valid_whatever_is_said_and_a_failed_task_has_its_code(self):
        nasty = ']]></failure><&"\x00\x1b[31m\ufffe\uffff\ud800é\nworse: fake'
        self.provider.script_for("nasty", submit(nasty))
        self.provider.script_for("broken", http_error(400, nasty))
        suite = self.suite(case("<fine>"), case("nasty"), case("broken"), case("after", needs=["broken"]))
        result = self.batchcode("eval", suite, "--junit=out.xml")
        self.assertEqual((result.returncode, result.codes("warning")), (1, ["BATCH_INCOMPLETE"]), result)
        self.assertIn("\n  API_HTTP_ERROR: ", result.stdout)
        self.assertNotIn("\nworse:", result.stdout)
        root = ElementTree.parse(self.cwd / "out.xml").getroot()
        self.assertEqual([root.get(key) for key in ("tests", "failures", "errors")], ["4", "1", "2"])
        kinds = {each.get("name"): [part.get("type") for part in each] for each in root.iter("testcase")}
        errors = {"broken": ["API_HTTP_ERROR"], "after": ["DEPENDENCY_FAILED"]}
        self.assertEqual(kinds, {"<fine>": [], "nasty": ["expectation"], **errors})
        self.assertIn("]]></failure><&", root.find(".//failure").text)

    def test_what_cannot_work_is_refused_before_anything_is_paid(self):
        note = self.write("evals/note.txt", "x")
        suite = self.suite(case("a", attach=["note.txt"]), case("b", fork_from="nobody"))
        (self.cwd / "link").symlink_to(suite)
        self.assertIn("line 2", self.assert_refused("NOT_FOUND", "eval", suite).stderr)
        for code, *flags in (
            ("INPUT_CONFLICT", "--save=link"),
            ("INPUT_CONFLICT", f"--junit={note}"),
            ("INPUT_CONFLICT", "--save=a", "--junit=./a"),
            ("LOCAL_OPERATION_FAILED", "--save=no/folder.json"),
            ("INVALID_BASELINE", f"--baseline={suite}"),
            ("INPUT_TOO_LARGE", "--repeat=50001"),
        ):
            with self.subTest(flags):
                self.assert_refused(code, "eval", suite, *flags)
        result = self.batchcode("eval", suite, "--json", "--modelconf=mock", "--modelconf=mokc")
        self.assertEqual((result.returncode, result.json["exit"], self.provider.requests), (2, 2, []))
        self.assertIn("Did you mean mock?", result.json["error"]["message"])

    def test_an_interrupt_saves_nothing_and_a_named_batch_goes_on(self):
        suite, saved = (
            self.suite(case("a"), case("b", {"tool": "list_directory"}), case("c")),
            self.write("cwd/s.json", "old"),
        )
        self.provider.script_for("b", calls(call("list_directory", path=".")), stall())
        command = "eval", suite, "--batch=night", "--parallel=1", "--save=s.json", "--junit=j.xml", "--json"
        running = self.start(*command)
        self.provider.wait_for_requests(4)
        result = running.signal(signal.SIGINT)
        self.assert_failed(result, "INTERRUPTED", 4)
        self.assertEqual(list(tallies(result.json).values()), [(1, 1), (0, 0), (0, 0)])
        self.assertEqual(saved.read_text(), "old")
        self.assertEqual(ElementTree.parse(self.cwd / "j.xml").getroot().get("skipped"), "2")
        self.ok(*command)
        self.assertEqual(len(self.provider.requests_for("a")), 2)
        self.assertEqual(list(tallies(json.loads(saved.read_text())).values()), [(1, 1)] * 3)

    def test_a_named_batch_is_scored_again_for_free_and_keeps_profiles_of_one_model_apart(self):
        self.add_profile("cold", temperature=0)
        self.provider.default = answering(
            lambda request: "cold" if request.json.get("temperature") == 0 else "warm"
        )
        self.ok(
            "eval", self.suite(case("a", {"regex": "."})), "--batch=n", "--modelconf=mock", "--modelconf=cold"
        )
        suite = self.suite(case("a", {"equals": "cold"}))
        result = self.batchcode("eval", suite, "--batch=n", "--modelconf=cold", "--modelconf=mock", "--json")
        self.assertEqual(tallies(result.json), {("a", "cold"): (1, 1), ("a", "mock"): (0, 1)})
        self.assertEqual(len(self.provider.requests), 4)

    def test_a_budget_stops_the_eval(self):
        suite = self.suite(case("a"), case("b"))
        result = self.batchcode("eval", suite, "--budget-tokens=20", "--parallel=1", "--json")
        self.assertEqual(result.returncode, 1, result)
        self.assertEqual(result.json["cases"][1]["results"][0]["error"]["code"], "BUDGET_EXCEEDED")
        self.assertEqual(self.provider.requests_for("b"), [])

    def test_scores_are_shown_though_they_cannot_be_saved(self):
        (self.cwd / "out").mkdir()
        self.provider.script(lambda _: (self.cwd / "out").rmdir() or submit("echo"))
        result = self.batchcode("eval", self.suite(case("a")), "--save=out/s.json")
        self.assert_failed(result, "LOCAL_OPERATION_FAILED", 2)
        self.assertIn("100%", result.stdout)
