"""--out and `batch merge`: results as a table."""

import csv
import io
import json
import signal

from support import CliTestCase, http_error, stall, submit

ANY = '--answer-schema={"type":"string"}'  # one request for each row


class TableCase(CliTestCase):
    def setUp(self):
        super().setUp()
        self.provider.default = lambda request: submit(f"on {request.conversation.prompt}")

    def command(self, count, *flags):
        self.write("cwd/in.csv", "id;text\n" + "".join(f"{n:03};row {n}\n" for n in range(count)))
        return ("task", "--rows=in.csv", "--content={text}", ANY, *flags)

    def read(self, name, delimiter=";"):
        text = (self.cwd / name).read_bytes().decode("utf-8-sig")
        return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))

    def column(self, name, heading):
        head, *rows = self.read(name)
        return [row[head.index(heading)] for row in rows]


class Tables(TableCase):
    def test_each_format_has_a_row_a_task_in_input_order(self):
        self.provider.script_for("row 0", lambda _: self.provider.wait_for_requests(3) or submit('a;"b"\né'))
        self.provider.script_for("row 1", http_error(400, "No."))
        result = self.batchcode(*self.command(3, "--out=t.csv", "--batch=b"))
        self.assertEqual(result.returncode, 1)
        self.assertIn(f"[out {self.cwd}/t.csv, rows=3]\n", result.stdout)
        self.assertTrue(
            (self.cwd / "t.csv").read_bytes().startswith(b"\xef\xbb\xbfid;text;status;error;answer\r\n")
        )
        head, first, failed, last = table = self.read("t.csv")
        self.assertEqual(first, ["000", "row 0", "completed", "", 'a;"b"\né'])
        self.assertRegex("|".join(failed), r"^001\|row 1\|failed\|API_HTTP_ERROR: .*No\..*\|$")
        self.assertEqual(last[-1], "on row 2")

        for name in ("again.csv", "t.TSV", "t.jsonl", "t.json"):
            self.batchcode("batch", "show", "b", f"--out={name}")
        self.assertEqual((self.cwd / "again.csv").read_bytes(), (self.cwd / "t.csv").read_bytes())
        self.assertEqual(self.read("t.TSV", "\t"), table)
        objects = [dict(zip(head, (cell or None for cell in row), strict=True)) for row in table[1:]]
        self.assertEqual(json.loads((self.cwd / "t.json").read_bytes()), objects)
        self.assertEqual(list(map(json.loads, (self.cwd / "t.jsonl").read_bytes().splitlines())), objects)

    def test_properties_become_columns_and_clashing_names_get_a_prefix(self):
        self.write("cwd/in.csv", "Status;text\nopen;a\nshut;b\n")
        schema = json.dumps({"type": "object", "properties": {"text": {}, "error": {}, "tags": {}}})
        self.provider.script_for("a", submit({"tags": ["x", 1], "text": "t", "error": False}))
        self.provider.script_for("b", submit({"more": 1.5}))
        self.ok("task", "--rows=in.csv", "--content={text}", f"--answer-schema={schema}", "--out=t.csv")
        self.assertEqual(
            ["|".join(row) for row in self.read("t.csv")],
            [
                "Status|text|task_status|error|answer_text|answer_error|tags|more",
                'open|a|completed||t|false|["x",1]|',
                "shut|b|completed|||||1.5",
            ],
        )

    def test_what_a_spreadsheet_would_run_stays_text_and_numbers_stay_numbers(self):
        formulas, plain = ["=1+1", "+A1", "-2+3", "@SUM(1)", " =1", "\ta"], ["-5", "+1,5", "-3%", "a=b"]
        self.write("cwd/in.json", json.dumps([{"=h": cell} for cell in formulas + plain]))
        self.provider.default = submit("=cmd|x")
        self.ok("task", "--rows=in.json", "--content=Row {index}", ANY, "--out=t.csv")
        table = self.read("t.csv", ",")
        self.assertEqual([row[0] for row in table], [f"'{cell}" for cell in ("=h", *formulas)] + plain)
        self.assertEqual({row[-1] for row in table[1:]}, {"'=cmd|x"})
        self.ok("batch", "show", "last", "--out=t.json")
        self.assertEqual(json.loads((self.cwd / "t.json").read_bytes())[0]["answer"], "=cmd|x")

    def test_the_streams_hold_a_summary_and_a_few_examples_of_each_problem(self):
        self.provider.default = lambda request: http_error(400, f"{request.conversation.prompt} is bad" * 99)
        self.provider.script_for("row 0", submit("a long answer" * 999))
        plain = self.batchcode(*self.command(40, "--out=t.csv"))
        as_json = self.batchcode("batch", "show", "last", "--json", "--out=t.csv")
        as_lines = self.batchcode("batch", "show", "last", "--jsonl", "--out=t.csv")
        self.assertIn("completed=1, failed=39]", plain.stdout)
        self.assertLess(max(len(each.stdout + each.stderr) for each in (plain, as_json)), 4000)
        for each in (plain, as_json, as_lines):
            self.assertEqual(each.stderr.count("critical/API_HTTP_ERROR: count=39 "), 3, each)
        (problem,) = as_json.json["problems"]
        self.assertEqual(
            (problem["code"], problem["count"], as_json.json["tasks"]), ("API_HTTP_ERROR", 39, [])
        )

    def test_a_table_is_written_after_an_interrupt_and_a_resume_finishes_it(self):
        command = self.command(4, "--out=t.csv", "--batch=b", "--parallel=1")
        self.provider.script_for("row 1", stall())
        self.provider.script_for("row 2", stall())
        for done, words in ((1, command), (2, ("batch", "resume", "b"))):
            running = self.start(*words)
            self.provider.wait_for_requests(2 * done)
            self.assertEqual(running.signal(signal.SIGINT).returncode, 4)
            self.assertEqual(
                self.column("t.csv", "status"), ["completed"] * done + ["interrupted"] * (4 - done)
            )
        self.ok(*command)
        self.assertEqual(self.column("t.csv", "answer"), [f"on row {n}" for n in range(4)])
        self.assertEqual([len(self.provider.requests_for(f"row {n}")) for n in range(4)], [1, 2, 2, 1])
        self.assertEqual(sorted(path.name for path in self.cwd.iterdir()), ["in.csv", "t.csv"])

    def test_a_detached_batch_has_its_table_when_wait_returns(self):
        self.ok(*self.command(2, "--out=t.csv", "--detach"))
        self.assertNotIn("on row", self.ok("batch", "wait", "last").stdout)
        self.assertEqual(self.column("t.csv", "answer"), ["on row 0", "on row 1"])

    def test_a_table_never_replaces_an_input_and_a_bad_target_costs_nothing(self):
        command, source = self.command(1), self.cwd / "in.csv"
        before = source.read_bytes()
        (self.cwd / "link.csv").symlink_to(source)
        self.write("cwd/s.json", "{}")
        self.assert_refused("INPUT_CONFLICT", *command, "--out=link.csv")
        self.assert_refused("INPUT_CONFLICT", *command[:3], "--answer-schema=s.json", "--out=./s.json")
        self.assert_refused("INPUT_CONFLICT", "task", "--each=*.json", "--content={path}", "--out=s.json")
        self.assert_refused("INVALID_ARGUMENT", *command, "--out=t.ods")
        self.assert_refused("LOCAL_OPERATION_FAILED", *command, "--out=absent/t.csv")
        with source.open() as stdin:
            piped = self.start("task", "--rows=-", "--content={text}", "--out=in.csv", stdin=stdin).finish()
        self.assert_failed(piped, "INPUT_CONFLICT", 2)
        self.ok(*command)
        self.assert_refused("INPUT_CONFLICT", "batch", "show", "last", "--out=in.csv")
        self.assertEqual(source.read_bytes(), before)

    def test_answers_are_printed_if_the_table_cannot_be_written_after_all(self):
        (self.cwd / "gone").mkdir()
        self.provider.script(lambda _: (self.cwd / "gone").rmdir() or submit("kept"))
        result = self.batchcode(*self.command(1, "--out=gone/t.csv"))
        self.assert_failed(result, "SAVE_FAILED", 1)
        self.assertIn("/answer: kept\n", result.stdout)


class Merging(TableCase):
    def test_shards_merge_into_the_table_of_one_run_and_gaps_are_reported(self):
        command = self.command(12)
        self.ok(*command, "--out=whole.csv")
        self.provider.script(http_error(400))
        self.batchcode(*command, "--shard=1/2", "--batch=one", "--out=failed.jsonl")
        self.ok(*command, "--shard=1/2", "--batch=one", "--out=1.jsonl")
        self.ok(*command, "--shard=2/2", "--out=2.json")

        self.ok("batch", "merge", "--out=all.csv", "2.json", "1.jsonl", "failed.jsonl")
        self.assertEqual((self.cwd / "all.csv").read_bytes(), (self.cwd / "whole.csv").read_bytes())

        unfinished = self.ok("batch", "merge", "--out=all.csv", "failed.jsonl", "2.json")
        self.assertIn("rows=12, missing=0, unfinished=1]", unfinished.stdout)
        self.assertEqual(unfinished.codes("warning"), ["BATCH_INCOMPLETE"])

    def part(self, name, indexes, total=9):
        place = {"total": total, "completed": True, "delimiter": ";"}
        rows = (json.dumps({"id": str(n), "_shard": {"index": n, **place}}) for n in indexes)
        return self.write(f"cwd/{name}", "\n".join(rows)).name

    def test_gaps_are_named_and_the_rows_at_hand_are_still_written(self):
        parts = self.part("a.jsonl", [5, 1]), self.part("b.jsonl", [2, 7]), self.part("empty.jsonl", [])
        result = self.batchcode("batch", "merge", "--out=all.csv", *parts)
        self.assert_failed(result, "SHARD_GAP", 1)
        self.assertIn("5 of 9 rows are missing, at index 0, 3-4, 6, 8.", result.stderr)
        self.assertEqual(self.column("all.csv", "id"), ["1", "2", "5", "7"])

    def test_parts_that_do_not_belong_together_are_refused(self):
        merge = ("batch", "merge", self.part("a.jsonl", [0]))
        self.assert_refused("INPUT_CONFLICT", *merge, self.part("b.jsonl", [1], total=10), "--out=all.csv")
        self.assert_refused("INPUT_CONFLICT", *merge, "--out=a.jsonl")
        self.assert_refused("INVALID_TASKS", *merge, self.write("c.jsonl", '{"id":1}'), "--out=all.csv")
        self.assert_refused("INVALID_TASKS", *merge, self.write("d.csv", "id\n1\n"), "--out=all.csv")
        self.assertFalse((self.cwd / "all.csv").exists())


class TableFiles(CliTestCase):
    def test_file_names_are_utf8_in_an_ascii_locale(self):
        ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}

        self.ok("task", "--content=é", "--out=ö.csv", env=ascii_only)

        self.assertIn("echo: é", (self.cwd / "ö.csv").read_text(encoding="utf-8"))

    def test_a_table_never_replaces_the_homes_own_data(self):
        self.assert_refused(
            "INPUT_CONFLICT", "task", "--content=hi", f"--out={self.home.path}/session_index.json"
        )

    def test_a_repeat_does_not_take_its_own_table_for_a_match(self):
        self.write("cwd/a.txt", "a")
        command = ("task", "--each=*", "--content={name}", "--out=all.json", "--batch=B")
        self.ok(*command)
        self.ok(*command)
        self.assertEqual([row["name"] for row in json.loads((self.cwd / "all.json").read_text())], ["a.txt"])
        self.assertEqual(len(self.provider.requests), 2)
