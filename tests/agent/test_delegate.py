"""The delegate tool."""

import json
import re

from support import CliTestCase, Usage, call, calls, http_error, say, stall, submit

FLAGS = "--tools=+delegate", "--stop-on-submit"


def delegate(*tasks, **more):
    return calls(call("delegate", tasks=tasks, **more))


class Delegating(CliTestCase):
    def told(self, prompt):
        return self.provider.requests_for(prompt)[-1].conversation.results

    def prompts(self):
        return sorted(each.conversation.prompt for each in self.provider.requests)

    def test_a_tree_runs_in_one_slot_and_is_charged_to_its_root_shown_in_the_report_and_deleted_with_it(self):
        def model(request):
            prompt = request.conversation.prompt
            is_leaf = "delegate" not in request.conversation.tools or request.conversation.step
            return submit(f"did {prompt}") if is_leaf else delegate(f"{prompt}1", {"content": f"{prompt}2"})

        self.provider.default = model
        self.provider.script_for("b22", http_error(400))

        result = self.run_scripts({"a": [], "b": []}, *FLAGS, "--parallel=1", "--max-child-depth=2")

        self.assert_outcomes(result, {"a": None, "b": None})
        self.assertEqual([each["answer"] for each in self.told("a")[0]["results"]], ["did a1", "did a2"])
        self.assertEqual(self.told("b2")[0]["results"][1]["error"]["code"], "API_HTTP_ERROR")
        self.assertEqual([task["usage"]["input_tokens"] for task in result.json["tasks"]], [100, 90])
        self.assertEqual(result.json["usage"]["input_tokens"], 190)
        self.assertEqual(len(self.ok("batch", "list", "--json").json), 1)
        shown = self.ok("batch", "show", *result.tasks["a"]["children"], "--json").json
        self.assertEqual([task["answer"] for task in shown["tasks"]], ["did a1", "did a2"])
        self.ok("batch", "report", "last", "--out=page.html")
        data = json.loads(re.search('id="data"[^>]*>(.*?)</script>', (self.cwd / "page.html").read_text())[1])
        tree = [(task["prompt"], task.get("depth", 0)) for task in data["tasks"]][:7]
        self.assertEqual(tree, [(it, len(it) - 1) for it in ("a", "a1", "a11", "a12", "a2", "a21", "a22")])
        for verb in ("resume", "del", "apply"):
            self.assert_refused("INVALID_ARGUMENT", "batch", verb, *result.tasks["a"]["children"])
        self.ok("session", "del", "all", "a")
        self.assertEqual((len(self.home.names), len(list(self.home.path.glob("state/batches/*")))), (7, 4))
        self.ok("batch", "del", "last", "--sessions")
        self.assertEqual((self.home.names, list(self.home.path.glob("state/batches/*"))), ({}, []))

    def test_children_run_side_by_side_within_the_batchs_width(self):
        gate = self.provider.gate()
        self.provider.script_for("child", *[gate.hold(submit("done"))] * 6)
        for name in "ab":
            self.provider.script_for(name, delegate(*["child"] * 3))
        running = self.start(
            "task", '--task={"content":"a"}', '--task={"content":"b"}', "--parallel=4", *FLAGS
        )
        gate.wait_for(4)

        cancelled = self.ok("batch", "cancel", "last")

        self.assertEqual((running.finish().returncode, self.prompts().count("child")), (4, 4), cancelled)

    def test_a_child_has_no_more_rights_than_its_parent(self):
        made = [
            delegate({"content": "x", "check": "true"}),
            delegate("x", workdir="/"),
            delegate({"content": "x", "tools": ["exec_command"]}),
            delegate({"content": "x", "name": "y"}),
            delegate(*"xxx"),
            delegate("all", {"content": "few", "tools": ["read_file"]}),
            delegate("x"),
        ]
        secret = self.write("inbox/secret", "")
        self.provider.script_for("all", calls(call("read_file", path=str(secret))), submit("long " * 999))
        flags = "--max-children=2", f'--deny-read-paths=["{secret}"]', "--max-tool-result-chars=2000"

        self.run_scripts({"a": [calls(*(each.calls[0] for each in made))]}, *FLAGS, *flags)

        errors = [*["POLICY_DENIED"] * 3, "INVALID_ARGUMENT", "CHILD_LIMIT", None, "CHILD_LIMIT"]
        self.assertEqual([each.get("error") for each in self.told("a")], errors)
        parent, whole, few = (
            {*self.provider.requests_for(it)[0].conversation.tools} for it in ("a", "all", "few")
        )
        self.assertEqual((whole, few), (parent - {"delegate"}, {"read_file", "submit_answer"}))
        self.assertEqual(self.told("all")[0]["error"], "READ_DENIED")
        long, short = self.told("a")[5]["results"]
        self.assertEqual(
            ((self.root / long["whole_answer_in"]).read_text(), short["answer"]), ("long " * 999, "echo: few")
        )
        self.assert_refused("INPUT_CONFLICT", "map", self.write("a.csv", "a\n1\n"), "{a}", "--tools=delegate")

    def test_after_a_kill_no_finished_child_or_step_is_paid_for_again(self):
        self.provider.script_for("a", delegate("quick", "slow"))
        self.provider.script_for("slow", calls(call("list_directory", path=".")), stall())
        words = "task", "--name=a", "--content=a", "--batch=b", "--parallel=1", "--json", *FLAGS
        running = self.start(*words)
        self.provider.wait_for_requests(4)
        running.kill()

        task = self.ok(*words).tasks["a"]

        self.assertEqual(self.prompts(), ["a", "a", "quick", "slow", "slow", "slow"])
        self.assertEqual(
            [each["answer"] for each in self.told("a")[0]["results"]], ["echo: quick", "echo: slow"]
        )
        self.assertEqual(task["usage"]["input_tokens"], 50)

    def test_children_spend_the_batchs_budget_and_go_on_under_a_larger_one(self):
        self.provider.script_for("a", delegate("dear", "next"))
        self.provider.script_for("dear", say("dear", usage=Usage(9000, 0, 900)))
        words = "task", "--name=a", "--content=a", "--batch=b", "--parallel=1", "--json", *FLAGS

        stopped = self.batchcode(*words, "--budget-tokens=10000")
        resumed = self.ok(*words, "--budget-tokens=20000")

        self.assert_outcomes(stopped, {"a": "BUDGET_EXCEEDED"})
        self.assertEqual([each.json["usage"]["input_tokens"] for each in (stopped, resumed)], [9010, 9030])
        self.assertEqual(self.prompts(), ["a", "a", "dear", "next"])

    def test_cancelling_a_parent_stops_its_children_and_no_other_task(self):
        gate = self.provider.gate()
        self.provider.script_for("a", delegate("child"))
        self.provider.script_for("child", stall())
        self.provider.script_for("b", gate.hold(submit("done")))
        running = self.start(
            "task", *(f'--task={{"name":"{it}","content":"{it}"}}' for it in "ab"), "--json", *FLAGS
        )
        self.provider.wait_for_requests(3)

        self.ok("session", "cancel", "a")
        gate.open()

        self.assert_outcomes(running.finish(), {"a": "INTERRUPTED", "b": None})
