"""`batchcode mcp` when its tasks run commands or work in worktrees."""

import shutil
import unittest

from support import CliTestCase, call, calls
from support.mcp_host import Host
from support.sandboxes import missing


class ServerTools(CliTestCase):
    def test_the_servers_parallel_holds_for_the_commands_of_all_calls(self):
        if reason := missing("bwrap"):
            self.skipTest(reason)
        shared = self.write("shared/file", "").parent
        alone = f"cd {shared} && mkdir taken && sleep 0.2 && rmdir taken"
        host = Host(self, "--tools=+exec_command", "--parallel=1", f'--write-roots=["{shared}"]')
        for name in "ab":
            self.provider.script_for(name, calls(call("exec_command", command=alone)))

        numbers = [host.begin("run_tasks", tasks=[{"content": name}]) for name in "ab"]

        self.assertEqual([host.document(number)["exit"] for number in numbers], [0, 0])
        told = [self.provider.requests_for(name)[-1].conversation.results[0] for name in "ab"]
        self.assertEqual([each["exit_code"] for each in told], [0, 0], told)

    @unittest.skipUnless(shutil.which("git"), "needs git")
    def test_a_server_whose_tasks_could_have_no_worktree_does_not_start(self):
        self.assert_failed(self.batchcode("mcp", "--worktree"), "WORKTREE_UNAVAILABLE", 2)
