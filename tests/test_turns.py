"""Tasks take turns, and share what they can, without one holding up or misleading another."""

import subprocess
import sys
import threading
import unittest
from unittest import mock

from support import PATIENCE, CliTestCase, submit

from batchcode.net.leash import Leash, Watch, Watchdog

# Runs the CLI, and reports each slow step with whether its thread had the turn and the session was locked.
SPY = """
import glob, os, sys, threading
from batchcode import files
from batchcode.cli.main import main
from batchcode.net.leash import Leash
from batchcode.runner import memory, worktree

local, take = threading.local(), Leash.take_turn
def take_turn(leash):
    local.leash = leash
    take(leash)
Leash.take_turn = take_turn

def spy(owner, name):
    real = getattr(owner, name)
    def step(*args, **options):
        if threading.current_thread().name.endswith("(_work)"):
            turn = getattr(getattr(local, "leash", None), "_turn_token", None) is not None
            locked = any(map(files.is_locked, glob.glob(os.environ["BATCHCODE_HOME"] + "/running/*.lock")))
            os.write(2, f"step {name} {turn} {locked}\\n".encode())
        return real(*args, **options)
    setattr(owner, name, step)

for owner, names in (
    (files, ["sync"]), (memory.Memory, ["search", "leave_note"]), (worktree.Checkout, ["_make", "save_patch"])
):
    for name in names:
        spy(owner, name)
sys.exit(main(sys.argv[1:]))
"""


class Turns(unittest.TestCase):
    def test_a_stuck_turn_passes_on_and_its_late_end_does_not_end_the_next(self):
        watchdog = Watchdog()
        watchdog.start()
        stuck, waiting = Leash(watchdog, 60), Leash(watchdog, 60)
        stuck.take_turn()
        thread = threading.Thread(target=lambda: (waiting.take_turn(), watchdog.close()), daemon=True)
        thread.start()
        thread.join(PATIENCE)

        self.assertFalse(thread.is_alive())
        stuck.end_turn()
        self.assertTrue(watchdog._turn.locked())

    def test_the_wait_for_a_turn_is_not_a_stall_of_the_server(self):
        with mock.patch("batchcode.net.leash.time") as clock:
            clock.monotonic.return_value = 0
            leash, due_meanwhile = Leash(Watchdog(), 60), []
            watch = Watch(leash, 5)

            def wait_long():
                due_meanwhile.append(watch.due)
                clock.monotonic.return_value = 22

            clock.monotonic.return_value, leash.take_turn = 2, wait_long
            watch.take_turn()

        self.assertEqual((due_meanwhile, watch.due), ([60], 25))


class Batches(CliTestCase):
    def test_slow_steps_run_under_the_sessions_lock_and_outside_the_turn(self):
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
        self.assertEqual(steps, {f"step {name} False True" for name in names})

    def test_schemas_that_python_takes_for_equal_are_each_sent_as_they_are(self):
        answers = {"number": 1, "truth": True}
        for name, answer in answers.items():
            self.provider.script_for(name, submit(answer))
        tasks = [{"content": name, "answer_schema": {"enum": [answer]}} for name, answer in answers.items()]

        self.assertEqual(self.batch(tasks, "--parallel=1").returncode, 0)

        self.assertIn(b'"enum":[1]', self.provider.requests[0].body)
        self.assertIn(b'"enum":[true]', self.provider.requests[1].body)
