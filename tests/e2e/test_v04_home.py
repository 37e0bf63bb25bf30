"""A home that release 0.4.0 wrote opens whole, and none of its answers is paid for again.

The fixture's README has the commands that made it.
"""

from pathlib import Path

from support import MODEL_KEY, CliTestCase, submit
from support.home import read_json

FIXTURE = Path(__file__).parent / "fixtures" / "home-0.4.0"
TIDE = "When is high tide (满潮)?"
TOWNS = [f"echo: Describe {town}" for town in ("Oslo", "Köln", "Lima")]


def answers(result):
    return [task["answer"] for task in result.json["tasks"]]


class V04Case(CliTestCase):
    def setUp(self):
        super().setUp()
        self.copy_fixture(FIXTURE)
        self.env["MOCK_KEY"] = MODEL_KEY

    def asked(self):
        return [request.conversation.prompt for request in self.provider.requests]


class Sessions(V04Case):
    def test_the_list_has_each_sessions_status_tokens_and_parent_and_self_check_finds_no_damage(self):
        listed = self.ok("session", "list", "--long").stdout

        self.assertRegex(listed, r"(?m)^tides +completed .* 39 ")
        self.assertRegex(listed, r"(?m)^failed +failed .* 13 ")
        self.assertRegex(listed, r"(?m)^fork +inactive .* tides ")
        self.assertEqual(self.ok("self-check").stderr, "")

    def test_a_session_is_read_and_exported_as_stored_and_nothing_is_written(self):
        before = self.home.files()

        for name in ("tides", "fork", "failed", "long"):
            with self.subTest(name):
                session = self.home.session(name)
                self.assertEqual(self.ok("session", "get", "ctx", name).json, session.ctx)
                self.assertEqual(self.ok("session", "get", "info", name).json["id"], session.id)
                self.assertIn(session.values("user_content")[0], self.ok("session", "show", name).stdout)
                self.ok("session", "export", "ctx", name, f"{name}.json")
                self.assertEqual(read_json(self.cwd / f"{name}.json"), session.ctx)

        self.assertEqual(self.home.files(), before)

    def test_every_session_continues_with_its_history_and_settings(self):
        before = {name: self.home.session(name).ctx for name in self.home.names}

        result = self.batch([{"session": name, "content": name} for name in before])

        self.assert_outcomes(result, dict.fromkeys(before))
        for name, ctx in before.items():
            for part in ("msgs", "events"):
                self.assertEqual(self.home.session(name).ctx[part][: len(ctx[part])], ctx[part])
        for name in ("tides", "fork"):
            request = self.provider.requests_for(name)[0]
            self.assertEqual((request.conversation.prompts, request.json["temperature"]), ([TIDE, name], 0.4))

    def test_a_compacted_session_continues_from_its_summary(self):
        self.ok("task", "long", "--content=Go on", "--stop-on-submit")

        (request,) = self.provider.requests
        self.assertIn("They spoke of a vault.", str(request.json))
        self.assertNotIn("Nothing else is on this page.", str(request.json))

    def test_a_failed_run_resumes_after_its_last_step(self):
        result = self.ok("task", "failed", "--resume", "--json")

        self.assertEqual(answers(result), ["echo: List the inbox"])
        self.assertEqual(self.provider.requests[0].conversation.step, 1)


class Batches(V04Case):
    def test_the_list_has_each_batchs_state_counts_and_cost(self):
        listed = self.ok("batch", "list").stdout

        self.assertEqual(listed.count("\nb_"), 9)
        self.assertRegex(listed, r"(?m) towns +incomplete +\S+ +3 +2 +26 +0\.000032$")
        self.assertRegex(listed, r"(?m) digest +completed +\S+ +3 +3 +39 +0\.000048$")

    def test_show_prints_the_stored_answers_errors_and_artifacts(self):
        towns = self.batchcode("batch", "show", "towns", "--json")
        tides = self.ok("batch", "show", "b_df41b3cb5ce8fa7a", "--json").tasks["tides"]

        self.assertEqual((towns.returncode, answers(towns)), (1, [TOWNS[0], None, TOWNS[2]]))
        self.assertEqual(towns.json["tasks"][1]["error"]["code"], "API_HTTP_ERROR")
        self.assertEqual([Path(path).read_text() for path in tides["artifacts"]], ["06:40\n"])
        self.assertEqual(self.asked(), [])

    def test_a_resume_asks_only_for_the_failed_row_and_completes_the_table(self):
        self.ok("batch", "resume", "towns")

        self.assertEqual(self.asked(), ["Describe Köln"])
        table = (self.cwd / "described.csv").read_text(encoding="utf-8")
        self.assertRegex(table, "(?s)\n1;Oslo;.*{}.*\n2;Köln;.*{}.*\n3;Lima;.*{}".format(*TOWNS))
        self.assertEqual(self.ok("batch", "show", "towns", "--json").json["usage"]["input_tokens"], 30)

    def test_repeating_the_command_asks_only_for_the_failed_row(self):
        rows = "--rows=towns.csv", "--content=Describe {town}"

        result = self.ok("task", "--batch=towns", *rows, "--stop-on-submit", "--json")

        self.assertEqual((answers(result), self.asked()), (TOWNS, ["Describe Köln"]))

    def test_attachments_and_a_reduce_are_known_again_by_a_resume_and_by_a_repeat(self):
        tasks = [
            {"name": ask.lower(), "content": f"{ask}?", "attach": ["brief.txt"]} for ask in ("Who", "When")
        ]

        resumed = self.ok("batch", "resume", "digest", "--json")
        repeated = self.batch(tasks, "--batch=digest", "--reduce=Sum up", "--stop-on-submit")

        for result in (resumed, repeated):
            self.assertEqual(answers(result), ["The pilot.", "At dusk.", "The pilot, at dusk."], result)
        self.assertEqual(self.asked(), [])

    def test_a_scripts_batch_resumes_at_its_failed_prompt(self):
        self.ok("batch", "resume", "plan")

        self.assertEqual(
            [each.conversation.prompts for each in self.provider.requests], [["Draft it", "Polish it"]]
        )

    def test_repeating_the_script_asks_only_for_its_failed_prompt(self):
        self.ok("script", "plan.py", "--batch=plan", "--stop-on-submit")

        self.assertEqual(self.asked(), ["Polish it"])


class Memory(V04Case):
    def test_a_note_is_found_by_a_search_and_given_to_a_new_task(self):
        (note,) = self.ok("memory", "search", "ops", "staging port", "--json").json
        self.ok("task", "--memory=ops", "--content=Connect to the staging database")

        self.assertEqual((note["answer"], note["sessionid"]), ("6543", self.home.names["noted"]))
        self.assertIn('"6543"', self.provider.requests[0].conversation.prompts[0])


class Evals(V04Case):
    COMMAND = ("eval", "suite.jsonl", "--baseline=baseline.json", "--stop-on-submit")

    def test_new_answers_are_compared_with_the_baseline(self):
        self.provider.default = submit("240")

        result = self.batchcode(*self.COMMAND)

        self.assertEqual(result.returncode, 1, result)
        self.assertRegex(result.stdout, r"(?m)^worse: day ")
        self.assertRegex(result.stdout, r"(?m)^better: total ")

    def test_a_named_eval_is_scored_again_from_its_record(self):
        self.ok(*self.COMMAND, "--batch=suite")

        self.assertEqual(self.asked(), [])
