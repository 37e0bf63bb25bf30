"""`batch report`: the data that the page carries, and that text cannot get out of it."""

import base64
import hashlib
import json
import random
import signal
import unittest
from html.parser import HTMLParser

from support import CliTestCase, call, calls, http_error, stall, submit
from support.quality import QualityCase, wrong_where

from batchcode.bulk.report import batch as report
from batchcode.tasks.result import Outcome, Result
from batchcode.tasks.task import Origin, Prompt, Task

MARKUP = '</script><!-- <script> <img src="x"> </SCRIPT > --> @DATA@ @POLICY@ \u2028 é😀'


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.texts = source.decode(), [], {}
        self.feed(self.source)
        self.data = json.loads(self.texts["data"])
        self.tasks = {task.get("name"): task for task in self.data["tasks"]}

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.cdata_elem:
            tag, attributes = self.tags[-1]
            name = attributes.get("id", tag)
            self.texts[name] = self.texts.get(name, "") + text


def page_of(*results, runs=(), prompt="ask", row=None, label="b"):
    tasks = [Task(Prompt(prompt), origin=Origin(result.position, row)) for result in results]
    return Page(report.batch_page(Outcome("b_1", label, "completed", results, tasks), runs))


class Findings(QualityCase):
    def page(self, *words):
        self.ok("batch", *words, "--out=r.html")
        page = Page((self.cwd / "r.html").read_bytes())
        return page, {block.get("title", block["kind"]): block for block in page.data["findings"]}

    def test_each_bar_and_cell_has_the_tag_of_exactly_the_rows_that_it_counts(self):
        self.models["mock"] = wrong_where(lambda number: number in (0, 3))
        self.provider.script_for("Ticket 4", http_error(400))
        self.summary(range(9), "--batch=a", status=1)
        self.summary(range(9), "--batch=b", "--modelconf=big")

        page, blocks = self.page("report", "a", "--gold=gold")
        other, compared = self.page("compare", "a", "b", "--gold=gold")

        def cells(page, matrix):
            tagged = [
                (cell, [task["index"] for task in page.data["tasks"] if cell[3] in task["tags"]])
                for cell in matrix["cells"]
            ]
            self.assertEqual([cell[2] for cell, _ in tagged], [len(rows) for _, rows in tagged])
            return {
                (matrix["values"][cell[0]], matrix["values"][cell[1]]): rows
                for cell, rows in tagged
                if cell[0] != cell[1]
            }

        self.assertEqual(blocks["Accuracy"]["value"], "66.7%")
        self.assertEqual(
            [bar[:2] for bar in blocks["Answers: label"]["bars"]], [["request", 4], ["other", 3], ["bug", 1]]
        )
        self.assertEqual(
            cells(page, blocks["Confusion matrix: label"]),
            {("bug", "request"): [0, 3], ("request", "(no answer)"): [4]},
        )
        self.assertEqual(
            cells(other, compared["A against B: label"]),
            {("request", "bug"): [0, 3], ("(no answer)", "request"): [4]},
        )
        self.assertIn("Inconclusive", compared["sentence"]["text"])
        self.assertLess(page.source.index('id="findings"'), page.source.index('id="timeline"'))


class Command(CliTestCase):
    def report(self):
        self.assertEqual(self.ok("batch", "report", "b", "--out=r.HTM").stdout, "b/report: r.HTM\n")
        return Page((self.cwd / "r.HTM").read_bytes())

    def test_the_page_has_the_totals_steps_and_answers_of_a_batch(self):
        self.home.update_profile("mock", price_input=1000, price_output=2000)
        busy = http_error(503, headers={"Retry-After": 0})
        scripts = {
            "retried": [busy, calls(call("read_file", path="absent")), submit(MARKUP)],
            "refused": [http_error(400, MARKUP)],
        }
        ran = self.run_scripts(scripts, "--batch=b", "--parallel=1")

        page = self.report()

        retried, refused = page.tasks.values()
        self.assertEqual(page.data["usage"], ran.json["usage"])
        self.assertEqual(page.data["counts"], {"completed": 1, "failed": 1})
        self.assertEqual(page.data["problems"][0], ["critical", "API_HTTP_ERROR", 1])
        self.assertEqual((retried["prompt"], retried["answer"]), ("retried", MARKUP))
        self.assertEqual([span[0] for span in retried["spans"][:3]], ["retry", "model", "tool"])
        self.assertEqual((retried["retries"], refused["retries"]), (1, 0))
        self.assertEqual((retried["queued"], refused["queuedAt"]), (0, 0))
        self.assertGreater(refused["queued"], 0)
        self.assertEqual(page.tags, page_of().tags)
        self.assertFalse([secret for secret in self.secrets if secret in page.source])

    def test_a_batch_is_reported_while_it_runs_once_interrupted_and_after_a_resume(self):
        gate = self.provider.gate(opens_at=1)
        self.provider.script_for("slow", gate.hold(stall()))
        tasks = [f'--task={{"name":"{name}","content":"{name}"}}' for name in ("quick", "slow", "last")]
        running = self.start("task", "--batch=b", "--parallel=1", *tasks)
        gate.wait_for()
        live = self.report()
        running.signal(signal.SIGINT)
        stopped = self.report()
        self.ok("batch", "resume", "b")
        resumed = self.report()

        states = [page.data["state"] for page in (live, stopped, resumed)]
        self.assertEqual(states, ["running", "interrupted", "completed"])
        self.assertEqual(live.tasks["last"]["status"], "pending")
        self.assertNotIn("startedAt", stopped.tasks["last"])
        quick, slow, last = resumed.tasks.values()
        self.assertEqual((resumed.data["attempts"], quick["queued"], slow["queued"]), (2, 0, 0))
        self.assertEqual(last["queuedAt"], slow["startedAt"])

    def test_only_a_page_is_written_and_a_bad_place_is_named(self):
        self.ok("task", "--batch=b", "--content=hi")
        table = self.write("cwd/rows.csv", "mine")
        self.assert_refused("INVALID_ARGUMENT", "batch", "report", "b", "--out=rows.csv")
        result = self.assert_refused("LOCAL_OPERATION_FAILED", "batch", "report", "b", "--out=no/r.html")
        self.assertIn("cwd/no.", result.stderr)
        self.assertEqual((table.read_text(), list(self.cwd.iterdir())), ("mine", [table]))


class Content(unittest.TestCase):
    def test_text_from_anywhere_stays_data(self):
        result = Result(0, MARKUP, None, answer={MARKUP: MARKUP})
        page = page_of(result, prompt=MARKUP, row={MARKUP: MARKUP}, label=MARKUP)

        task = page.tasks[MARKUP]
        self.assertEqual(page.tags, page_of().tags)
        self.assertNotIn("<", page.texts["data"])
        self.assertEqual([task["row"], task["properties"]], [[[MARKUP, MARKUP]]] * 2)
        self.assertNotRegex(page.texts["script"], r"innerHTML|outerHTML|insertAdjacentHTML|document\.write")

    def test_the_policy_admits_the_page_s_own_script_and_style_and_nothing_else(self):
        page = page_of()
        policy = next(attributes["content"] for _, attributes in page.tags if "http-equiv" in attributes)
        expected = dict.fromkeys(("default-src", "base-uri", "form-action"), "'none'")
        for tag in ("script", "style"):
            digest = base64.b64encode(hashlib.sha256(page.texts[tag].encode()).digest()).decode()
            expected[f"{tag}-src"] = f"'sha256-{digest}'"
        self.assertEqual(dict(rule.split(" ", 1) for rule in policy.split("; ")), expected)
        self.assertFalse([tag for tag, attributes in page.tags if {"src", "href"} & set(attributes)])

    def test_answers_are_whole_and_exact_and_long_inputs_are_cut(self):
        answers = [{"b": 2**70, "1": [None]}, {"c": "007", "b": 1}, "x" * 50_000, {}, None]
        page = page_of(
            *(Result(n, f"t{n}", None, answer=a) for n, a in enumerate(answers)), prompt="p" * 3000
        )

        self.assertEqual(page.data["answerColumns"], ["b", "1", "c"])
        self.assertEqual(page.tasks["t0"]["properties"], [["b", str(2**70)], ["1", "[null]"]])
        self.assertEqual([task["answer"] for task in page.data["tasks"][2:]], ["x" * 50_000, "{}", None])
        self.assertEqual(page.tasks["t0"]["prompt"], "p" * 2000 + "… [1,000 more characters]")

    def test_free_form_keys_do_not_make_a_column_each(self):
        page = page_of(*(Result(n, f"t{n}", None, answer={f"k{n}": 1, "all": 1}) for n in range(99)))
        self.assertEqual((len(page.data["answerColumns"]), page.data["answerColumns"][1]), (40, "all"))
        self.assertIn(["k98", "1"], page.tasks["t98"]["properties"])

    def test_queueing_counts_from_the_first_start_of_the_task_s_own_attempt(self):
        replaced = report.Interval(1, 1000, 1001)
        runs = [
            replaced,
            report.Interval(1, 1001, 1005),
            report.Interval(2, 9000, 9003),
            report.Interval(2, 9003, 9004),
        ]
        results = (
            Result(n, f"t{n}", None, started=run.start, elapsed=run.end - run.start)
            for n, run in enumerate(runs[1:])
        )

        data = page_of(*results, runs=runs).data

        times = [(task["queued"], task["queuedAt"], task["startedAt"]) for task in data["tasks"]]
        self.assertEqual(times, [(1, 0, 1), (0, 5, 5), (3, 5, 8)])
        self.assertEqual((data["folds"], data["length"], data["seconds"]), ([[5, 7995]], 9, 9))

    def test_folding_keeps_order_and_durations_and_accounts_for_all_time(self):
        chance = random.Random(7)
        for _ in range(200):
            starts = [1_700_000_000 + chance.randrange(100) for _ in range(chance.randint(1, 12))]
            busy = [(start, start + chance.randrange(15)) for start in starts]
            moments, axis = sorted(sum(busy, ())), report.Axis(busy)
            places = [axis.at(moment) for moment in moments]
            self.assertEqual((places, places[0], places[-1]), (sorted(places), 0, axis.length))
            self.assertEqual([axis.at(b) - axis.at(a) for a, b in busy], [b - a for a, b in busy])
            self.assertEqual(axis.length + sum(fold.seconds for fold in axis.folds), moments[-1] - moments[0])
