"""What `task` prints: the plain lines, the traces and the JSON document."""

import json
import os
import re
import subprocess

from support import CliTestCase, Usage, call, calls, http_error, say, submit

COARSE_NOTICE = "Tool call records are hidden"
FINE_NOTICE = "[tool feedbacks are hidden in stderr]"


def timeless(text):
    return re.sub(r"elapsed \d+\.\ds", "elapsed T", text)


def unsubmitted(name, first, last):
    span = f"evt_start={first}, evt_end={last}"
    cause = "Returned last complete content"
    return f"warning/NO_SUBMISSION: session={name} {cause}; {span}"


class PlainOutput(CliTestCase):
    def script_a_report(self):
        self.home.select("deepseek-flash", "tavily")  # which takes its reasoning back, so nothing warns
        self.write("inbox/doc.md", "FILE BODY")
        self.provider.script_for(
            "research",
            calls(call("read_file", path="../inbox/doc.md"), text="Reading first.", reasoning="THOUGHTS"),
            calls(call("write_file", path="report.md", content="REPORT BODY")),
            submit("The conclusion.\nSecond line."),
            say("All done."),
        )

    def test_a_batch_prints_exactly_the_documented_lines(self):
        self.script_a_report()
        self.provider.script_for("verify", say("A direct reply"))
        tasks = [{"name": name, "content": name} for name in ("research", "verify")]

        result = self.ok("task", "--tasks-stdin", stdin=tasks)

        research, verify = self.home.session("research"), self.home.session("verify")
        self.assertEqual(
            timeless(result.stdout),
            "[task 2/2 done, max_elapsed T]\n"
            "\n"
            f"research/status: completed, sessionid={research.id}, elapsed T, submitted=true\n"
            "research/session: created\n"
            "research/input: msg_id=1, evt_id=1\n"
            "research/answer: The conclusion.\nSecond line.\n"
            f"research/artifact: {research.workspace}/report.md\n"
            "\n"
            f"verify/status: completed, sessionid={verify.id}, elapsed T, submitted=false\n"
            "verify/session: created\n"
            "verify/input: msg_id=1, evt_id=1\n"
            "verify/answer: A direct reply\n",
        )
        self.assertEqual(
            result.stderr.splitlines(),
            ["[critical 0, warning 1]", unsubmitted("verify", 1, 2), COARSE_NOTICE],
        )

    def test_full_answers_add_the_runs_visible_statements_and_nothing_else(self):
        self.script_a_report()
        self.provider.script_for("again", say("Only a remark."))

        first = self.ok(
            "task", "--name=r", "--content=research", "--answer=full", "--modelconf=deepseek-flash"
        )
        second = self.ok("task", "r", "--content=again")

        ids = {
            event["value"]: event["evt_id"]
            for event in self.home.session("r").ctx["events"]
            if "content" in event["kind"]
        }
        self.assertIn(
            "r/input: msg_id=1, evt_id=1\n"
            f"r/evt/{ids['Reading first.']}: Reading first.\n"
            f"r/evt/{ids['All done.']}: All done.\n"
            "r/answer: The conclusion.\n",
            first.stdout,
        )
        self.assertNotRegex(first.stdout, "THOUGHTS|FILE BODY|REPORT BODY")
        self.assertEqual(first.stderr, f"[critical 0, warning 0]\n{COARSE_NOTICE}\n")
        self.assertEqual(
            second.stdout.splitlines()[3:],
            [
                f"r/input: msg_id=9, evt_id={ids['again']}",
                f"r/evt/{ids['Only a remark.']}: Only a remark.",
                "r/answer: Only a remark.",
            ],
        )

    def test_fine_traces_show_short_locating_arguments_of_fine_tasks_only(self):
        self.script_a_report()
        self.provider.script_for("long", calls(call("web_search", query="q" * 300)))
        tasks = [{"name": name, "content": name, "granularity": "fine"} for name in ("research", "long")]

        result = self.ok("task", "--tasks-stdin", stdin=[{"name": "coarse", "content": "coarse"}, *tasks])

        ids = [
            each["evt_id"]
            for each in self.home.session("research").ctx["events"]
            if each["kind"] == "tool_call"
        ]
        lines = result.stderr.splitlines()
        self.assertEqual(
            lines[:5],
            [
                "[critical 0, warning 0]",
                FINE_NOTICE,
                f'research/evt/{ids[0]}: read_file: {{"path":"../inbox/doc.md"}}',
                f'research/evt/{ids[1]}: write_file: {{"path":"report.md"}}',
                f'research/evt/{ids[2]}: submit_answer: {{"answer":"[submission body hidden]"}}',
            ],
        )
        self.assertEqual(len(lines), 7)
        self.assertEqual(len(json.loads(lines[5].removeprefix("long/evt/2: web_search: "))["query"]), 200)
        self.assertNotIn("/evt/", result.stdout)

    def test_a_task_without_a_session_still_gets_a_block(self):
        result = self.batchcode("task", "nobody", "--content=hi")

        self.assert_failed(result, "NOT_FOUND", 2)
        self.assertRegex(
            result.stdout, r"\A\[task 1/1 done, .*\]\n\nnobody/status: failed, sessionid=unresolved, .*\n\Z"
        )
        self.assertRegex(result.stderr, r"\A\[critical 1, warning 0\]\ncritical/NOT_FOUND: .*session=nobody ")
        self.assertEqual(self.home.names, {})

    def test_an_answer_survives_a_provider_failure_without_hiding_it(self):
        self.provider.script(submit("42"), http_error(400, "First line.\ncritical/FAKE: second line."))

        result = self.batchcode("task", "--name=sum", "--content=Add 40 and 2")

        self.assertRegex(result.stdout, r"sum/status: failed, .*submitted=true\n")
        self.assertIn("sum/answer: 42\n", result.stdout)
        self.assertEqual((result.returncode, result.codes("critical")), (1, ["API_HTTP_ERROR"]))
        self.assertRegex(
            result.diagnostic("API_HTTP_ERROR"), "http_status=400 .*session=sum .*First.*second line"
        )

    def test_pipes_are_raw_utf8_whatever_the_locale(self):
        text = "naïve 中文 \x1b[31mred\x1b[0m </answer>"
        ascii_only = {"LC_ALL": "POSIX", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}

        piped = self.ok("task", "--name=名", "--content-stdin", stdin=text, env=ascii_only)

        self.assertIn(f"名/answer: echo: {text}\n", piped.stdout)
        self.assertEqual(list(self.home.names), ["名"])

    def test_a_terminal_gets_no_escape_sequence_from_the_model(self):
        self.provider.script(submit("plain \x1b[2Jtext\x1b]0;title\x07 \x9b31mend"))

        _, shown = self.on_terminal("stdout", "task", "--content=hi", env={"NO_COLOR": "1"})

        self.assertRegex(shown, "plain .*text.*end")
        self.assertNotRegex(shown, "[\x1b\x07\x9b]")

    def test_a_reader_that_stops_early_causes_no_complaint(self):
        self.provider.script(submit("line\n" * 50_000))
        self.home.update_profile("mock", extra_body={f"field{index}": index for index in range(8000)})
        for args, stderr in (
            (("gconf", "get", "mock"), ""),
            (("task", "--content=hi"), f"[critical 0, warning 0]\n{COARSE_NOTICE}\n"),
        ):
            with subprocess.Popen(["head", "-1"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as head:
                result = self.batchcode(*args, stdout=head.stdin)
                self.assertEqual(head.communicate()[0].count(b"\n"), 1)
            self.assertIn(result.stderr, ("", stderr))

    def test_a_reader_that_has_already_gone_causes_no_complaint_at_the_final_flush(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)

        for args in (("gconf", "get", "mock"), ("--help",)):
            self.assertEqual(self.batchcode(*args, stdout=writer).stderr, "")


class JsonOutput(CliTestCase):
    def test_the_document_describes_each_task_and_sums_usage(self):
        forgery = 'x\n\nbad/status: completed\n"}]}'
        write = call("write_file", path="out/a.txt", content="a")

        result = self.run_scripts(
            {
                "good": [
                    calls(write, write, usage=Usage(100, 0, 5)),
                    submit(forgery, usage=Usage(200, 90, 7)),
                ],
                "forgetful": [say("Just text.")],
                "bad": [http_error(400, "No such thing.")],
            }
        )

        good, forgetful, bad = result.json["tasks"]
        session = self.home.session("good")
        expected = {
            "index": 0,
            "name": "good",
            "sessionid": session.id,
            "status": "completed",
            "submitted": True,
            "answer": forgery,
            "artifacts": [f"{session.workspace}/out/a.txt"],
            "warnings": [],
            "error": None,
        }
        self.assertEqual({key: good[key] for key in expected}, expected)
        self.assertIsInstance(good["elapsed"], float)
        self.assertEqual(
            [tokens(good), tokens(bad), tokens(result.json)], [(310, 94, 15), (0, 0, 0), (320, 98, 18)]
        )
        self.assertEqual(
            (forgetful["index"], forgetful["submitted"], forgetful["answer"]), (1, False, "Just text.")
        )
        self.assertIn("NO_SUBMISSION", json.dumps(forgetful["warnings"]))
        self.assertEqual((bad["index"], bad["status"], bad["answer"]), (2, "failed", None))
        self.assertEqual(set(bad["error"]), {"code", "message"})
        self.assertIn("No such thing.", bad["error"]["message"])
        self.assertEqual((result.json["exit"], result.returncode), (1, 1))

    def test_refused_input_is_a_document_too(self):
        for code, args in (
            ("INVALID_JSON", ["--task={"]),
            ("INVALID_ARGUMENT", ["--content=hi", "--no-such-flag"]),
            ("INVALID_CONFIG", ["--content=hi", "--temperature=9"]),
        ):
            with self.subTest(code):
                result = self.batchcode("task", *args, "--json")

                document = result.json
                self.assertEqual((document["tasks"], document["error"]["code"]), ([], code))
                self.assertEqual((document["exit"], result.returncode), (2, 2))
                self.assertTrue(document["error"]["message"])


def tokens(holder):
    return tuple(holder["usage"][f"{kind}_tokens"] for kind in ("input", "cached", "output"))
