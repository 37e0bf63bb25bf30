"""Tasks from files, rows and globs, through the CLI."""

import json
import os

from support import CliTestCase, call, calls, submit

from batchcode.api.attachments import AttachmentReader
from batchcode.cli.commands.task import COMMANDS
from batchcode.cli.commands.task_input import read_stage
from batchcode.cli.parser import Parser
from batchcode.failure import Failure
from batchcode.settings.profiles import Change
from batchcode.tasks.options import Options
from batchcode.tasks.parse import TaskParser
from batchcode.tasks.task import Origin


def answers(result):
    return [task["answer"].removeprefix("echo: ") for task in result.json["tasks"]]


class Rows(CliTestCase):
    def test_doubled_braces_around_a_column_get_one_warning(self):
        self.write("cwd/t.csv", "id,text\n1,a\n2,b\n")
        for flags in (
            ("--rows=t.csv", "--content=Row {id}: {{text}} {{text}}"),
            ("--rows=t.csv", "--content=Row {id}: {{ Text }}", "--dry-run"),
            ("--rows=t.csv", "--content={text}", "--name={id}-{{text}}", "--dry-run"),
            ("--each=t.csv", "--each=.", "--content={name}", "--attach={{path}}"),
        ):
            with self.subTest(flags):
                result = self.batchcode("task", *flags)
                self.assertEqual(result.codes("warning"), ["DOUBLED_BRACES"])
                self.assertIn("count=2 ", result.diagnostic("DOUBLED_BRACES"))
        meant = '--content={{"id": {id}}} {{{text}}} {{other}} {{{{text}}}}'
        self.assertEqual(self.ok("task", "--rows=t.csv", meant, "--dry-run").stderr, "")

    def test_nan_is_an_empty_cell_and_an_infinity_is_text(self):
        row = '{"a":NaN,"b":[NaN,"NaN"],"c":-Infinity,"d":1.50,"e":1e999}'
        cells = {"a": None, "b": [None, "NaN"], "c": "-Infinity", "d": 1.5, "e": "1e999"}
        for text in (row, f"[{row}]"):
            self.ok("task", "--rows=-", "--content=<{a}> {b} {c} {d} {e}", "--out=out.jsonl", stdin=text)

            written = json.loads((self.cwd / "out.jsonl").read_text())
            self.assertEqual(written["answer"], 'echo: <> [null,"NaN"] -Infinity 1.50 1e999')
            self.assertEqual({key: written[key] for key in cells}, cells)

    def test_a_merge_reads_nan_as_rows_do(self):
        place = {"index": 0, "total": 1, "completed": True, "delimiter": ","}
        row = {"a": float("nan"), "b": float("inf"), "_shard": place}
        for part in (row, [row]):
            self.write("cwd/part.json", json.dumps(part))
            self.ok("batch", "merge", "part.json", "--out=all.jsonl")
            self.assertEqual((self.cwd / "all.jsonl").read_text(), '{"a":null,"b":"Infinity"}\n')

    def test_a_spreadsheet_export_makes_a_named_task_for_each_row(self):
        text = 'Tickets;;\r\n\r\nID;Ticket Text;File\r\n007;"Café\r\n{id}";a\r\n8;1,5;a\r\n'
        self.write("cwd/t.csv", text.encode("cp1252"))
        self.write("cwd/a.txt", "é\r\n".encode("utf-16"))
        self.write("cwd/prompt.txt", "№{index}\r\n{ticket_text}\r\n".encode("utf-16"))

        result = self.ok(
            "task",
            "--rows=t.csv",
            "--encoding=cp1252",
            "--content-file=prompt.txt",
            "--name=t{id}",
            "--attach={file}.txt",
            "--json",
        )

        attached = '<file path="a.txt">\né\n\n</file>\n\n'
        self.assertEqual(list(result.tasks), ["t007", "t8"])
        self.assertEqual(answers(result), [attached + "№0\nCafé\n{id}", attached + "№1\n1,5"])

    def test_only_appended_rows_run_and_their_sessions_stay_out_of_the_list(self):
        command = ("task", "--rows=-", "--content=Say {w}", "--batch=words", "--json")
        first = self.ok(*command, stdin="w\none\ntwo\n")
        paid = len(self.provider.requests)

        second = self.ok(*command, stdin="W\r\none\r\ntwo\r\nthree\r\n".encode("utf-16"))

        self.assertEqual(answers(second), ["Say one", "Say two", "Say three"])
        self.assertEqual({each.conversation.prompt for each in self.provider.requests[paid:]}, {"Say three"})
        name = next(iter(first.tasks))
        self.assertNotIn(name, self.ok("session", "list").stdout)
        self.assertIn(name, self.ok("session", "list", "--all").stdout)

    def test_an_unknown_placeholder_is_refused_with_the_columns(self):
        result = self.assert_refused(
            "INVALID_TEMPLATE", "task", "--rows=-", "--content={txt}", stdin="id,text\n1,a"
        )

        self.assertRegex(result.stderr, 'Did you mean text.*"id", "text"')

    def test_a_match_is_readable_at_the_path_shown_and_its_neighbours_are_not(self):
        match, other = self.write("cwd/docs/a b.md", "MINE"), self.write("cwd/docs/other.txt", "NOT MINE")
        self.provider.script(
            lambda request: calls(
                call("read_file", path=request.conversation.prompt), call("read_file", path=str(other))
            ),
            submit("read"),
        )

        self.ok("task", "--each=docs/*.md", "--content={path}", "--batch=b")
        requests = len(self.provider.requests)
        self.ok("task", "--each=./*.md", "--content={path}", "--batch=b", cwd=match.parent)

        mine, refused = map(str, self.provider.requests[1].conversation.results)
        self.assertIn("MINE", mine)
        self.assertIn("READ_DENIED", refused)
        self.assertEqual(len(self.provider.requests), requests)

    def test_json_lines_are_no_templates_and_need_no_csv_module(self):
        lines = '{"content":"{a}"}\n\n{"content":"é"}\n'.encode("utf-16")

        result = self.ok("task", "--tasks-stdin", "--json", stdin=lines, env={"PYTHONPROFILEIMPORTTIME": "1"})

        self.assertEqual(answers(result), ["{a}", "é"])
        self.assertIn("batchcode.bulk.reading", result.stderr)
        self.assertNotRegex(result.stderr, r"(?m)\| +(_?csv|glob|batchcode.bulk.sources)$")

    def test_a_shard_with_no_task_is_no_error(self):
        results = [self.ok("task", "--content=hi", f"--shard={k}/2", "--json") for k in (1, 2)]

        self.assertEqual(sorted(map(answers, results)), [[], ["hi"]])


class Inputs(CliTestCase):
    def read(self, *flags, folder="cwd"):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.root / folder)
        arguments = Parser("task", COMMANDS["task"].default).parse(flags)
        return read_stage(arguments, TaskParser(Change(), AttachmentReader().read), Options())

    def test_rows_keep_their_columns_delimiter_and_files(self):
        for name, text in (("t.csv", "Id ;File\n007;a.tsv\n"), ("a.tsv", "A"), ("p.json", "{id}")):
            self.write(f"cwd/{name}", text)

        given = self.read("--rows=t.csv", "--content-file=p.json", "--attach={file}")

        inputs = [f"{self.cwd}/{name}" for name in ("t.csv", "p.json", "a.tsv")]
        self.assertEqual((given.source.layout, given.warnings), ((("Id ", "File"), ";", None, inputs), ()))
        self.assertEqual(given.tasks[0].origin, Origin(0, {"Id ": "007", "File": "a.tsv"}))

    def test_each_takes_files_and_folders_once_and_in_order(self):
        for name in ("d/b.tar.gz", "d/v1.2/c [1].md", "d/.hidden", "real.txt"):
            self.write(f"cwd/{name}", "x")
        (self.cwd / "d/link").symlink_to(self.cwd / "real.txt")
        (self.cwd / "d/gone").symlink_to("nowhere")

        given = self.read("--each=d/*", "--each=d/*/", "--each=d/v1.2/c [1].md", "--content={name}={stem}")

        contents = [task.action.content for task in given.tasks]
        self.assertEqual(contents, ["b.tar.gz=b.tar", "link=link", "v1.2=v1.2", "c [1].md=c [1]"])
        self.assertEqual(given.tasks[1].origin.readable, f"{self.cwd}/real.txt")
        self.assertEqual([each.code for each in given.warnings], ["MATCHES_SKIPPED"])

    def test_machines_with_the_files_in_different_places_share_them_out_exactly(self):
        positions = []
        for shard in (1, 2, 3):
            for at in range(30):
                self.write(f"m{shard}/{at:02}.csv", "x")
            given = self.read("--each=*.csv", "--content={path}", f"--shard={shard}/3", folder=f"m{shard}")
            self.assertEqual((given.source.layout.total, len(given.source.layout.inputs)), (30, 30))
            positions += [task.origin.position for task in given.tasks]

        self.assertEqual(sorted(positions), list(range(30)))

    def test_the_limit_on_tasks_applies_to_the_shard(self):
        self.write("cwd/t.json", json.dumps([{"content": f"{at}"} for at in range(100_001)]))

        given = self.read("--tasks-file=t.json", "--shard=1/1000")

        self.assertEqual(given.source.layout.total, 100_001)
        self.assertTrue(given.tasks)
        self.assertTrue(all(task.origin == Origin(int(task.action.content)) for task in given.tasks))

    def test_rows_that_all_ask_the_same_get_a_warning(self):
        self.write("cwd/t.csv", "a\n1\n2\n")

        self.assertEqual(self.read("--rows=t.csv", "--content=hi").warnings[0].code, "SAME_PROMPT")

    def test_bad_calls_are_refused_with_the_place(self):
        self.write("cwd/t.csv", "a,b\nx,y\nx/y,\n")
        self.write("cwd/t.jsonl", '{"content":"a"}\n\n{"contnet":"b"}\n')
        self.write("cwd/nul.jsonl", '{"a":"\\u0000"}')
        for pattern, *flags in (
            ("INPUT_CONFLICT", "--rows=t.csv", "--each=*", "--content=a"),
            ("INPUT_CONFLICT", "--rows=t.csv", "--rows=t.csv", "--content=a"),
            ("INPUT_CONFLICT", "--rows=-", "--content-stdin"),
            ("INPUT_CONFLICT.*quotes", "--each", "t.csv", "t.jsonl", "--content=a"),
            ("INPUT_CONFLICT", "--tasks-file=t.jsonl", "--content-file=t.csv"),
            ("MISSING_CONTENT", "--rows=t.csv"),
            ("MISSING_CONTENT: t.csv, line 3", "--rows=t.csv", "--content={b}"),
            ("INVALID_NAME: t.csv, line 3", "--rows=t.csv", "--content=a", "--name={a}"),
            ("INVALID_TEMPLATE: --attach", "--rows=t.csv", "--content=a", "--attach={c}"),
            ("LOCAL_OPERATION_FAILED: t.csv, line 2", "--rows=t.csv", "--content=a", "--attach={b}"),
            ("INVALID_TASK: nul.jsonl, line 1", "--rows=nul.jsonl", "--content=a", "--attach={a}"),
            ("LOCAL_OPERATION_FAILED.*absent", "--rows=absent", "--content=a"),
            ("INVALID_TASK: t.jsonl, line 3", "--tasks-file=t.jsonl"),
            ("INVALID_ROWS.*matches", "--each=*.md", "--content=a"),
            *(("INVALID_ARGUMENT", "--content=a", f"--shard={bad}") for bad in ("0/2", "3/2", "2", "")),
        ):
            with self.subTest(flags), self.assertRaisesRegex(Failure, pattern):
                self.read(*flags)
