"""Features that meet: memory under compaction, commands and artifacts, worktrees, the MCP server."""

import shutil
import subprocess
import unittest
from pathlib import Path

from support import CliTestCase, call, calls, http_error, say, submit
from support.mcp_host import Host

SHELL = "--tools=+exec_command"


def has_bwrap():
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    return shutil.which("bwrap") and not subprocess.run(trial, capture_output=True, check=False).returncode


def shell(command):
    return call("exec_command", command=command)


class MemoryUnderCompaction(CliTestCase):
    def test_recall_returns_the_notes_with_their_input(self):
        self.provider.script_for("staging port", submit("It is zebra 5433."))
        self.provider.script_for("go on", calls(call("recall", query="zebra"), call("recall", evt_id=1)))
        self.provider.script(say("A summary."))
        self.provider.script_for("check the staging port", submit("Checked."))
        self.provider.script_for("then rest", submit("Rested."))
        plan = """def main(batch):
            batch.open_tab(name="a", prompt="staging port")
            batch.run()
            batch.open_tab(name="b", prompts=["check the staging port", "then rest", "/compact", "go on"])"""

        self.ok("script", self.write("plan.py", plan), "--memory=ops")

        found, page, _ = self.provider.requests[-1].conversation.results
        self.assertEqual([match["evt_id"] for match in found["matches"]], [1])
        self.assertRegex(page["content"], r"(?s)^\[Background data.*zebra 5433.*\n\ncheck the staging port$")
        self.assertIn("summarised: 6 evts", self.ok("session", "get", "request", "b", "--explain").stdout)


@unittest.skipUnless(has_bwrap(), "needs a bubblewrap that works")
class Commands(CliTestCase):
    def test_what_a_command_removed_or_turned_into_a_link_is_no_artifact(self):
        outside = self.write("outside/file", "private")
        written = [
            call("write_file", path=name, content="x") for name in ("kept", "gone", "link", "dir/file")
        ]
        swap = f"rm -r gone link dir; ln -s {outside} link; ln -s {outside.parent} dir"

        result = self.run_scripts({"a": [calls(*written, shell(swap))]}, SHELL)

        workspace = self.home.session("a").workspace
        self.assertEqual([(workspace / name).read_text() for name in ("link", "dir/file")], ["private"] * 2)
        self.assertEqual(result.tasks["a"]["artifacts"], [str(workspace / "kept")])

    def test_the_servers_parallel_holds_for_the_commands_of_all_calls(self):
        shared = self.write("shared/file", "").parent
        alone = f"cd {shared} && mkdir taken && sleep 0.2 && rmdir taken"
        host = Host(self, SHELL, "--parallel=1", f'--write-roots=["{shared}"]')
        for name in "ab":
            self.provider.script_for(name, calls(shell(alone)))

        numbers = [host.begin("run_tasks", tasks=[{"content": name}]) for name in "ab"]

        self.assertEqual([host.document(number)["exit"] for number in numbers], [0, 0])
        told = [self.provider.requests_for(name)[-1].conversation.results[0] for name in "ab"]
        self.assertEqual([each["exit_code"] for each in told], [0, 0], told)


@unittest.skipUnless(shutil.which("git"), "needs git")
class Worktrees(CliTestCase):
    def setUp(self):
        super().setUp()
        self.file = self.write("repo/a.txt", "one\n")
        subprocess.run(["git", "init", "-q", "--template=", self.file.parent], env=self.env, check=True)
        self.flags = "--worktree", f"--workdir={self.file.parent}"

    def test_the_copy_stands_in_for_a_match_and_other_paths_of_the_users_are_pointed_to_it(self):
        other = str(self.write("repo/b.txt", "other"))
        made = [
            call("write_file", path=str(self.file), content="two\n"),
            call("read_file", path=str(self.file)),
            call("read_file", path=other),
            call("write_file", path=other, content="two\n"),
            call("read_file", path=str(self.file.parent / ".git/config")),
        ]
        self.provider.script(calls(*made))

        result = self.ok("task", f"--each={self.file}", "--content=Mend {path}", "--json", *self.flags)

        (task,) = result.json["tasks"]
        _, match, read, written, private, _ = self.provider.requests[-1].conversation.results
        self.assertEqual((match["content"], self.file.read_text()), ("two\n", "one\n"))
        self.assertIn("-one\n+two\n", Path(*task["artifacts"]).read_text())
        self.assertEqual((read["error"], written["error"]), ("READ_DENIED", "WRITE_DENIED"))
        for refusal in (read, written):
            self.assertIn(f"use {self.home.path}/worktrees/{task['sessionid']}/b.txt.", refusal["message"])
        self.assertNotIn("a copy", private["message"])

    def test_a_server_whose_tasks_could_have_no_worktree_does_not_start(self):
        self.assert_failed(self.batchcode("mcp", "--worktree"), "WORKTREE_UNAVAILABLE", 2)

    def test_a_patch_that_cannot_be_saved_does_not_hide_why_the_run_failed(self):
        self.write(self.home.add_session("a").workspace, "a file in the folder's place")
        self.provider.script(calls(call("write_file", path="b", content="new")), http_error(400))

        result = self.batchcode("task", "a", "--content=Write", *self.flags)

        self.assertEqual(result.codes("critical"), ["API_HTTP_ERROR"])
        self.assertIn("The changes are kept in", result.diagnostic("SAVE_FAILED"))
