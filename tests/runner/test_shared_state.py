"""Tasks share what they can, without one misleading another."""

import subprocess
import sys

from support import CliTestCase, submit

# Runs the CLI, and reports each slow step with whether the session was locked.
SPY = """
import glob, os, sys, threading
from batchcode import files
from batchcode.cli.main import main
from batchcode.agent import memory, worktree

def spy(owner, name):
    real = getattr(owner, name)
    def step(*args, **options):
        if threading.current_thread().name.endswith("(_work)"):
            locked = any(map(files.is_locked, glob.glob(os.environ["BATCHCODE_HOME"] + "/running/*.lock")))
            os.write(2, f"step {name} {locked}\\n".encode())
        return real(*args, **options)
    setattr(owner, name, step)

for owner, names in (
    (files, ["sync"]), (memory.Memory, ["search", "leave_note"]), (worktree.Checkout, ["_make", "save_patch"])
):
    for name in names:
        spy(owner, name)
sys.exit(main(sys.argv[1:]))
"""


class Batches(CliTestCase):
    def test_slow_steps_run_under_the_sessions_lock(self):
        subprocess.run(["git", "init", "-q", self.cwd], check=True, env=self.env)
        self.home.add_session("old")
        command = (sys.executable, "-S", "-c", SPY)
        tasks = [
            {"session": "old", "content": "a", "temperature": 0.5},
            {"content": "b", "memory": "notes"},
            {"content": "c", "worktree": True, "workdir": str(self.cwd)},
        ]

        result = self.batch(tasks, "--parallel=1", command=command)

        self.assertEqual(result.returncode, 0, result)
        steps = {line for line in result.stderr.splitlines() if line.startswith("step ")}
        names = ("sync", "search", "leave_note", "_make", "save_patch")
        self.assertEqual(steps, {f"step {name} True" for name in names})

    def test_schemas_that_python_takes_for_equal_are_each_sent_as_they_are(self):
        answers = {"number": 1, "truth": True}
        for name, answer in answers.items():
            self.provider.script_for(name, submit(answer))
        tasks = [{"content": name, "answer_schema": {"enum": [answer]}} for name, answer in answers.items()]

        self.assertEqual(self.batch(tasks, "--parallel=1").returncode, 0)

        self.assertIn(b'"enum":[1]', self.provider.requests[0].body)
        self.assertIn(b'"enum":[true]', self.provider.requests[1].body)
