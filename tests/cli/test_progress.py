"""The progress display, `batch watch` and `--jsonl`."""

import json
import os
import pty
import select
import unicodedata
import unittest

from support import PATIENCE, CliTestCase, call, calls, echo, http_error, stall

from batchcode.cli.render.progress import lines_of
from batchcode.context.exchange import Usage
from batchcode.tasks.events import RATE_LIMITED, Activity, Progress

OLDEST = (Activity("報告" * 30 + "-17", 75, "running read_file"), Activity("a\x1b[2J\nb", 3, RATE_LIMITED))
BUSY = Progress(0, 90, 200, 50, 2, 8, Usage(1_200_000, 0, 34_000, 1.5), 3725, 7, 1, OLDEST)


class Lines(unittest.TestCase):
    def test_every_figure_is_shown_at_80_and_40_columns(self):
        facts = (
            "50/200 done",
            "8 running",
            "2 failed",
            "1.23M tokens",
            "cost 1.50",
            "1h02m left",
            "7 rate-limit",
        )
        for columns in (80, 40):
            for fact in (*facts, "-17 1m15s running read_file"):
                self.assertIn(fact, "\n".join(lines_of(BUSY, columns)))

    def test_no_line_reaches_the_last_column_or_holds_a_control_character(self):
        wide = BUSY._replace(oldest=tuple(Activity("n", 1, "界" * size) for size in range(50)))
        for columns in range(2, 100):
            for line in (*lines_of(BUSY, columns), *lines_of(wide, columns)):
                width = sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in line)
                self.assertLess(width, columns, line)
                self.assertTrue(line.isprintable(), line)


class Following(CliTestCase):
    def setUp(self):
        super().setUp()
        self.gate = self.provider.gate()
        self.provider.script_for("slow", self.gate.hold(echo))
        self.provider.script_for("bad", http_error(400))
        self.tasks = [f'--task={{"name":"{name}","content":"{name}"}}' for name in ("slow", "bad", "quick")]

    def read_until(self, descriptor, *wanted):
        seen = b""
        while not all(text.encode() in seen for text in wanted):
            self.assertTrue(select.select([descriptor], [], [], PATIENCE / 2)[0], seen)
            data = os.read(descriptor, 65536)
            self.assertTrue(data, seen)
            seen += data
        return seen.decode(errors="replace")

    def test_a_terminal_and_a_watcher_see_the_same_progress_and_the_panel_is_erased(self):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        running = self.start("task", *self.tasks, stderr=theirs)
        self.read_until(ours, "2/3 done", "1 running  1 failed  26 tokens", "asking the model")
        watcher = self.start("batch", "watch", "last")
        self.read_until(watcher.process.stdout.fileno(), "2/3 done  1 running  1 failed  26 tokens")

        self.gate.open()

        self.assertNotIn("\x1b", running.finish().stdout)
        self.assertRegex(self.read_until(ours, "[critical 1"), r"\r\x1b\[\d+A\x1b\[J\[critical 1")
        watched = watcher.finish()
        self.assertIn("incomplete, completed=2, failed=1]", watched.stdout)
        self.assertEqual(watched.returncode, 1)

    def test_the_rate_limit_waits_of_a_child_are_counted(self):
        self.provider.script_for("parent", calls(call("delegate", tasks=["child"])))
        self.provider.script_for("child", http_error(429, headers={"Retry-After": 0}), stall())
        terminal, _ = self.at_terminal("task", "--content=parent", "--tools=+delegate")

        terminal.expect("1 rate-limit waits")

    def test_jsonl_prints_each_task_as_it_ends_and_stored_ones_again_on_a_repeat(self):
        running = self.start("task", "--jsonl", "--batch=b", *self.tasks)
        early = self.read_until(running.process.stdout.fileno(), '"name":"bad"', '"name":"quick"')
        self.gate.open()
        rest = running.finish()

        lines = [json.loads(line) for line in (early + rest.stdout).splitlines()]
        self.assertEqual(lines[-1]["name"], "slow")
        self.assertNotIn("\x1b", rest.stderr)
        shown = self.batchcode("batch", "show", "b", "--json").json["tasks"]
        self.assertEqual(sorted(lines, key=lambda task: task["index"]), shown)
        again = self.ok("task", "--jsonl", "--batch=b", *self.tasks).stdout.splitlines()
        self.assertEqual([json.loads(line)["name"] for line in again], ["slow", "quick", "bad"])
