"""--chunk, --explode, and folders in which some files cannot be read."""

import json
import random
import re
import signal
import sys
import unittest

from support import Usage, http_error, say
from support.documents import SCAN, DocumentCase, docx, needs_poppler, paragraph, pdf, png

from batchcode.bulk.splitting import split_text
from batchcode.context.tokens import estimate

FIELDS = "--extract=total:number,items:list"
LINES = {"type": "array", "items": {"type": "object", "properties": {"name": {}, "qty": {}}}}


def chapters(*numbers):
    """Each is one piece under --chunk=100."""
    return "".join(f"# Item {number}\n\n{'Words. ' * 45}\n\n" for number in numbers)


def reader(request):
    """Lists a piece's items, and adds up the totals of a merge."""
    prompt = request.conversation.prompt
    items = re.findall(r"Item (\d+)", prompt)
    total = sum(map(int, items or re.findall(r'^{"total":(\d+)', prompt, re.MULTILINE)))
    return say(json.dumps({"total": total, "items": items or ["copied wrongly"]}), usage=Usage(100, 0, 10))


class Splitting(unittest.TestCase):
    def test_parts_fit_and_lose_nothing(self):
        generator = random.Random(3)
        for _ in range(200):
            text = "".join(
                generator.choices(["word ", "语" * 9, "\n", "\n\n", "\n# ", ". ", "x" * 90], k=200)
            )
            parts = list(split_text(text, tokens := generator.randrange(5, 300)))
            self.assertEqual("".join(parts), text)
            self.assertLessEqual(max(map(estimate, parts)), tokens)

    def test_a_heading_goes_before_a_paragraph_and_that_before_a_line(self):
        block = "x" * 99
        for marks, expected in (
            (("\n\n", "\n# ", "\n\n"), 201),
            (("\n", "\n\n", "\n"), 201),
            ((" ", "\n", " "), 200),
        ):
            text = "".join(block + mark for mark in marks) + block * 2
            self.assertEqual(len(next(split_text(text, 90))), expected)


class Chunks(DocumentCase):
    def setUp(self):
        super().setUp()
        self.provider.default = reader
        self.put(long_txt=chapters(1, 2, 3, 4), short_txt="Item 9")

    def chunked(self, *flags, pattern="*.txt"):
        self.provider.requests.clear()
        return self.map_files(pattern, FIELDS, "--chunk=100", "--out=o.jsonl", "--json", *flags)[0]

    def answers(self):
        return [(row["total"], row["items"]) for row in self.json_lines("o.jsonl")]

    def test_without_the_flag_it_fails_unpaid_and_the_message_names_the_flag(self):
        for flags in (("--context-window=300",), ("--context-window=300", "--dry-run")):
            self.assertIn("--chunk=", self.map_files("long.txt", *flags)[0].diagnostic("CONTEXT_OVERFLOW"))
        self.assertEqual(self.provider.requests, [])
        self.provider.default = http_error(400, "This model's maximum context length is 200 tokens.")
        result = self.batchcode("task", "--content=Read", "--attach=long.txt")
        self.assertIn("map --chunk=", result.diagnostic("CONTEXT_OVERFLOW"))

    def test_the_model_merges_the_pieces_but_for_their_lists_and_nothing_is_asked_twice(self):
        self.assertEqual(self.chunked("--dry-run").json["pieces"], 4)

        result = self.chunked("--batch=b")

        self.assertEqual(self.answers(), [(10, ["1", "2", "3", "4"]), (9, ["9"])])
        self.assertEqual((len(self.provider.requests), result.json["usage"]["input_tokens"]), (6, 600))
        self.assertEqual(
            self.ok("batch", "show", "b", "--json").json["tasks"][0]["usage"]["input_tokens"], 500
        )
        self.assertIn('{"total":4,"items":[]}', self.ok("session", "show", "b/0").stdout)
        self.chunked("--chunk=200")
        self.assert_refused(
            "INPUT_CONFLICT",
            "map",
            "--each=*",
            "--attach={path}",
            "Read",
            "--chunk=900",
            "--context-window=900",
        )
        self.assertEqual(self.provider.requests, [])
        self.put(long_txt=chapters(1, 2, 3, 5))
        self.chunked("--batch=other")
        self.assertEqual((len(self.provider.requests), self.answers()[0]), (2, (11, ["1", "2", "3", "5"])))

    def test_a_failed_piece_fails_its_row_and_is_all_that_a_resume_asks_before_the_merge(self):
        self.provider.default = lambda it: (
            http_error(400) if "Item 3" in it.conversation.prompt else reader(it)
        )
        self.assertEqual(self.chunked("--batch=b").returncode, 1)
        self.assertRegex(self.json_lines("o.jsonl")[0]["error"], "API_HTTP_ERROR: Piece 3 of 4")
        self.provider.default = reader
        self.provider.requests.clear()
        (self.cwd / "long.txt").unlink()

        result = self.ok("batch", "resume", "b", "--json", "--model=another")

        self.assertEqual((len(self.provider.requests), self.answers()[0]), (2, (10, ["1", "2", "3", "4"])))
        self.assertEqual(result.json["usage"]["input_tokens"], 600)

    def test_a_budget_buys_whole_rows_and_the_rest_is_paid_once(self):
        self.put(**{f"more{at}_txt": chapters(*range(10 * at, 10 * at + 4)) for at in (1, 2, 3)})

        stopped = self.chunked("--budget-tokens=1300", "--parallel=1", "--max-output-tokens=20", "--batch=b")
        paid = len(self.provider.requests)
        self.chunked("--budget-tokens=9000", "--batch=b")

        self.assertIn(stopped.json["counts"]["completed"], (2, 3))
        self.assertEqual(paid + len(self.provider.requests), 4 * 5 + 1)
        self.assertEqual([total for total, _ in self.answers()], [10, 46, 86, 126, 9])

    def test_under_fail_fast_the_row_still_has_its_pieces_error(self):
        self.provider.default = http_error(400, "Too rude.")

        self.chunked("--fail-fast", "--parallel=1", pattern="long.txt")

        self.assertRegex(self.json_lines("o.jsonl")[0]["error"], "Piece 1 of 4.*Too rude")
        self.assertEqual(len(self.provider.requests), 1)

    def test_rows_share_a_piece_and_fresh_asks_each_again(self):
        self.put(other_txt=chapters(1, 2), rows_csv="file,n\nother.txt,1\nother.txt,2\n")
        for flags in ((), ("--fresh",)):
            self.provider.requests.clear()
            table = self.ok(
                "map", "rows.csv", "Read", "--attach={file}", FIELDS, "--chunk=100", *flags
            ).stdout
            self.assertEqual((table.count("completed,,3,"), len(self.provider.requests)), (2, 3))

    def test_a_list_that_may_be_null_or_is_referred_to_is_joined_too(self):
        fields = {"total": {"type": "number"}, "items": {"anyOf": [{"$ref": "#/$defs/a"}, {"type": "null"}]}}
        schema = json.dumps({"type": "object", "properties": fields, "$defs": {"a": {"type": "array"}}})

        _, rows = self.map_files("long.txt", f"--answer-schema={schema}", "--chunk=100")

        self.assertEqual(rows["long.txt"]["items"], '["1","2","3","4"]')

    def test_a_kill_loses_only_the_piece_in_flight_and_what_was_spent_still_counts(self):
        gate = self.provider.gate()
        self.provider.script(reader, reader, gate.hold(reader))
        words = (
            "map",
            "--each=long.txt",
            "--attach={path}",
            "Read this",
            FIELDS,
            "--chunk=100",
            "--parallel=1",
        )
        running = self.start(*words)
        gate.wait_for()
        running.signal(signal.SIGKILL)
        running.finish()
        gate.open()

        self.assertEqual(self.batchcode("batch", "show", "last", "--json").json["usage"]["input_tokens"], 200)
        result = self.chunked(pattern="long.txt")

        self.assertEqual((len(self.provider.requests), result.json["usage"]["input_tokens"]), (3, 500))

    def test_answers_that_do_not_fit_one_request_are_merged_in_rounds(self):
        def verbose(request):
            found = re.findall(r"Item (\d+)|Saw (\d+)", request.conversation.prompt)
            return say(" ".join(f"Saw {a or b}" for a, b in found) + "." * 3500)

        self.provider.default = verbose

        _, rows = self.map_files("long.txt", "--chunk=100")

        self.assertEqual(
            (rows["long.txt"]["answer"].rstrip("."), len(self.provider.requests)),
            ("Saw 1 Saw 2 Saw 3 Saw 4", 7),
        )

    def test_lists_alone_need_no_merge_and_a_shared_file_goes_with_each_piece(self):
        self.put(rubric_md="Be exact. " * 200)
        self.provider.default = lambda it: say(
            json.dumps({"items": re.findall(r"Item \d", it.conversation.prompt)})
        )

        _, rows = self.map_files(
            "long.txt", "--attach=rubric.md", "--extract=items:list", "--chunk=100", "--pack=5"
        )

        self.assertEqual(rows["long.txt"]["items"], '["Item 1","Item 2","Item 3","Item 4"]')
        self.assertEqual(
            [it.conversation.prompt.count("Be exact") for it in self.provider.requests], [200] * 4
        )

        self.assertIn('"Item 3","Item 4"]', self.ok("session", "show", "last/0").stdout)

    @needs_poppler
    def test_a_pdf_that_fits_once_it_is_text_takes_one_request(self):
        self.put(a_pdf=pdf("Item 1", "Item 2"))

        self.chunked("--modelconf=anthropic", pattern="a.pdf")

        self.assertEqual((len(self.provider.requests), self.answers()), (1, [(3, ["1", "2"])]))
        self.assertNotIn("one part", self.last.prompt)

    @needs_poppler
    def test_a_pdf_is_split_at_its_pages(self):
        self.put(a_pdf=pdf(*(f"Item {at}\n" + "Words words words.\n" * 15 for at in (1, 2)), SCAN + "Item 3"))

        self.chunked("--modelconf=anthropic", "--parallel=1", pattern="a.pdf")

        sent = [each.conversation for each in self.provider.requests[:-1]]
        pages = [(re.findall(r"\[page (\d)", each.prompt), len(each.media)) for each in sent]
        self.assertEqual(pages, [(["1"], 0), (["2"], 0), (["3"], 1)])
        self.assertEqual(self.answers(), [(6, ["1", "2", "3"])])


class Explode(DocumentCase):
    def setUp(self):
        super().setUp()
        self.put(rows_csv="name\na\nb\nc\n")
        schema = {"type": "object", "properties": {"lines": LINES, "total": {"type": "number"}}}
        self.schema = f"--answer-schema={json.dumps(schema)}"
        replies = {"a": [{"name": "Nut", "qty": 2}, {"name": "Bolt"}], "b": []}
        self.provider.default = lambda request: (
            say(json.dumps({"lines": replies[name], "total": 5}))
            if (name := request.conversation.prompt[-1]) in replies
            else http_error(400)
        )

    def test_each_item_gets_a_row_and_no_input_goes_missing(self):
        result = self.batchcode(
            "map", "rows.csv", "Read {name}", self.schema, "--explode=lines", "--out=o.jsonl"
        )

        self.assertIn("rows=4]", result.stdout)
        self.assertEqual(
            list(self.json_lines("o.jsonl")[0]), ["name", "status", "error", "lines_name", "qty", "total"]
        )
        cells = [
            (row["name"], row["lines_name"], row["qty"], row["total"]) for row in self.json_lines("o.jsonl")
        ]
        self.assertEqual(
            cells, [("a", "Nut", 2, 5), ("a", "Bolt", None, 5), ("b", None, None, 5), ("c", None, None, None)]
        )
        self.assertIn("rows=4]", self.batchcode("batch", "resume", "last").stdout)
        self.assertIn("rows=3]", self.batchcode("batch", "show", "last", "--explode=", "--out=p.csv").stdout)

    def test_tasks_merged_shards_and_python_have_it_too(self):
        task = (
            "task",
            "--rows=rows.csv",
            "--content=Read {name}",
            self.schema,
            "--answer-via=text",
            "--tools=none",
        )
        self.assertIn("rows=4]", self.batchcode(*task, "--explode=lines", "--out=t.xlsx").stdout)
        self.batchcode("map", "rows.csv", "Read {name}", self.schema, "--shard=1/1", "--out=part.jsonl")
        self.assertIn(
            "rows=4,", self.ok("batch", "merge", "part.jsonl", "--explode=lines", "--out=all.xlsx").stdout
        )
        self.assert_refused(
            "INVALID_ARGUMENT", "batch", "merge", "part.jsonl", "--explode=total", "--out=a.csv"
        )
        self.provider.default = say('{"tags":["x","y"]}')
        code = (
            "import batchcode; print(batchcode.map([{'n': 1}], '{n}', extract='tags:list', explode='tags'))"
        )
        self.assertEqual(
            re.findall(r"'tags': '(.)'", self.ok(code, command=(sys.executable, "-S", "-c")).stdout),
            ["x", "y"],
        )

    def test_what_cannot_be_exploded_is_refused_before_it_is_paid_for(self):
        words = "map", "rows.csv", "Read {name}", self.schema
        self.assertIn(
            "Did you mean lines?", self.assert_refused("INVALID_ARGUMENT", *words, "--explode=line").stderr
        )
        self.assert_refused("INVALID_ARGUMENT", *words, "--explode=total")
        self.assert_refused("INPUT_CONFLICT", *words, "--explode=lines", "--shard=1/2")
        self.assert_refused("INVALID_ARGUMENT", "task", "--content=Read", self.schema, "--explode=lines")


class BadFiles(DocumentCase):
    def setUp(self):
        super().setUp()
        self.put(a_txt="Item 1 " * 200, b_docx=docx(paragraph("Item 2")), c_png=png(), junk_bin=bytes(9))
        (self.cwd / "folder.d").mkdir()
        self.write("cwd/~$b.docx", bytes(9))

    def test_in_a_map_each_fails_its_own_row_and_a_repeat_asks_only_what_was_mended(self):
        def packed(request):
            ids = re.findall(r'^{"id":"(\w+)".*Item', request.conversation.prompt, re.MULTILINE)
            return say(
                json.dumps({"answers": [{"id": it, "answer": "Packed"} for it in ids]}) if ids else "Alone"
            )

        self.provider.default = packed

        result, rows = self.map_files("*.*", "--pack=9")

        self.assertEqual([row["answer"] for row in rows.values()], ["Packed", "Packed", "Alone", "", ""])
        self.assertIn("Is a directory", rows["folder.d"]["error"])
        self.assertRegex(rows["junk.bin"]["error"], "UNSUPPORTED_FILE: .*junk.bin is not text")
        self.assertNotEqual(result.returncode, 0)
        self.assertNotIn("batch resume", result.stderr)
        self.put(junk_bin="Mended")
        self.map_files("*.*")
        self.assertEqual(len(self.provider.requests), 3)
        self.assert_refused("LOCAL_OPERATION_FAILED", "map", "--each=*.*", "--attach=absent", "Read {name}")

    def test_a_text_over_the_limit_or_a_path_that_cannot_be_fails_its_row_too(self):
        self.put(
            big_txt="x" * (2**24 - 9),
            rows_jsonl="".join(json.dumps({"f": it}) + "\n" for it in ("big.txt", "a\0", "a.txt")),
        )
        self.provider.default = say("Read")

        self.batchcode("map", "rows.jsonl", "Read", "--attach={f}", "--out=o.jsonl")

        errors = [row["error"] and row["error"].partition(":")[0] for row in self.json_lines("o.jsonl")]
        self.assertEqual(errors, ["INPUT_TOO_LARGE", "INVALID_ARGUMENT", None])

    def test_a_task_that_needs_a_skipped_one_runs_once_the_file_is_mended(self):
        tasks = [{"name": "a", "content": "Read", "attach": ["junk.bin"]}, {"content": "Sum", "needs": ["a"]}]
        self.assertEqual(self.batch(tasks, "--batch=b", "--skip-unreadable").json["counts"], {"skipped": 2})
        self.put(junk_bin="Mended")

        self.assertEqual(self.batch(tasks, "--batch=b").json["counts"], {"completed": 2})

    def test_task_refuses_the_call_unless_told_to_skip(self):
        words = "task", "--each=*.[tb]*", "--attach={path}", "--content=Read", "--name={stem}", "--batch=b"
        self.assert_refused("UNSUPPORTED_FILE", *words)

        result = self.batchcode(*words, "--skip-unreadable", "--json")

        self.assertEqual([task["status"] for task in result.json["tasks"]], ["completed", "skipped"])
        self.assertEqual((result.returncode, list(self.home.names)), (1, ["a"]))
        self.assertIn("junk.bin", self.batchcode("batch", "resume", "b").diagnostic("UNSUPPORTED_FILE"))
        self.put(junk_bin="Mended")
        self.provider.requests.clear()
        self.ok(*words)
        self.assertEqual(
            {each.conversation.prompt.split("\n")[1] for each in self.provider.requests}, {"Mended"}
        )
