"""The setting `confirm`: a listed tool runs only after a person's yes."""

import json
import signal
import sys
import unittest

from support import MODEL_KEY, REPO, CliTestCase, call, calls, say

from batchcode.tasks.events import Verdict
from batchcode.tools.diff import diff_of

QUESTION = r"Allow it\? .*:\n*\Z"


class Confirming(CliTestCase):
    def setUp(self):
        super().setUp()
        self.provider.default = say("Over.")
        self.file = self.write("cwd/a.txt", "one\ntwo\n")
        self.flags = (
            "--workdir=.",
            f'--write-roots=["{self.cwd}"]',
            "--tools=+edit_file",
            "--confirm=edit_file,write_file",
        )

    def edit(self, old, new):
        return calls(call("edit_file", path="a.txt", old=old, new=new))

    @property
    def told(self):
        return self.provider.requests[-1].conversation.results

    def test_with_no_one_to_ask_the_answer_is_no(self):
        peer = {
            "command": sys.executable,
            "args": ["-I", "-S", f"{REPO}/tests/support/mcp_peer.py", f"{self.root}/log"],
        }
        made = (
            call("write_file", path="a.txt", content=""),
            call("db__look"),
            call("read_file", path="a.txt"),
        )
        flags = (*self.flags[:3], "--confirm=write_file,db", f"--mcp-servers={json.dumps({'db': peer})}")

        told = self.feedback(made, *flags)

        self.assertEqual([each.get("error") for each in told], ["NOT_CONFIRMED", "NOT_CONFIRMED", None])
        self.assertEqual(self.file.read_text(), "one\ntwo\n")
        self.assert_failed(
            self.batchcode("task", "--content=?", flags[-1], "--confirm=db__lok"), "TOOL_UNAVAILABLE", 2
        )

    def test_ask_shows_the_diff_and_takes_no_with_a_reason_yes_and_always(self):
        self.provider.script(
            self.edit("one", "\x1b[2K1"), self.edit("one", "1"), self.edit("two", "2"), self.edit("2", "II")
        )
        terminal, running = self.at_terminal("ask", "--name=s", "Edit", *self.flags, size=(200, 80))
        terminal.type("y\r")  # typed ahead, so it answers nothing

        terminal.expect(r"^-one\n\+\\x1b\[2K1\n two$", QUESTION)
        terminal.enter("no, keep it plain", r"^\+1$", QUESTION)
        terminal.enter("yes if\ry", r"^\+2$", QUESTION)
        terminal.enter("always", "Over")

        self.assertEqual((running.finish().returncode, self.file.read_text()), (0, "1\nII\n"))
        self.assertIn("The reason: keep it plain", self.told[0]["message"])
        with self.subTest("always lasts for the session, while there is someone to ask"):
            self.provider.script(self.edit("1", "I"), say("Over."), self.edit("II", "2"))
            self.assertEqual(self.at_terminal("ask", "-c", "More")[1].finish().returncode, 0)
            self.ok("ask", "-c", "Unattended")
            self.assertEqual((self.file.read_text(), self.told[0]["error"]), ("I\nII\n", "NOT_CONFIRMED"))

    def test_a_yes_opens_no_path_and_ctrl_c_leaves_no_doubt_that_nothing_ran(self):
        outside = self.write("outside.txt", "secret")
        self.write("cwd/a.txt", f"one\n{MODEL_KEY}\n")
        self.provider.script(calls(call("write_file", path=str(outside), content="x")), self.edit("one", "1"))
        terminal, running = self.at_terminal("ask", "--name=s", "Edit", *self.flags)
        terminal.expect(r"^\+1\n \[key\]$", QUESTION, without="secret")

        self.assertEqual(running.signal(signal.SIGINT).returncode, 4)

        errors = [json.loads(each["content"])["error"] for each in self.home.session("s").values("tool")]
        self.assertEqual((errors, self.file.read_text()[:3]), (["WRITE_DENIED", "NOT_CONFIRMED"], "one"))


class Parts(unittest.TestCase):
    def test_only_a_bare_yes_is_one(self):
        typed = {" Y ": (True, "", False), "always.": (True, "", True), "N": (False, "", False), "": None}
        typed |= {
            "yes, but not that": None,
            "not now": (False, "not now", False),
            "a bad idea": (False, "a bad idea", False),
        }
        self.assertEqual({line: Verdict.typed(line) for line in typed}, typed)

    def test_a_diff_hides_no_change(self):
        self.assertIn("-a\n\\ No newline at end of file\n+a", diff_of("f", "a", "a\n"))
        self.assertTrue(diff_of("f", None, "a\rb\n").endswith("@@\n+a\rb"))
