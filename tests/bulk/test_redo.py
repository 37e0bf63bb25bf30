"""Choosing rows with --where and columns with --fields, and asking some rows again."""

import signal
import unittest

from support import http_error, say
from support.mapping import label_of, rows_in
from support.quality import QualityCase, labelled

from batchcode.bulk.where import matcher

OTHER = "--where=label=other"


class Redos(QualityCase):
    def setUp(self):
        super().setUp()
        self.models["big"] = labelled("bug")

    def test_new_answers_stand_when_the_first_command_is_repeated_and_the_old_stay_on_record(self):
        self.summary(range(7), "--model=mock-small")
        self.asked()

        dry = self.in_process("batch", "redo", "last", OTHER, "--modelconf=big", "--dry-run", "--json")
        redone = self.ok("batch", "redo", "last", OTHER, "--where=id>2", "--modelconf=big", "--json")
        self.assertEqual((dry.json["to_run"], self.asked()), (2, [5]))
        repeated = self.summary(range(8), "--model=mock-small", "--fields=id,label,model,tokens,cost")

        self.assertEqual(redone.stderr, "[redo: asking 1 row again]\n")
        self.assertEqual(redone.json["redo"], {"rows": 1, "changed": 1})
        self.assertEqual((self.asked(), repeated["usage"]["cost"]), ([7], 0.1))
        self.assertEqual(
            self.table("out.jsonl")[5],
            {"id": "5", "label": "bug", "model": "big-model", "tokens": 26, "cost": 0.03},
        )
        self.assertEqual(self.column("label"), [*map(label_of, range(5)), "bug", "bug", "request"])
        stored = "".join(path.read_text() for path in self.home.path.glob("state/batches/*/answers.*"))
        self.assertEqual(stored.count('"index":5,'), 2)
        self.assertIn('{"label": "bug"}', self.in_process("session", "show", "last/5").stdout)
        self.summary(range(8), "--modelconf=big")
        self.assertEqual(self.asked(), [0, 1, 2, 3, 4, 6, 7])

    def test_the_same_model_is_asked_anew_once_and_then_only_with_fresh(self):
        self.summary(range(3), "--batch=b")
        self.asked()

        for flags, asked in (((), [2]), ((), []), (("--fresh",), [2])):
            result = self.ok("batch", "redo", "b", OTHER, *flags)
            self.assertEqual(self.asked(), asked)
            self.assertEqual("--fresh would" in result.stderr, not asked)
        self.in_process("batch", "redo", "b", OTHER, "--modelconf=big")
        self.summary(range(3), "--batch=b", "--fresh")
        total = self.summary(range(3), "--batch=b")["usage"]["input_tokens"]

        self.assertEqual((self.column("label"), total), (["bug", "request", "other"], 90))

    def test_a_killed_redo_is_not_taken_for_done_and_resumes_either_way(self):
        self.summary(range(15), "--batch=b")
        self.asked()
        words = "batch", "redo", "b", OTHER, "--modelconf=big", "--fresh"

        self.stop_after(1, *words)
        killed = self.in_process("batch", "show", "b", "--json")
        interrupted = self.stop_after(2, *words, how=signal.SIGINT)
        self.ok("batch", "resume", "b")

        self.assertEqual(
            (killed.returncode, killed.json["state"], interrupted.returncode), (4, "interrupted", 4)
        )
        self.assertEqual(self.asked(), [2, 5, 8, 11, 14])
        self.assertNotIn("other", self.column("label"))

    def test_a_row_whose_redo_fails_keeps_its_answer_and_the_command_fails(self):
        self.provider.script_for("Ticket 0", http_error(400, "Never."))
        self.summary(range(9), "--batch=b", "--limit=8", status=1)
        self.provider.script_for("Ticket 2", http_error(400, "Not now."))
        self.asked()

        failed = self.batchcode(
            "batch", "redo", "b", "--where=label!=request", "--where=id>1", "--modelconf=big"
        )

        self.assertIn("1 of 4 rows got no new answer", failed.diagnostic("API_HTTP_ERROR") + failed.stderr)
        self.assertEqual((failed.returncode, self.asked()), (1, [2, 3, 5, 6]))
        self.assertEqual(self.column("status"), ["failed", *["completed"] * 7, "pending"])
        self.assertEqual(self.column("label")[2:6], ["other", "bug", "request", "bug"])
        self.ok("batch", "redo", "b", "--where=error~never", "--modelconf=big")
        self.summary(range(9), "--batch=b")
        self.assertEqual(self.asked(), [0, 8])

    def test_two_redos_can_be_repeated_for_nothing_and_no_cost_is_counted_twice(self):
        self.provider.script_for("Ticket 0", http_error(400))
        self.summary(range(4), "--batch=b", status=1)
        self.asked()

        for _ in range(2):
            self.in_process("batch", "redo", "b", "--where=id<2")
            self.in_process("batch", "redo", "b", "--where=id>2", "--modelconf=cheap")
        self.summary(range(4), "--batch=b", "--fields=tokens")

        self.assertEqual((self.asked(), self.column("tokens")), ([0, 1, 3], [13, 26, 13, 26]))

    def test_a_resume_after_a_failed_redo_gives_no_key_to_the_other_model_and_gets_to_the_maps_own_rows(self):
        self.provider.script_for("Ticket 1", http_error(400))
        self.summary(range(3), "--batch=b", status=1)
        self.models["big"] = http_error(400)
        redo = "batch", "redo", "b", OTHER, "--modelconf=big"
        self.in_process(*redo)
        self.asked()

        resumed = self.ok("batch", "resume", "b")
        self.assertEqual(
            (resumed.codes("warning"), self.requests_by_model()), (["REDO_UNFINISHED"], {"mock": 1})
        )
        self.in_process(*redo)
        self.asked()
        self.assert_all_refused([(("batch", "resume", "b", "--api-key=sk-of-the-first"), "another model")])

    def test_rows_that_never_ran_are_neither_redone_nor_scored(self):
        self.stop_after(3, *self.words(range(9), "--batch=b", "--gold=gold"))
        self.asked()

        score = self.in_process("batch", "show", "b", "--json").json["score"]
        self.in_process("batch", "redo", "b", "--where=label!=bug", "--modelconf=big")
        first = self.asked()
        self.in_process("batch", "redo", "b", "--where=status!=completed", "--where=id=8")

        self.assertEqual((score["accuracy"], score["not_run"], first, self.asked()), (1, 6, [1, 2], [8]))

    def test_fresh_asks_every_row_after_a_killed_redo(self):
        self.summary(range(3), "--batch=b", "--fresh")
        self.stop_after(0, "batch", "redo", "b", OTHER)
        self.asked()

        self.summary(range(3), "--batch=b", "--fresh")

        self.assertEqual(self.asked(), [0, 1, 2])

    def test_the_pieces_of_a_long_document_are_asked_again_too(self):
        self.write(
            "cwd/long.txt", "".join(f"Paragraph {number} has a few words.\n\n" for number in range(30))
        )
        self.provider.default = say('{"items":["old"]}')
        self.ok(
            "map",
            "--each=long.txt",
            "List",
            "--attach={path}",
            "--chunk=100",
            "--extract=items:list",
            "--batch=b",
        )
        self.provider.default = say('{"items":["new"]}')

        redone = self.ok("batch", "redo", "b", "--where=items~old")

        self.assertNotIn("old", rows_in(redone.stdout)[0]["items"])

    def test_a_redo_keeps_within_the_batchs_budget(self):
        self.summary(range(60), "--batch=b")
        self.asked()

        stopped = self.batchcode(
            "batch", "redo", "b", OTHER, "--modelconf=big", "--budget-tokens=1000", "--json"
        )
        first = self.asked()
        self.ok("batch", "resume", "b", "--budget-tokens=9000")

        self.assert_failed(stopped, "BUDGET_EXCEEDED", 1)
        self.assertEqual(stopped.json["reused"], 60 - len(first))
        self.assertEqual(stopped.json["counts"], {"completed": 60})
        self.assertTrue(0 < len(first) < 20, first)
        self.assertEqual(sorted(first + self.asked()), list(range(2, 60, 3)))

    def test_show_prints_the_chosen_rows_and_columns_and_bad_requests_change_nothing(self):
        self.summary(range(12), "--batch=b")
        self.ok("task", "--content=a", "--answer-via=text", "--batch=t")
        self.asked()

        shown = self.in_process(
            "batch", "show", "b", "--where=ID >= 9", "--where=label!~^o", "--fields=+model"
        )
        as_json = self.in_process("batch", "show", "b", OTHER, "--json").json

        self.assertEqual(
            [(row["id"], row["model"]) for row in rows_in(shown.stdout)],
            [("9", "mock-model"), ("10", "mock-model")],
        )
        self.assertEqual(
            (as_json["matched"], [task["index"] for task in as_json["tasks"]]), (4, [2, 5, 8, 11])
        )
        self.assertIn(
            'label has values such as "bug"',
            self.in_process("batch", "show", "b", "--where=label=bgu").stderr,
        )
        cases = {
            "report b --out=absent/a.html": "no folder",
            "redo b": "which rows",
            "redo t --where=status=completed": "Only the rows of a `map`",
            "redo b --where=lable=x": "Did you mean label?",
            "redo b --where=label": "no condition",
            "redo b --where=label=other --modelconf=absent": "no profile",
            "show b --where=text~(": "does not compile",
            "show b --where=correct=false": "unknown column",
            "show t --fields=model": "--out",
        }
        self.assert_all_refused([(("batch", *words.split()), part) for words, part in cases.items()])


class Conditions(unittest.TestCase):
    def test_numbers_compare_as_numbers_and_nothing_is_code(self):
        cells = ["9", "10", 10.0, "1,000", "", None, "Ten", True, "2026-01-05", "__import__('os')"]
        expected = {
            "x>9": ["10", 10.0, "1,000"],
            "x<=9.0": ["9"],
            "x=10": ["10", 10.0],
            "x == 'ten'": ["Ten"],
            "x=": ["", None],
            "x=true": [True],
            "x~^t": ["Ten", True],
            "x<2026-02-01": ["10", 10.0, "1,000", "2026-01-05"],
            "x=__import__('os')": ["__import__('os')"],
        }
        for condition, wanted in expected.items():
            with self.subTest(condition):
                self.assertEqual([cell for cell in cells if matcher([condition], ["x"])({"x": cell})], wanted)
        self.assertEqual(sum(matcher(["x!=10"], ["x"])({"x": cell}) for cell in cells), 8)
