"""`batchcode ask`: the answer alone, as it arrives."""

import os
import signal
import subprocess
import unittest
from unittest import mock

from support import (
    CliTestCase,
    anthropic,
    call,
    calls,
    chat,
    cut,
    http_error,
    responses,
    say,
    sse,
    stall,
    submit,
)
from support.documents import png
from support.in_process import InProcessCase

from batchcode.cli import terminal
from batchcode.cli.render.answer import AnswerPrinter


class Case(InProcessCase):
    def setUp(self):
        super().setUp()
        self.provider.default = say("Fine.")

    def batchcode(self, *args, **options):
        if args[0] == "ask":  # it reads the process's own stdin
            return CliTestCase.batchcode(self, *args, **options)
        return super().batchcode(*args, **options)

    @property
    def asked(self):
        return self.provider.requests[-1].conversation


class Answers(Case):
    def test_it_prints_the_answer_alone_and_continues_a_conversation(self):
        self.provider.script(http_error(429, headers={"retry-after": "0"}), say("\n Blue \x1b[1m\n\n"))

        first = self.ok("ask", "--name=sky", "Why", "so?")
        self.assertEqual((first.stdout, first.stderr), ("Blue \x1b[1m\n", ""))
        self.assertEqual((self.asked.tools, self.asked.system, self.asked.prompts), ({}, "", ["Why so?"]))

        self.ok("task", "--content=Not a conversation")
        self.ok("ask", "-c", "And then?")
        self.assertEqual(self.asked.prompts, ["Why so?", "And then?"])
        self.assertEqual(len(self.ok("batch", "list", "--json").json), 1)

    def test_a_session_of_task_keeps_its_settings_and_prints_what_it_submits(self):
        session = self.home.add_session("pilot", conf={"temperature": 0.5})
        self.provider.script(submit("42", text="A remark"), say("Done"))

        self.assertEqual(self.ok("ask", "--session=pilot", "Add").stdout, "42\n")
        self.assertEqual(session.conf, {"temperature": 0.5})

    def test_a_workdir_brings_tools_and_a_pipe_gets_no_remark(self):
        self.write("cwd/a.md", "42")
        self.ok("ask", "--tools=+read_file", "Hello")
        self.assertEqual(list(self.asked.tools), ["read_file"])
        self.ok("ask", "-c", "--tools=-read_file", "Hello")
        self.assertEqual(self.asked.tools, {})
        self.ok("ask", "Hello")
        self.provider.script(
            calls(call("read_file", path="a.md"), call("read_file", path="b"), text="I will look.")
        )

        result = self.ok("ask", "-c", "--workdir=.", "Read it")

        self.assertEqual(
            (result.stdout, result.stderr, self.asked.results[0]["content"]), ("Fine.\n", "", "42")
        )

    def test_a_terminal_sees_remarks_and_calls_but_no_escape_code(self):
        self.provider.script(calls(call("list_directory", path=".\x1b[2J"), text="I will\x1b[2J look."))
        self.provider.script(sse(*(chat.chunk({"content": each}) for each in "Fi\x1b[1mne."), "[DONE]"))
        screen, running = self.at_terminal("ask", "--workdir=.", "List it")

        screen.expect(r"I will look\.\n→ list_directory \.\\x1b\[2J\n\nFine\.\nwarning/TOOL_FAILED")
        self.assertEqual((running.finish().returncode, "\x1b" in screen.output), (0, False))

    def test_a_typed_answer_is_printed_only_when_it_is_valid(self):
        self.provider.script(say('{"label":"wasp"}'), say('{"label":"bug"}'))
        self.assertEqual(self.ok("ask", "--labels=bug,other", "Which?").stdout, "bug\n")
        self.assertIn('"bug"|"other"', self.asked.prompts[0])

        self.provider.script(say('{"total":3}'))
        self.assertEqual(
            self.ok("ask", "--extract=total:number", "--json", "?").json["tasks"][0]["answer"], {"total": 3}
        )

        failed = self.batchcode("ask", "--extract=total:number", "?")
        self.assert_failed(failed, "ANSWER_INVALID", 1)
        self.assertEqual(failed.stdout, "")

    def test_bad_input_is_refused_before_any_session_is_made(self):
        self.add_profile("keyless", api_key="")
        self.assertIn(
            "batchcode onboard",
            self.assert_refused("MISSING_API_KEY", "ask", "?", "--modelconf=keyless").stderr,
        )
        self.assert_refused("MISSING_CONTENT", "ask")
        self.home.add_session("taken")
        self.assert_refused("TARGET_EXISTS", "ask", "--name=taken", "?")
        self.assertIn(
            "flag -m is unknown", self.assert_refused("INVALID_ARGUMENT", "ask", "-m", "big", "?").stderr
        )
        self.assert_refused("NOT_FOUND", "ask", "-c", "?")
        self.assert_refused("INPUT_CONFLICT", "ask", "-c", "--session=a", "?")
        self.assert_refused("TOOL_UNAVAILABLE", "ask", "--confirm=exec_comand", "?")


class EarlyEnds(Case):
    def test_a_stream_that_is_cut_after_text_is_not_retried_in_any_protocol(self):
        for url in (self.provider.url, *map(self.provider.url_for, (anthropic, responses))):
            with self.subTest(url):
                self.provider.script(cut(say("abcdefghijkl"), after="ghi"))
                before = len(self.provider.requests)

                result = self.batchcode("ask", f"--url={url}", "?")

                self.assert_failed(result, "STREAM_INTERRUPTED", 1)
                self.assertEqual((result.stdout, len(self.provider.requests) - before), ("abcdef\n", 1))

    def test_ctrl_c_keeps_the_text_that_has_come(self):
        self.provider.script(stall(say("abcdefghijkl"), after="ghi"))
        running = self.start("ask", "--name=s", "?")
        self.assertEqual(os.read(running.process.stdout.fileno(), 99), b"abcdef")

        result = running.signal(signal.SIGINT)

        self.assertEqual((result.stdout, result.returncode), ("\n", 4))
        self.assertEqual(self.home.session("s").values("assistant_content"), ["abcdef"])
        self.assertEqual(self.ok("ask", "-c", "Again").stderr, "")

    def test_the_run_stops_quietly_when_its_reader_has_gone(self):
        self.provider.script(stall(say("abcdefghijkl"), after="ghi"))
        reading, writing = os.pipe()
        os.close(reading)
        self.addCleanup(os.close, writing)

        self.assertEqual(self.batchcode("ask", "?", stdout=writing), (0, "", ""))


class Pipes(Case):
    def test_piped_input_goes_ahead_of_the_prompt_or_is_the_prompt(self):
        self.ok("ask", "Review this", stdin="- a\r\n+ é".encode("utf-16"))
        self.assertEqual(self.asked.prompt, '<file path="stdin">\n- a\n+ é\n</file>\n\nReview this')
        self.ok("ask", stdin="Just this")
        self.assertEqual(self.asked.prompt, "Just this")
        self.ok("ask", "What is it?", stdin=png(2, 2))
        self.assertEqual(self.asked.media, [("image/png", png(2, 2))])

    def test_a_silent_pipe_is_given_up_unless_it_is_awaited_and_late_input_fails(self):
        self.provider.script_for("late", stall())
        awaited, idle, late = (
            self.start("ask", *words, stdin=subprocess.PIPE)
            for words in (["awaited", "-"], ["idle"], ["late"])
        )
        self.provider.wait_for_requests(2)
        for running in (late, awaited):
            running.process.stdin.write(b"data")
            running.process.stdin.flush()
        for running in (idle, late):
            running.process.wait(30)

        given_up = idle.finish()
        self.assertEqual((*given_up[:2], given_up.codes("warning")), (0, "Fine.\n", ["STDIN_SILENT"]))
        self.assert_failed(late.finish(), "STDIN_LATE", 1)
        self.assertEqual(awaited.finish(), (0, "Fine.\n", ""))
        self.assertIn("data", self.asked.prompt)


class Printing(unittest.TestCase):
    def test_what_a_terminal_shows_does_not_depend_on_where_the_stream_is_cut(self):
        text = " a\x1b[31mb\x1b]0;title\x07c\x1b]8;;x\x1b\\d \n\x9b2Je\n"
        for at in range(len(text)):
            with mock.patch("os.isatty", return_value=True), mock.patch.object(terminal, "write") as write:
                printer = AnswerPrinter()
                printer.show(text[:at])
                printer.show(text)
                printer.finish(text.strip())
            self.assertEqual("".join(each.args[0] for each in write.call_args_list), "abcd \ne\n", at)
