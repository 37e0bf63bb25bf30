"""--dry-run and --limit: a look before paying."""

import json

from support import CliTestCase

TASK = ("task", "--rows=in.csv", "--content=Label {text}", "--stop-on-submit")


class Looking(CliTestCase):
    def setUp(self):
        super().setUp()
        self.write("cwd/in.csv", "text\n" + "".join(f"row {n}\n" for n in range(10)))
        self.home.update_profile("mock", price_input=2, price_output=10)

    def everything(self):
        paths = (self.root, *self.root.rglob("*"))
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}

    def dry(self, *args, **options):
        before, requests = self.everything(), len(self.provider.requests)
        result = self.batchcode(*args, "--dry-run", **options)
        self.assertEqual((self.everything(), len(self.provider.requests)), (before, requests))
        return result

    def test_it_shows_the_count_the_first_prompts_and_an_estimate_near_what_is_sent(self):
        plain = self.dry(*TASK, "--out=t.csv", "--batch=b", "--reduce=Sum up", "--detach")
        self.assertEqual(plain.returncode, 0, plain)
        self.assertRegex(plain.stdout, r"^\[dry-run: 10 tasks.*\n.*input_tokens=\d+, cost=0\.\d+\]\n")
        self.assertEqual(plain.stdout.count("/prompt: Label row "), 3)
        estimate = self.dry(*TASK, "--json").json["estimate"]
        self.assertAlmostEqual(estimate["cost"], estimate["input_tokens"] * 2e-6)
        self.ok(*TASK)
        sent = sum(
            len(json.dumps([each.json["messages"], each.json["tools"]])) for each in self.provider.requests
        )
        self.assertAlmostEqual(estimate["input_tokens"] / (sent / 4), 1, delta=0.35)

    def test_it_does_not_make_a_home_that_is_not_there(self):
        flags = (f"--url={self.provider.url}", "--auth=none", "--websearch=none", "--json")
        result = self.dry(*TASK, *flags, env={"BATCHCODE_HOME": str(self.root / "new")})
        self.assertEqual((result.returncode, result.json["to_run"]), (0, 10), result)

    def test_it_reports_what_a_real_run_would_refuse(self):
        self.home.add_session("taken")
        self.home.add_session("old")
        tasks = [
            {"name": "taken"},
            {"session": "nobody"},
            {"modelconf": "absent"},
            {"session": "old", "name": "new"},
        ]
        result = self.dry(
            "task", "--tasks-stdin", "--json", stdin=[{"content": "x", **each} for each in tasks]
        )
        self.assertEqual(
            (result.returncode, result.json["refused"], result.json["to_run"]), (2, 3, 1), result
        )
        self.assertEqual(result.codes("critical")[:2], ["TARGET_EXISTS", "NOT_FOUND"])
        self.assert_failed(self.dry(*TASK, "--out=in.csv"), "INPUT_CONFLICT", 2)

    def test_a_limit_projects_the_cost_and_the_same_batch_then_runs_only_the_rest(self):
        command = (*TASK, "--batch=b", "--out=t.json", "--json")
        pilot = self.ok(*command, "--limit=2").json
        self.assertEqual(pilot["counts"], {"completed": 2, "pending": 8})
        rows = json.loads((self.cwd / "t.json").read_bytes())
        self.assertEqual([row["status"] for row in rows], ["completed"] * 2 + ["pending"] * 8)
        self.assertIn("[projected for all tasks: input_tokens=100,", self.ok("batch", "show", "b").stdout)

        left = self.dry(*command).json
        self.assertEqual(
            (left["completed"], left["to_run"], left["prompts"][0]["prompt"]), (2, 8, "Label row 2")
        )

        whole = self.ok(*command).json
        self.assertEqual((whole["counts"], whole["usage"]), ({"completed": 10}, pilot["projected"]))
        prompts = sorted(each.conversation.prompt for each in self.provider.requests)
        self.assertEqual(prompts, [f"Label row {n}" for n in range(10)])

    def test_a_limit_holds_back_a_task_that_needs_one_beyond_it(self):
        tasks = [{"content": "x", "needs": ["c"]}, {"content": "y"}, {"name": "c", "content": "z"}]
        result = self.batch(tasks, "--limit=2")
        self.assertEqual(
            [task["status"] for task in result.json["tasks"]], ["pending", "completed", "pending"]
        )
        self.assertEqual(self.ok("batch", "resume", "last", "--json").json["counts"], {"completed": 3})
