"""What `task` accepts, and how it refuses the rest before anything is created."""

import json
import os
import pty

from support import CliTestCase

GOOD = {"name": "good", "content": "fine"}
MIB = 1024 * 1024


class BadInput(CliTestCase):
    def test_only_a_near_word_is_suggested(self):
        for flag in ("--sample", "--repeat", "--quiet", "--count", "--all"):
            self.assertNotIn("Did you mean", self.batchcode("task", flag).stderr)
        for words, meant in (
            ("task --modleconf", "--modelconf"),
            ("task --paralel", "--parallel"),
            ("task --temp", "--temperature"),
            ("sesion", "session"),
            ("session gte", "get"),
        ):
            self.assertIn(f"Did you mean {meant}?", self.batchcode(*words.split()).stderr)

    def refuse_batch(self, code, tasks):
        return self.assert_refused(code, "task", "--tasks-stdin", stdin=tasks).diagnostic(code)

    def test_malformed_json_is_refused_with_its_line_and_column(self):
        line = self.refuse_batch("INVALID_JSON", '[\n {"content": "a"},\n {"content" "b"}\n]')

        self.assertRegex(line, r"line\W+3\b.*column\W+13\b")

    def test_json_that_other_parsers_would_read_differently_is_refused(self):
        for text in ('[{"content":"a","content":"b"}]', '[{"content":"a","temperature":NaN}]'):
            with self.subTest(text):
                self.refuse_batch("INVALID_JSON", text)

    def test_an_unknown_key_flag_or_command_is_refused_with_the_nearest_valid_one(self):
        self.assertIn(
            "fork_from", self.refuse_batch("INVALID_TASK", [GOOD, {"content": "a", "forkfrom": "b"}])
        )
        for args, nearest in (
            (("task", "--content=hi", "--temprature=1"), "--temperature"),
            (("task", "--content=hi", "--granul=fine"), "--granularity"),
            (("tsak",), "task"),
        ):
            with self.subTest(args):
                self.assertIn(nearest, self.assert_refused("INVALID_ARGUMENT", *args).stderr)

    def test_one_bad_task_refuses_the_whole_batch(self):
        for code, task in (
            ("INVALID_TASK", "just text"),
            ("MISSING_CONTENT", {"content": " \n"}),
            ("INVALID_NAME", {"content": "a", "name": "a/b"}),
            ("INVALID_NAME", {"content": "a", "name": "s_" + "a" * 32}),
            ("INVALID_REF", {"content": "a", "session": ""}),
            ("INVALID_CONFIG", {"content": "a", "temperature": "hot"}),
            ("BATCH_ONLY", {"content": "a", "parallel": 2}),
        ):
            with self.subTest(task):
                self.refuse_batch(code, [GOOD, task])

    def test_a_batch_must_be_a_nonempty_array(self):
        self.refuse_batch("INVALID_TASKS", [])

    def test_input_forms_cannot_be_mixed_or_left_out(self):
        task = f"--task={json.dumps(GOOD)}"
        for code, args in (
            ("INPUT_CONFLICT", (task, "--content=b")),
            ("INPUT_CONFLICT", (task, "--name=b")),
            ("INPUT_CONFLICT", (task, "--tasks-stdin")),
            ("INPUT_CONFLICT", ("--content=a", "--content-stdin")),
            ("MISSING_CONTENT", ("--name=a",)),
        ):
            with self.subTest(args):
                self.assert_refused(code, "task", *args, stdin=[GOOD])

    def test_values_of_the_wrong_type_or_encoding_are_refused_with_a_code(self):
        for text in (
            b'[{"content":["a"]}]',
            b'[{"content":"a","name":7}]',
            b'[{"content":"a","attach":[7]}]',
            b'[{"content":"a","session":"x","fork_from":"y"}]',
            b'[{"content":"\x81"}]',
        ):
            with self.subTest(text):
                result = self.batchcode("task", "--tasks-stdin", "--json", stdin=text)
                self.assertEqual((result.json["tasks"], result.returncode), ([], 2))
        self.assertEqual(self.home.names, {})

    def test_input_past_a_limit_is_refused_and_the_limit_named(self):
        deep = '[{"content":"a","extra_body":{"x":%s}}]'
        for text, limit in (
            ("[" + ",".join(['{"content":"a"}'] * 100_001) + "]", "100,?000"),
            (json.dumps([GOOD, {"content": "é" * (8 * MIB + 1)}], ensure_ascii=False), "16 MiB"),
            (deep % ("[" * 101 + "]" * 101), r"\b100\b"),
            (deep % ("[" * 200_000 + "]" * 200_000), r"\b100\b"),
        ):
            with self.subTest(limit):
                files = self.home.files()
                result = self.batchcode("task", "--tasks-stdin", stdin=text)
                self.assertEqual((result.returncode, result.stdout, self.home.files()), (2, "", files))
                self.assertRegex(result.stderr, f"critical/.*{limit}")

    def test_input_that_would_be_dropped_or_cannot_be_stored_is_refused(self):
        self.assert_refused("INPUT_CONFLICT", "task", "--content=first", "--content=second")
        self.assert_refused("INVALID_TASK", "task", '--task={"content":"a","attach":""}')
        self.assert_refused("INVALID_CONFIG", "task", '--task={"content":"a","workdir":"\\ud800"}')


class RepeatedFlags(CliTestCase):
    def assert_warned(self, result, counts):
        self.assertEqual(result.codes("warning").count("FLAG_REPEATED"), 1, result)
        self.assertEqual([line for line in result.stderr.splitlines() if "[critical" in line], [counts])

    def test_the_last_value_wins_and_none_is_shown(self):
        self.secrets.add("first-key")
        flags = ("--modelconf=mock", "--modelconf", "deepseek-flash", "--unset=top_p", "--unset=stream")
        self.assert_warned(self.ok("task", "--content=Hi", *flags), "[critical 0, warning 1]")
        self.assertEqual(self.provider.requests[0].conversation.model, "deepseek-flash")

        result = self.ok("gconf", "set", "mock", "--api-key=first-key", "--api_key", "second-key")
        self.assert_warned(result, "[critical 0, warning 1]")
        self.assertNotIn("second-key", result.stderr)

    def test_the_warning_is_counted_with_the_rest_however_the_command_ends(self):
        task = ("task", "--content=Hi", "--top-p=1", "--top_p=0.5")
        self.assert_warned(self.batchcode(*task, "--temperature=9"), "[critical 1, warning 1]")
        for flag in ("--dry-run", "--json", "--out=out.csv", "--detach"):
            with self.subTest(flag):
                self.assert_warned(self.ok(*task, flag), "[critical 0, warning 1]")
        self.ok("batch", "wait", "last")

    def test_the_words_of_a_script_are_not_flags(self):
        self.write("cwd/plan.py", "def main(batch): pass")
        result = self.ok("script", "plan.py", "--dry-run", "--batch=a", "--", "--batch=b")
        self.assertEqual(result.stderr, "")


class StandardInput(CliTestCase):
    def test_a_pipe_that_never_closes_is_not_read_unless_a_flag_asks(self):
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        os.write(writer, b"for the next command")

        result = self.start("task", "--name=a", "--content=hi", stdin=reader).finish()

        os.close(writer)
        self.assertIn("a/answer: echo: hi\n", result.stdout)
        self.assertEqual(os.read(reader, 100), b"for the next command")

    def test_a_terminal_is_never_waited_on(self):
        keyboard, terminal = pty.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, terminal)

        for args in (
            ("task", "--tasks-stdin"),
            ("task", "--content-stdin"),
            ("gconf", "add", "x", "--heredoc"),
        ):
            self.assert_failed(self.start(*args, stdin=terminal).finish(), "STDIN_REQUIRED", 2)

    def test_json_may_have_a_bom_and_crlf_and_brackets_in_text_are_not_nesting(self):
        text = '\ufeff[\r\n{"name":"a","content":"' + "[" * 200 + '"}\r\n]\r\n'
        self.write(
            "home/model/mock.txt",
            "\ufeff" + json.dumps(self.home.profile("mock"), indent=1).replace("\n", "\r\n"),
        )

        self.assertEqual(self.batch(text).tasks["a"]["answer"], "echo: " + "[" * 200)


class Attachments(CliTestCase):
    def test_the_hint_for_a_file_that_is_not_text_fits_what_it_is(self):
        for data, hint in (
            (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "picture"),
            (b"\xff\xd8\xff\xe0\0\x10JFIF", "picture"),
            (b"\0\0\0\x18ftypheic", "picture"),
            (b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n", "broken PDF"),
            (b"PK\x03\x04\x14\0", "damaged Office or ZIP"),
            (b"\x1f\x8b\x08\0", "gunzip"),
            (b"\x7fELF\x02\x01\x01\0", "Convert it to text first."),
        ):
            self.write("cwd/file", data)
            said = self.assert_refused("UNSUPPORTED_FILE", "task", "--content=Read", "--attach=file").stderr
            self.assertIn(hint, said)
        self.write("cwd/file", "GIF89a is a format, and a PDF starts with %PDF-1.1.\n")
        self.ok("task", "--content=Read", "--attach=file", "--dry-run")

    def test_empty_and_blank_ones_get_a_warning_on_their_tasks(self):
        for name, text in (("empty", ""), ("blank", "\ufeff \r\n\t"), ("full", "\n</file>\n")):
            self.write(f"cwd/{name}", text)
        tasks = [{"content": "Read", "attach": [name]} for name in ("empty", "blank", "full")]

        result = self.batch(tasks)
        dry = self.ok("task", "--each=*", "--attach={name}", "--content=Read", "--dry-run")

        said = [[each["message"].split()[2] for each in task["warnings"]] for task in result.json["tasks"]]
        self.assertEqual(
            (said, result.codes("warning")), ([["empty"], ["blank"], []], ["EMPTY_ATTACHMENT"] * 2)
        )
        self.assertIn("count=2 ", dry.diagnostic("EMPTY_ATTACHMENT"))

    def test_files_go_ahead_of_the_content_in_order_and_are_not_a_setting(self):
        self.write("cwd/first.txt", "FIRST é")
        second = self.write("elsewhere/second.txt", "SECOND")

        self.ok("task", "--name=a", "--attach=first.txt", f"--attach={second}", "--content=QUESTION")
        second.unlink()
        self.batch([{"session": "a", "content": "later"}, {"content": "BATCHED", "attach": ["first.txt"]}])

        earlier, later = self.provider.requests_for("later")[0].conversation.prompts
        self.assertRegex(earlier, r"(?s)FIRST é.*SECOND.*QUESTION\Z")
        self.assertEqual((later, self.home.session("a").conf), ("later", {}))
        prompts = [request.conversation.prompt for request in self.provider.requests]
        self.assertRegex(next(prompt for prompt in prompts if "BATCHED" in prompt), r"(?s)FIRST é.*BATCHED\Z")

    def test_a_file_that_is_absent_too_large_or_not_text_stops_the_call_before_anything_runs(self):
        self.write("cwd/image.png", b"\x89PNG\r\n\x1a\n\x00\x00")
        self.write("cwd/zeros.bin", b"a\x00b\x00\x00\x00")
        self.write("cwd/half.txt", "a" * (8 * MIB + 1))
        self.write("cwd/folder/a.txt", "a")
        for names, told in (
            (["absent.txt"], "absent.txt"),
            (["image.png"], "image.png"),
            (["zeros.bin"], "zeros.bin"),
            (["folder"], "folder"),
            (["half.txt", "half.txt"], "16 MiB"),
        ):
            with self.subTest(names):
                result = self.batch([GOOD, {"content": "a", "attach": names}])
                self.assertEqual((result.returncode, result.json["tasks"]), (2, []))
                self.assertIn(told, result.json["error"]["message"])
        self.assertEqual((self.home.names, self.provider.requests), ({}, []))


class Help(CliTestCase):
    def test_the_bare_command_and_help_say_how_to_start(self):
        bare = self.batchcode()

        self.assertIn("batchcode task", bare.stdout + bare.stderr)
        self.assertRegex(self.ok("task", "--help").stdout, "(?s)batchcode task .*--tasks-stdin")
        self.assertEqual(self.ok("--version").stdout, "0.5.0\n")
