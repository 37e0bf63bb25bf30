"""Samples, scores against gold, and comparisons of two runs."""

import json
import random
import unittest

from support import http_error, say
from support.mapping import label_of, rows_in, tickets
from support.quality import QualityCase, wrong_where

from batchcode.bulk.comparison import PairedTest
from batchcode.bulk.gold import is_same
from batchcode.bulk.sampling import sample_of
from batchcode.bulk.statistics import hypergeometric_cdf, mcnemar_p, sample_to_find, wilson_interval
from batchcode.tasks.rows import MapRow


class Samples(QualityCase):
    def test_a_sample_is_spread_projects_the_cost_and_is_reused_by_the_full_run(self):
        numbers = [*range(40), 0, 0]

        first = self.summary(numbers, "--sample=8")
        chosen, asked = self.column("id"), self.asked()
        other_prompt = self.ok(*self.words(numbers, "--sample=8", prompt="Sort: {text}"))
        self.asked()
        whole = self.summary(numbers)

        self.assertEqual((first["state"], first["counts"]), ("completed", {"completed": 8}))
        self.assertGreater(max(asked), 20)
        self.assertEqual([row["id"] for row in rows_in(other_prompt.stdout)], chosen)
        self.assertIn("[projected for all tasks: input_tokens=400,", other_prompt.stderr)
        self.assertEqual(first["projected"]["cost"], 0.4)
        self.assertAlmostEqual(first["usage"]["cost"] + whole["usage"]["cost"], 0.4)
        self.assertEqual(sorted(asked + self.asked()), list(range(40)))
        again = self.summary(numbers, "--sample=8", "--seed=1")
        self.assertNotEqual(self.column("id"), chosen)
        self.assertEqual((again["projected"]["cost"], self.asked()), (0.4, []))

    def test_a_killed_sample_resumes_as_a_sample(self):
        self.stop_after(2, *self.words(range(30), "--sample=5", "--batch=b"))

        resumed = self.ok("batch", "resume", "b")

        self.assertEqual([int(row["id"]) for row in rows_in(resumed.stdout)], self.asked())
        self.assertEqual(len(rows_in(resumed.stdout)), 5)

    def test_what_cannot_be_done_is_refused_before_it_is_paid_for(self):
        cases = {
            "--sample=0": "sample is not",
            "--sample=2 --limit=1": "--limit",
            "--sample=2 --shard=1/2": "--shard",
            "--votes=0": "votes is not",
            "--agree=0.9": "--cheap",
            "--cheap=cheap --agree=95": "such as 0.95",
            "--cheap=mock": "is the main model",
            "--cheap=absent": "--cheap: There is no profile",
            "--gold=glod": "Did you mean gold?",
            "--gold=size=gold": 'The fields are "label"',
            "--gold=gold --gold=label=id": "twice",
            "--fields=id,modle": "Did you mean model?",
            "--fields=,": "no column",
        }
        self.assert_all_refused(
            [(self.words(range(3), *flags.split()), part) for flags, part in cases.items()]
        )


class Scores(QualityCase):
    def test_rows_without_gold_are_left_out_and_a_failed_row_is_wrong(self):
        self.models["mock"] = wrong_where(lambda number: number in (0, 3))
        self.provider.script_for("Ticket 4", http_error(400))
        gold = ["bug", " Request", "OTHER", "bug", "request", "", "bug", "refund"]
        self.write(
            "cwd/a.csv", "text,Known Label\n" + "".join(f"Ticket {n},{it}\n" for n, it in enumerate(gold))
        )
        words = "map", "a.csv", "{text}", "--labels=bug,request,other", "--batch=b", "--out=a.jsonl"

        ran = self.batchcode(*words, "--gold=known_label", "--json")
        shown = self.in_process("batch", "show", "b", "--fields=text,correct")

        score = ran.json["score"]
        self.assertEqual([score[key] for key in ("scored", "right", "failed", "without_gold")], [7, 3, 1, 1])
        self.assertEqual(
            [round(score[key], 4) for key in ("accuracy", "low", "high")], [0.4286, 0.1582, 0.7495]
        )
        self.assertEqual(
            score["labels"]["bug"], {"precision": 1, "recall": 1 / 3, "gold": 3, "answered": 1, "right": 1}
        )
        self.assertEqual(score["labels"]["request"]["precision"], 0.25)
        self.assertEqual(score["confusions"][0], {"gold": "bug", "answer": "request", "count": 2})
        self.assertIn('"refund"', ran.diagnostic("GOLD_UNMATCHABLE"))
        self.assertIn("accuracy 42.9% (3 of 7; 95% interval 15.8% to 75.0%)", shown.stderr)
        self.assertRegex(
            shown.stderr, r"\nbug +100.0% +33.3% +3 +1\n(?s:.*)1 x gold \"request\" got no answer"
        )
        correct = [row["correct"] for row in rows_in(shown.stdout)]
        self.assertEqual(correct, ["false", "true", "true", "false", "false", "", "true", "false"])

    def test_a_finished_batch_is_scored_for_free_and_a_prompt_with_the_gold_is_warned_of(self):
        self.ok(*self.words(range(4), "--batch=b", "--limit=3", prompt="{text} is {Gold}"))
        self.asked()

        shown = self.in_process("batch", "show", "b", "--gold=gold", "--json")
        dry = self.in_process(*self.words(range(4), "--gold=gold", "--dry-run", prompt="{text} {gold}"))

        self.assertEqual((shown.json["score"]["scored"], shown.json["score"]["accuracy"]), (3, 1))
        self.assertEqual(
            (shown.codes("warning").count("GOLD_IN_PROMPT"), dry.codes("warning")), (1, ["GOLD_IN_PROMPT"])
        )
        self.assertEqual(self.asked(), [])

    def test_extracted_fields_are_scored_each_by_its_type_and_together(self):
        self.provider.default = say(
            json.dumps({"total": 1234.5, "paid": True, "due": "2026-05-03", "who": "Ann"})
        )
        rows = 'text;Sum;paid;due\na;"1.234,50 €";Yes;2026-05-03 00:00:00\nb;1234.5;no;\nc;;;\n'
        self.write("cwd/a.csv", rows)
        fields = "--extract=total:number,paid:boolean,due:date,who"

        ran = self.ok(
            "map", "a.csv", "{text}", fields, "--gold=total=Sum,paid", "--gold=due", "--out=b.csv", "--json"
        )

        score = ran.json["score"]
        self.assertEqual((score["right"], score["scored"], score["without_gold"]), (1, 2, 1))
        counts = {name: (each["right"], each["scored"]) for name, each in score["fields"].items()}
        self.assertEqual(counts, {"total": (2, 2), "paid": (1, 2), "due": (1, 1)})

    def test_the_rows_of_task_are_scored_and_filtered_too(self):
        self.write("cwd/a.csv", "text,gold\na,ECHO: a.\nb,other\n")
        self.ok("task", "--rows=a.csv", "--content={text}", "--answer-via=text", "--tools=none", "--batch=b")

        shown = self.in_process("batch", "show", "b", "--gold=gold", "--json")
        wrong = self.in_process("batch", "show", "b", "--gold=gold", "--where=correct=false")

        self.assertEqual(shown.json["score"]["accuracy"], 0.5)
        self.assertEqual((wrong.stdout.count("/answer: "), wrong.stdout.count("echo: b\n")), (1, 1))


class Comparisons(QualityCase):
    def test_a_real_gain_is_told_from_noise_whatever_the_order_of_the_rows(self):
        self.models |= {"mock": wrong_where(lambda n: n < 8), "cheap": wrong_where(lambda n: 2 <= n < 9)}
        self.summary(range(12), "--batch=a", "--gold=gold")
        self.summary(range(12), "--batch=c", "--modelconf=cheap")
        self.summary(range(13, -1, -1), "--batch=b", "--modelconf=big")
        self.summary(range(12), "--batch=copy")

        gain = self.ok("batch", "compare", "a", "b", "--json", "--out=differ.csv").json
        noise = self.in_process("batch", "compare", "a", "c")
        copy = self.in_process(
            "batch", "compare", "copy", "c", "--json", "--out=d.jsonl", "--fields=id,a_cost,b_model"
        )

        self.assertEqual((gain["rows"], gain["differ"], gain["b"]["left_out"]), (12, 8, 2))
        self.assertEqual((gain["test"]["verdict"], gain["test"]["only_b"]), ("b_better", 8))
        self.assertAlmostEqual(gain["test"]["p_value"], 2 / 256)
        self.assertEqual([gain[side]["usage"]["cost"] for side in "ab"], [0.12, 0.24])
        first = self.table("differ.csv")[0]
        self.assertEqual(
            [first[key] for key in ("id", "a_label", "b_label", "b_correct")], ["0", "request", "bug", "true"]
        )
        self.assertIn(
            "Inconclusive. Of the rows that just one gets right, A has 1 and B has 2.", noise.stdout
        )
        self.assertNotIn("better", noise.stdout)
        self.assertNotIn("test", copy.json)
        self.assertEqual(self.table("d.jsonl")[0], {"id": "0", "a_cost": 0.01, "b_model": "cheap-model"})

    def test_tasks_are_joined_by_their_content(self):
        for name in "ab":
            self.in_process("task", "--content=Ticket 1", "--answer-via=text", f"--batch={name}")

        self.assertEqual(self.in_process("batch", "compare", "a", "b", "--json").json["same"], 1)

    def test_runs_with_no_row_in_common_are_refused_and_an_input_is_not_overwritten(self):
        self.summary([1], "--batch=a")
        self.write("cwd/other.csv", tickets([2]))
        self.ok("map", "other.csv", "{text}", "--batch=b")
        self.asked()

        self.assert_all_refused(
            [
                (("batch", "compare", "a", "b"), "BATCH_MISMATCH"),
                (("batch", "compare", "a", "a", "--out=tickets.csv"), "one of the inputs"),
                (("batch", "compare", "a", "a", "--gold=none"), "unknown column"),
            ]
        )
        self.assertEqual(self.column("label"), [label_of(1)])


class Statistics(unittest.TestCase):
    def test_textbook_values(self):
        self.assertEqual([round(each, 4) for each in wilson_interval(81, 263)], [0.2553, 0.3662])
        self.assertEqual((wilson_interval(0, 9)[0], wilson_interval(9, 9)[1]), (0, 1))
        self.assertAlmostEqual(mcnemar_p(1, 9), 22 / 1024)
        self.assertEqual((mcnemar_p(0, 0), mcnemar_p(7, 7)), (1, 1))
        self.assertAlmostEqual(hypergeometric_cdf(0, 52, 4, 5), 1712304 / 2598960)
        self.assertEqual(sample_to_find(1, 100, 1, 0.255), 75)

    def test_equal_runs_are_seldom_called_different(self):
        chance = random.Random(1)
        tests = (
            PairedTest.of([(chance.random() < 0.8, chance.random() < 0.8) for _ in range(80)])
            for _ in range(400)
        )

        self.assertLessEqual(sum(test.better is not None for test in tests), 20)

    def test_a_larger_sample_holds_the_smaller_and_every_part_of_a_file_has_its_share(self):
        rows = [MapRow(at, {}, [str(at % 900)]) for at in range(1000)]
        (small, distinct), (large, _) = sample_of(rows, 50, 3), sample_of(rows, 400, 3)

        self.assertEqual((len(small), distinct, len(sample_of(rows, 2000, 3)[0])), (50, 900, 1000))
        self.assertLessEqual({row.position for row in small}, {row.position for row in large})
        for quarter in range(4):
            self.assertIn(sum(row.position // 250 == quarter for row in large), range(75, 126))

    def test_gold_as_people_write_it(self):
        same = [
            (1234, "1,234"),
            (1.234, "1,234"),
            (12, "$12.00"),
            (False, "0.0"),
            ("Paris.", " paris"),
            ("7", 7.0),
        ]
        same += [(["b", "A"], "a; b"), (["a"], '["a"]'), (["a", "b"], "['a', 'b']"), ({"a": 1}, '{"a": 1.0}')]
        same += [("2026-05-03", "3 May 2026"), ("2026-05-03", "03.05.2026"), ("2026-01-25", "1/25/2026")]
        other = [("2026-05-03", "03/05/2026"), ("2026-03-05", "03/05/2026")]
        other += [
            ("007", "7"),
            (12, "12 or 13"),
            (True, "maybe"),
            (None, "x"),
            (["a"], "a, b"),
            (0.1, "0.11"),
        ]

        self.assertEqual([pair for pair in same if not is_same(*pair)], [])
        self.assertEqual([pair for pair in other if is_same(*pair)], [])
