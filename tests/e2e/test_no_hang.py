"""A batch ends when it is told to, whatever its output or its workers are doing."""

import json
import os
import select
import signal
import unittest

from support import PATIENCE, CliTestCase, stall, submit

TASKS = [f'--task={{"name":"{name}","content":"{name}"}}' for name in ("long", "slow", "queued")]


def statuses_of(result):
    return [json.loads(line)["status"] for line in result.stdout.splitlines()]


class Ending(CliTestCase):
    def blocked(self, *args):
        """Starts a command whose first answer overfills its pipe while its second request stalls."""
        self.provider.script(submit("x" * 2_000_000), stall())
        running = self.start(*args, "--jsonl", "--batch=b", "--parallel=1", "--stop-on-submit")
        self.provider.wait_for_requests(2)
        self.assertTrue(select.select([running.process.stdout], [], [], PATIENCE)[0])
        return running

    def test_cancel_is_heard_while_jsonl_is_blocked_on_a_full_pipe(self):
        running = self.blocked("task", *TASKS)

        cancelled = self.ok("batch", "cancel", "b")

        self.assertIn("b/cancel: stopped", cancelled.stdout)
        self.assertIsNone(running.process.poll())
        result = running.finish()
        self.assertEqual((statuses_of(result), result.returncode), (["completed", *["interrupted"] * 2], 4))
        self.assertEqual(len(self.provider.requests), 2)

    def test_a_script_hears_cancel_too_and_starts_no_further_stage(self):
        stage = "    batch.open_tab(name='{0}', prompt='{0}')\n    batch.run()\n"
        self.write("cwd/s.py", "def main(batch):\n" + "".join(map(stage.format, ("long", "slow", "never"))))
        running = self.blocked("script", "s.py")

        self.assertIn("b/cancel: stopped", self.ok("batch", "cancel", "b").stdout)

        self.assertEqual(statuses_of(running.finish()), ["completed", "interrupted"])
        self.assertEqual(len(self.provider.requests), 2)

    def test_ctrl_c_on_a_full_pipe_tears_no_line(self):
        running = self.blocked("task", *TASKS)

        result = running.signal(signal.SIGINT)

        self.assertEqual((statuses_of(result), result.returncode), (["completed", *["interrupted"] * 2], 4))

    @unittest.skipUnless(os.path.exists("/dev/full"), "needs a device that is always full")
    def test_jsonl_that_cannot_be_written_stops_the_batch(self):
        self.provider.script(submit("done"), stall())
        with open("/dev/full", "wb") as full:
            result = self.start(
                "task", "--jsonl", "--parallel=1", "--stop-on-submit", *TASKS, stdout=full
            ).finish()

        self.assert_failed(result, "LOCAL_OPERATION_FAILED", 2)
        self.assertIn("standard output", result.stderr)
        self.assertLess(len(self.provider.requests), 3)

    def test_ctrl_c_ends_a_wide_batch_whose_results_are_pouring_in(self):
        width, gate = 300, self.provider.gate()
        self.provider.script(*[gate.hold(submit("done"))] * width)
        self.provider.default = stall()
        rows = self.write("cwd/rows.csv", "n\n" + "".join(f"{number}\n" for number in range(2 * width)))
        flags = (f"--rows={rows}", "--content={n}", f"--parallel={width}", "--stop-on-submit", "--json")
        running = self.start("task", *flags)
        gate.wait_for(width)
        gate.open()
        self.provider.wait_for_requests(width + 1)

        result = running.signal(signal.SIGINT)

        self.assertEqual((result.returncode, len(result.json["tasks"])), (4, 2 * width))
        shown = self.batchcode("batch", "show", "last", "--json").json["tasks"]
        completed = {task["index"] for task in result.json["tasks"] if task["status"] == "completed"}
        self.assertTrue(completed)
        self.assertLessEqual(completed, {task["index"] for task in shown if task["status"] == "completed"})
