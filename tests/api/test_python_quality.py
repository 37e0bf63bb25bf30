"""The loop of sample, score, compare, redo and evolve, from a program of the user's."""

import json
import sys

from support.quality import QualityCase, rewritten, with_gold, wrong_where

PROGRAM = """import batchcode, json
same = {"labels": ["bug", "request", "other"], "gold": "gold"}
sample = batchcode.map("tickets.csv", "A {text}", sample=4, seed=2, votes=3, fields=["id", "agreement"], **same)
first = batchcode.map("tickets.csv", "A {text}", batch="first", budget_cost=1, **same)
second = batchcode.map("tickets.csv", "B {text}", batch="second", cheap="cheap", agree=0.9, **same)
compared = batchcode.compare("first", "second", out="compare.html")
wrong = batchcode.show("first", where="correct=false", fields="id")
redone = batchcode.redo("first", where=["correct=false"], modelconf="cheap")
batchcode.report("first", "report.html")
rows = [dict(row) for row in batchcode.show("first", fields="text,gold")]
setup = {"content_file": "prompt.txt", "reflect": "big", "budget_tokens": 9000, "minibatch": 6, **same}
steps = [batchcode.evolve.check(rows, **setup), batchcode.evolve.run(rows, **setup), batchcode.evolve.finalize()]
steps += batchcode.evolve.activate(force=True), batchcode.evolve.status("prompt"), batchcode.evolve.rollback()
print(json.dumps({
    "sample": [len(sample), list(sample[0]), sample.summary["projected"]["input_tokens"]],
    "scores": [each.summary["score"]["right"] for each in (first, second, redone)],
    "cascade": second.summary["cascade"]["main"]["rows"],
    "compared": [compared["test"]["verdict"], len(compared["differences"])],
    "wrong": len(wrong),
    "active": [step.get("active") for step in steps],
}))
"""


class Python(QualityCase):
    def test_the_whole_loop(self):
        self.write("cwd/tickets.csv", with_gold(range(18)))
        self.write("cwd/prompt.txt", "A {text}")
        self.models["mock"] = lambda request: wrong_where(
            lambda n: n % 2 and request.conversation.prompt[0] == "A"
        )
        self.models["big"] = rewritten("B {text}")

        result = self.ok(PROGRAM, command=(sys.executable, "-S", "-c"))

        expected = {
            "sample": [4, ["id", "agreement"], 360],
            "scores": [9, 18, 18],
            "cascade": 18,
            "compared": ["b_better", 9],
            "wrong": 9,
            "active": [None, None, None, 1, 1, None],
        }
        self.assertEqual(json.loads(result.stdout), expected)
        self.assertRegex(result.stderr, r"<string>:\d+: UserWarning: SMALL_TEST_SET")
        self.assertEqual({path.name for path in self.cwd.glob("*.html")}, {"compare.html", "report.html"})
