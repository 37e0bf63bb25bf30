"""A batch ends when it is told to, whatever its output or its workers are doing."""

import json
import select
import signal

from support import PATIENCE, CliTestCase, stall, submit


class Ending(CliTestCase):
    def test_cancel_is_heard_while_jsonl_is_blocked_on_a_full_pipe(self):
        self.provider.script(submit("x" * 2_000_000), stall())
        tasks = [f'--task={{"name":"{name}","content":"{name}"}}' for name in ("long", "slow", "queued")]
        running = self.start("task", "--jsonl", "--batch=b", "--parallel=1", "--stop-on-submit", *tasks)
        self.provider.wait_for_requests(2)
        self.assertTrue(
            select.select([running.process.stdout], [], [], PATIENCE)[0]
        )  # and the rest cannot follow

        cancelled = self.ok("batch", "cancel", "b")

        self.assertIn("b/cancel: stopped", cancelled.stdout)
        self.assertIsNone(running.process.poll())
        result = running.finish()
        statuses = [json.loads(line)["status"] for line in result.stdout.splitlines()]
        self.assertEqual((statuses, result.returncode), (["completed", "interrupted", "interrupted"], 4))
        self.assertEqual(len(self.provider.requests), 2)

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
