"""self-check finds damage, and passes on whatever a kill can leave."""

import json
import os
import shutil
import sys
from unittest import mock

from support import CliTestCase, submit
from support.home import make_ctx, user_evt

from batchcode import __version__
from batchcode.home import Home
from batchcode.maintenance.self_check import check_home

READY = f"batchcode/status: ready, version {__version__}, offline check\n"
# Runs the CLI, and keeps a copy of the home as a kill would leave it before each change, and halfway through a write.
COPYING = """
import os, sys, threading
from batchcode.cli.main import run
home, copies, lock = os.environ["BATCHCODE_HOME"], sys.argv.pop(1), threading.Lock()
log = open(copies, "a")
def keep():
    paths = [f"{folder}/{name}" for folder, _, names in os.walk(home) for name in names]
    state = {path[len(home) + 1:]: open(path, encoding="latin-1").read() for path in paths}
    print(__import__("json").dumps(state), file=log, flush=True)
def watch(name):
    real = getattr(os, name)
    def change(*arguments, **options):
        with lock:
            keep()
            if name != "write":
                return real(*arguments, **options)
            written = real(arguments[0], arguments[1][:len(arguments[1]) // 2])
            keep()
            return written + real(arguments[0], arguments[1][written:])
    setattr(os, name, change)
for name in ("write", "replace", "unlink"):
    watch(name)
run()
"""


class SelfCheck(CliTestCase):
    def test_a_sound_home_is_ready_without_a_key_a_request_or_a_change(self):
        self.home.update_profile("mock", api_key="")
        self.home.add_session("old", make_ctx([user_evt("hi")]))
        before = self.home.files()
        self.assertEqual(tuple(self.batchcode("self-check")), (0, READY, ""))
        self.assertEqual((self.home.files(), self.provider.requests), (before, []))

    def test_every_damaged_profile_and_session_is_named(self):
        self.add_profile("hot", temperature=9)
        self.home.add_session("sound")
        self.home.add_session("conf", conf={"top_p": 7})
        shutil.rmtree(self.home.add_session("gone").path)
        damage = {
            "ctx": "ctx.json",
            "info": "info.json",
            "journal": "journal.jsonl",
            "run": f"runs/{0:032}.json",
        }
        for name, file in damage.items():
            self.write(self.home.add_session(name).path / file, "{\n")

        result = self.batchcode("self-check")
        self.assertEqual((result.returncode, result.stdout), (2, ""))
        self.assertIn("hot.txt", result.diagnostic("INVALID_CONFIG"))
        self.assertEqual(
            [" ".join(line.split()[:2]) for line in result.stderr.splitlines()[2:]],
            [
                "critical/INVALID_CONFIG: session=conf",
                "critical/CTX_SCHEMA: session=ctx",
                "critical/SESSION_CORRUPT: session=gone",
                "critical/SESSION_CORRUPT: session=info",
                "critical/JOURNAL_CORRUPT: session=journal",
                "critical/SESSION_CORRUPT: session=run",
            ],
        )

    def test_what_only_makes_tasks_warn_is_a_warning(self):
        self.home.update_profile("mock", summary_chars=1)
        self.home.update_profile("tavily", "websearch", max_results=0)
        self.home.select("mock", "absent")
        result = self.ok("self-check")
        self.assertEqual(result.codes("warning"), ["RETIRED_SETTING", "INVALID_CONFIG", "DEFAULT_MISSING"])

    def test_a_filesystem_that_fakes_locks_or_renames_is_unfit(self):
        def copy_and_delete(source, target):
            shutil.copyfile(source, target)
            os.unlink(source)

        for name, fake in (("fcntl.flock", lambda *_: None), ("os.replace", copy_and_delete)):
            with self.subTest(name), mock.patch(name, fake):
                found = check_home(Home(str(self.home.path)))
                self.assertEqual([problem.code for problem in found], ["UNFIT_FILESYSTEM"])

    def test_it_passes_beside_a_live_batch_and_after_its_kill(self):
        gate = self.provider.gate()
        self.provider.script(gate.hold(submit("late")))
        tasks = [f'--task={{"content":"{name}"}}' for name in ("running", "queued")]
        running = self.start("task", "--parallel=1", *tasks)
        gate.wait_for(1)
        self.assertEqual(tuple(self.batchcode("self-check")), (0, READY, ""))
        running.kill()
        gate.open()
        self.assertEqual(tuple(self.batchcode("self-check")), (0, READY, ""))

    def test_it_passes_on_every_state_that_a_kill_can_leave(self):
        self.home.add_session("old", make_ctx([user_evt("hi")]))
        log = self.root / "states"
        copying = {"command": (sys.executable, "-S", "-c", COPYING, log)}
        tasks = [{"name": "fork", "fork_from": "old", "content": "a"}, {"name": "new", "content": "b"}]
        self.assertEqual(self.batch(tasks, "--parallel=1", **copying).returncode, 0)
        self.ok("session", "add", "added", **copying)
        self.ok("session", "del", "all", "new", **copying)

        states = [json.loads(line) for line in dict.fromkeys(log.read_text().splitlines())]
        names = " ".join({name for state in states for name in state})
        for leftover in ("journal.jsonl", "ctx.json.draft", "state/claims/", "index-transaction.json"):
            self.assertIn(leftover, names)
        for number, state in enumerate(states):
            for name, text in state.items():
                self.write(f"{number}/{name}", text.encode("latin-1"))
            with mock.patch("os.fsync"):  # for speed only
                self.assertEqual(check_home(Home(str(self.root / str(number)))), [], sorted(state))
