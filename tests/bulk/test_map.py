"""`batchcode map`: what it takes, what it asks and what it prints."""

import json
import os

from support import call, calls, http_error, say
from support.mapping import LABELS, PROMPT, WITH_LABELS, MapCase, label_of, rows_in, tickets


class Command(MapCase):
    def test_a_row_is_one_small_request_and_a_clean_run_prints_only_the_table(self):
        self.home.update_profile("tavily", "websearch", api_key="")

        result = self.label([7, 8])

        header = "id,text,status,error,label"
        self.assertEqual((result.stdout.splitlines()[0], result.stderr), (header, ""))
        (request,) = self.provider.requests_for("Classify: Ticket 7")
        self.assertEqual([turn.text for turn in request.conversation.turns], ["Classify: Ticket 7"])
        self.assertEqual(request.conversation.tools, {})
        self.assertEqual(request.conversation.output["properties"]["label"]["enum"], list(LABELS))
        self.assertRegex(request.conversation.system, "^.{0,30}bug.*request.*other.{0,5}$")
        self.assertLess(len(request.body), 520)
        self.assertEqual(self.home.names, {})

    def test_the_files_in_the_home_do_not_grow_with_the_rows(self):
        before = len(self.home.files())

        self.label(range(200))

        self.assertLess(len(self.home.files()), before + 8)

    def test_stdout_has_the_format_of_the_input(self):
        row = {"text": "a", "status": "completed", "error": None, "answer": "echo: a"}
        cases = {
            "a.tsv": ("id\ttext\n1\ta\n", lambda text: rows_in(text, "\t")),
            "semicolons.csv": ("id;text\n1;a\n", lambda text: rows_in(text, ";")),
            "a.jsonl": ('{"text":"a"}\n', lambda text: list(map(json.loads, text.splitlines()))),
            "a.json": ('[{"text":"a"}]', json.loads),
        }
        for name, (content, parse) in cases.items():
            with self.subTest(name):
                printed = self.ok("map", self.write(name, content), "{text}").stdout
                (found,) = parse(printed)
                self.assertEqual({key: found[key] or None for key in row}, row)
                self.assertEqual(self.ok("map", "-", "{text}", stdin=content).stdout, printed)

    def test_files_as_people_save_them_give_the_same_table(self):
        clean = 'id,text\n0,"Ticket 0: café, ""now""\nplease"\n1,Ticket 1\n'
        expected = self.ok("map", self.write("clean.csv", clean), PROMPT, WITH_LABELS).stdout
        windows = clean.replace("\n", "\r\n")
        saved = [windows.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32")]
        for number, data in enumerate([*saved, clean.replace("\n", "\r"), clean.rstrip(), f"\n{clean},\n\n"]):
            with self.subTest(number):
                self.assertEqual(
                    self.ok("map", self.write("a.csv", data), PROMPT, WITH_LABELS).stdout, expected
                )
        legacy = ("map", self.write("a.csv", windows.encode("cp1252")), PROMPT, WITH_LABELS)
        self.assertIn("--encoding=cp1252", self.assert_refused("UNSUPPORTED_FILE", *legacy).stderr)
        self.assertEqual(self.ok(*legacy, "--encoding=cp1252").stdout, expected)
        self.assertEqual(self.asked(), [0, 1])

    def test_out_takes_the_table_and_stdout_the_summary(self):
        printed = self.ok(*self.words([0, 1, 1], "--out=a.csv")).stdout
        document = self.ok(*self.words([0, 1, 2], "--out=a.jsonl", "--json")).json

        self.assertRegex(printed, r"(?s)^\[map 3/3 done.*\[rows reused=1, asked=2\].*a.csv, rows=3\]\n$")
        self.assert_labelled(self.table("a.csv"), [0, 1, 1])
        self.assert_labelled(self.table("a.jsonl"), [0, 1, 2])
        self.assertEqual(
            (document["reused"], document["exit"], document["usage"]["input_tokens"]), (2, 0, 30)
        )

    def test_a_terminal_is_shown_the_summary_beside_a_piped_table(self):
        result, shown = self.on_terminal("stderr", *self.words([0, 1]))

        self.assert_labelled(rows_in(result.stdout), [0, 1])
        self.assertIn("reused=0, asked=2", shown)

    def test_each_file_is_a_row_and_what_the_rows_share_comes_first(self):
        self.write("cwd/rules.txt", "RULES")
        for name in "ab":
            self.write(f"cwd/notes/{name}.txt", f"TEXT OF {name}")

        result = self.ok(
            "map", "--each=notes/*.txt", "--attach={path}", "--attach=rules.txt", "Sum up {stem}"
        )

        for name, row in zip("ab", rows_in(result.stdout), strict=True):
            self.assertRegex(row["answer"], f"(?s)RULES.*TEXT OF {name}.*Sum up {name}$")
        self.assertEqual(
            self.ok("map", "--each=notes/*", "Sum up {path}").codes("warning"), ["FILE_NOT_SENT"]
        )

    def test_a_failed_row_says_so_and_only_that_is_asked_again(self):
        self.provider.script_for("Ticket 1", http_error(400, "Flagged."))

        result = self.batchcode(*self.words(range(3)))

        failed = rows_in(result.stdout)[1]
        self.assertEqual((result.returncode, failed["status"], failed["label"]), (1, "failed", ""))
        self.assertIn("Flagged.", failed["error"])
        self.assertEqual((len(result.codes("critical")), self.asked()), (1, [0, 1, 2]))
        self.label(range(3))
        self.assertEqual(self.asked(), [1])

    def test_a_wrong_key_is_not_tried_for_every_row(self):
        self.add_profile("mock", api_key="sk-wrong-0123456789")

        result = self.batchcode(*self.words(range(300), "--parallel=2"))

        self.assertEqual({row["label"] for row in rows_in(result.stdout)}, {""})
        self.assertNotEqual(result.returncode, 0)
        self.assertLessEqual(len(self.provider.requests), 2)

    def test_bad_input_is_refused_whole(self):
        words = self.words(range(3))
        self.write("cwd/late.jsonl", '{"text":"a"}\n' * 3000 + '{"body":"b"}\n')
        cases = {
            "INVALID_ARGUMENT": [
                ("map",),
                ("map", PROMPT),
                (*words[:3], f"--labels={self.write('open.csv', chr(34) + 'a' * 200_000)}"),
                *((*words, flag) for flag in ("--reduce=Sum up", "--pack=0", "--out=a.ods")),
                *((*words[:3], flag) for flag in ("--labels=one", "--labels=a,a", "--labels=missing.txt")),
                *((*words[:3], flag) for flag in ("--extract=", "--extract=a:numbr", "--extract=a,a")),
            ],
            "INPUT_CONFLICT": [
                (*words, flag)
                for flag in ("--extract=a", "--memory=notes", "--out=tickets.csv", "--each=*.csv")
            ],
            "MISSING_CONTENT": [words[:2]],
            "INVALID_TEMPLATE": [(*words[:2], "{txet}")],
            "INVALID_ROWS": [("map", "late.jsonl", PROMPT)],
        }
        for code, commands in cases.items():
            for command in commands:
                with self.subTest(command[-1]):
                    self.assert_refused(code, *command)
        self.assertIn("needs --out", self.batchcode(*words, "--json").json["error"]["message"])

    def test_naming_tools_makes_each_row_an_agent(self):
        self.write("cwd/a.txt", "It is broken")
        self.provider.script(calls(call("read_file", path=str(self.cwd / "a.txt"))), say('{"label":"bug"}'))

        result = self.ok("map", "--each=*.txt", "Read {path}", WITH_LABELS, "--tools=+read_file", "--batch=b")

        self.assertEqual(rows_in(result.stdout)[0]["label"], "bug")
        self.assertEqual(list(self.provider.requests[0].conversation.tools), ["read_file"])
        self.assertIn("It is broken", self.provider.requests[1].conversation.turns[-1].text)
        self.assertIn("read_file", self.ok("session", "show", "b/0").stdout)


class Answers(MapCase):
    def test_a_file_of_labels_gives_their_meanings_however_it_was_saved(self):
        files = {
            "a.txt": "bug: It is broken, or slow\nrequest\nother\n",
            "b.txt": "bug\tIt is broken, or slow\r\n\r\n request \r\nother".encode("utf-16"),
            "d.csv": "Team;Meaning\nbug;It is broken, or slow\nrequest\nother",
            "f.csv": 'sep=,\nOurs\nid,Meaning,Label\n1,"It is broken,\nor slow",bug\n2,,request\n3,,other',
            "e.txt": "# Ours\nbug:\xa0It is broken, or slow\nrequest\nother\n",
            "c.csv": 'label,description\r\nbug,"It is broken, or slow"\r\nrequest,\r\nother,\r\n'.encode(
                "utf-8-sig"
            ),
        }
        for name, content in files.items():
            self.label([0], f"--labels={self.write(name, content)}")

        (request,) = self.provider.requests
        self.assertIn("bug: It is broken, or slow", request.conversation.system)
        self.assertEqual(request.conversation.output["properties"]["label"]["enum"], list(LABELS))

    def test_a_missing_file_of_labels_is_called_that(self):
        self.assertIn(
            "no file lables.txt", self.batchcode(*self.words([0])[:3], "--labels=lables.txt").stderr
        )

    def test_extract_gives_a_typed_column_for_each_field_and_checks_dates(self):
        found = {"vendor": "=ACME", "total": 12.5, "paid": None, "due": "2024-02-29", "items": ["a", "b"]}
        self.provider.script(say(json.dumps(found | {"due": "2023-02-29"})), say(json.dumps(found)))
        words = (*self.words([0])[:3], "--extract=vendor,total:number,paid:boolean,due:date,items:list")

        (row,) = rows_in(self.ok(*words).stdout)
        self.ok(*words, "--out=a.jsonl")

        self.assertEqual([row[key] for key in found], ["'=ACME", "12.5", "", "2024-02-29", '["a","b"]'])
        self.assertEqual({key: self.table("a.jsonl")[0][key] for key in found}, found)
        first, second = (each.conversation for each in self.provider.requests)
        self.assertRegex(first.system, "vendor.*total.*number.*paid.*boolean.*due.*items.*null")
        self.assertIn("due: must be a date as YYYY-MM-DD", second.prompt)

    def test_a_column_of_the_input_is_never_overwritten(self):
        path = self.write("a.csv", "text,label,status\nTicket 0,mine,open\n")

        (row,) = rows_in(self.ok("map", path, PROMPT, WITH_LABELS).stdout)

        kept = {"label": "mine", "status": "open", "answer_label": "bug", "task_status": "completed"}
        self.assertEqual({key: row[key] for key in kept}, kept)


class FlagsOfTask(MapCase):
    def test_a_dry_run_counts_what_is_left_to_ask_and_writes_nothing(self):
        self.label([0], path="earlier.csv")
        before = self.home.files()

        printed = self.ok(*self.words([0, 1, 1, 2], "--dry-run")).stdout
        document = self.ok(*self.words([0, 1, 1, 2], "--dry-run", "--json")).json

        self.assertRegex(printed, "(?s)Reply in JSON.*Classify: Ticket 1.*Classify: Ticket 2")
        self.assertEqual([document[key] for key in ("completed", "identical", "to_run")], [1, 1, 2])
        self.assertEqual((self.home.files(), self.asked()), (before, [0]))

    def test_a_limit_asks_the_first_rows_and_a_repeat_the_rest(self):
        document = self.ok(*self.words(range(6), "--limit=2", "--out=a.csv", "--json")).json

        self.assertEqual([row["status"] for row in self.table("a.csv")], ["completed"] * 2 + ["pending"] * 4)
        self.assertEqual((document["projected"]["input_tokens"], self.asked()), (60, [0, 1]))
        self.label(range(6))
        self.assertEqual(self.asked(), [2, 3, 4, 5])

    def test_a_budget_stops_the_rows_and_only_a_named_batch_remembers_it(self):
        for name, flags in (("derived.csv", ()), ("named.csv", ("--batch=capped",))):
            numbers = range(100 * len(flags), 100 * len(flags) + 40)
            result = self.batchcode(*self.words(numbers, "--budget-tokens=200", *flags, path=name))
            self.assert_failed(result, "BUDGET_EXCEEDED", 1)
            self.assertTrue(0 < len(self.asked()) <= 16)

        for rows in (numbers, range(200, 240), numbers):  # rows that leave the file have still been paid for
            result = self.batchcode(*self.words(rows, *flags, "--out=a.csv", path=name))
            self.assert_failed(result, "BUDGET_EXCEEDED", 1)
            self.assertEqual(self.asked(), [])
            self.assertIn("asked=0]", result.stdout)
        self.label(range(40), path="derived.csv")

    def test_shards_keep_apart_and_merge_into_the_whole_table(self):
        for share in (1, 2):
            self.ok(*self.words(range(20), f"--shard={share}/2", f"--out={share}.jsonl"))

        self.ok("batch", "merge", "--out=all.csv", "2.jsonl", "1.jsonl")

        self.assert_labelled(self.table("all.csv"), range(20))
        self.assertEqual(self.asked(), list(range(20)))
        self.assertEqual(len(list(self.home.path.glob("state/batches/*"))), 2)
        self.assert_failed(self.batchcode("batch", "merge", "--out=part.csv", "1.jsonl"), "SHARD_GAP", 1)

    def test_a_detached_map_is_waited_for_and_is_busy_meanwhile(self):
        gate = self.provider.gate()
        self.provider.script_for("Ticket 1", gate.hold(self.provider.default))
        words = self.words(range(3), "--out=a.csv")

        batch = self.ok(*words, "--detach").stdout.strip()
        gate.wait_for()
        self.assert_failed(self.batchcode(*words), "BUSY", 3)
        self.assertEqual(self.batchcode("batch", "wait", batch, "--timeout=0").returncode, 3)
        gate.open()

        self.ok("batch", "wait", batch)
        self.assert_labelled(self.table("a.csv"), range(3))

    def test_a_reduce_sees_every_answer_and_is_paid_for_once(self):
        words = self.words(range(3), "--out=a.csv", "--reduce=Count them", "--batch=b")

        printed = [self.ok(*words).stdout, self.ok(*words).stdout, self.ok("batch", "resume", "b").stdout]

        for text in printed:
            self.assertRegex(text, "(?s)b-reduce/answer: echo: .*bug.*request.*other")
        self.assertEqual(len(self.provider.requests), 4)
        self.assert_labelled(self.table("a.csv"), range(3))


class Record(MapCase):
    def test_a_row_is_shown_and_continues_as_a_session(self):
        self.label([4, 5], "--batch=b", "--temperature=0.3")

        shown = self.ok("session", "show", "b/1").stdout
        first = self.ok("task", "b/1", "--content=Why?", "--json").json["tasks"][0]
        self.ok("task", "b/1", "--content=Sure?")

        self.assertRegex(shown, f"(?s)Classify: Ticket 5.*{label_of(5)}")
        self.assertEqual(
            (first["name"], first["answer"], list(self.home.names)), ("b-1", "echo: Why?", ["b-1"])
        )
        last = self.provider.requests[-1]
        self.assertEqual(last.conversation.prompts, ["Classify: Ticket 5", "Why?", "Sure?"])
        self.assertEqual(json.loads(last.conversation.turns[1].text), {"label": label_of(5)})
        self.assertEqual((last.json["temperature"], last.conversation.output), (0.3, None))
        self.assertIn('"request"', last.conversation.system)
        self.assertEqual(self.ok("self-check").stderr, "")
        for ref in ("b/2", "b/x", "nobody/0"):
            self.assert_refused("NOT_FOUND", "session", "show", ref)

    def test_a_row_that_is_not_there_fails_its_task_alone_and_a_refused_call_makes_no_session(self):
        self.label([0], "--batch=b")
        self.assert_refused("MISSING_PRICES", "task", "b/0", "--content=Why?", "--budget-cost=1")
        self.assertEqual(list(self.home.names), [])
        tasks = [{"content": "Hi"}, *({"session": ref, "content": "Why?"} for ref in ("a/b", "b/7"))]

        result = self.batch(tasks, "--json")

        self.assertEqual([task["status"] for task in result.json["tasks"]], ["completed", "failed", "failed"])
        self.assertIn("has no row 7", result.stderr)

    def test_the_batch_commands_take_a_map(self):
        printed = self.label(range(3), "--batch=b").stdout

        self.assertEqual(self.ok("batch", "show", "b").stdout, printed)
        tasks = self.ok("batch", "show", "b", "--json").json["tasks"]
        self.assertEqual([(task["name"], task["answer"]) for task in tasks][1], ("b/1", {"label": "request"}))
        self.ok("batch", "report", "b", "--out=b.html")
        self.assertIn("Ticket 2", (self.cwd / "b.html").read_text(encoding="utf-8"))
        self.ok("batch", "del", "b", "--sessions")
        self.assertEqual([name for name, data in self.home.files().items() if b"Ticket" in data], [])

    def test_the_list_reads_only_the_summary_of_a_large_batch(self):
        self.label(range(300), "--batch=b")

        for path in map(self.record_file, ("rows.*", "answers.*")):
            status = path.stat()
            path.write_bytes(b"?" * status.st_size)
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

        self.assertRegex(self.ok("batch", "list").stdout, r"\bb +completed .* 300 +300 +3900 ")

    def test_a_batch_is_either_a_map_or_tasks(self):
        self.label([0], "--batch=rows")
        self.ok("task", "--batch=tasks", "--answer-via=text", "--content=Hello")

        self.assert_refused("BATCH_MISMATCH", "task", "--batch=rows", "--content=Hello")
        self.assert_refused("BATCH_MISMATCH", "map", "-", PROMPT, "--batch=tasks", stdin=tickets([0]))
