"""`batchcode batch`, and `task --detach`."""

import json
import os
import signal
from contextlib import suppress

from support import CliTestCase, echo, http_error, stall

TWO = (
    "--parallel=1",
    "--stop-on-submit",
    *(f'--task={{"name":"{n}","content":"{n}"}}' for n in ("one", "two")),
)


class Detached(CliTestCase):
    def detach(self, *flags, **options):
        """Returns once the first task is on record and the second waits at `self.gate`."""
        self.gate = self.provider.gate()
        self.provider.script_for("two", self.gate.hold(echo))
        running = self.start("task", "--detach", "--batch=b", *TWO, *flags, **options)
        self.addCleanup(self.batchcode, "batch", "cancel", "b")
        started = running.finish()  # which needs both pipes closed
        self.assertEqual(started.returncode, 0, started)
        with suppress(ProcessLookupError):
            os.killpg(running.process.pid, signal.SIGKILL)
        self.gate.wait_for()
        return started

    def test_it_outlives_its_caller_and_can_be_waited_for(self):
        reader, writer = os.pipe()
        batch_id = self.detach(pass_fds=[writer]).stdout.strip()
        os.close(writer)
        os.set_blocking(reader, False)
        with open(reader, "rb") as pipe:
            self.assertEqual(pipe.read(), b"", "the runner holds a pipe of the caller's")
        self.assertRegex(batch_id, r"\Ab_[0-9a-f]{16}\Z")

        counts = self.batchcode("batch", "wait", batch_id, "--timeout=0")
        partial = self.batchcode("batch", "wait", "last", "--timeout=0", "--partial")
        self.assertEqual((counts.returncode, partial.returncode), (3, 3))
        self.assertIn("[batch b running, completed=1, running=1]\n", counts.stdout)
        self.assertNotIn("one/", counts.stdout)
        self.assertIn("one/answer: echo: one\n", partial.stdout)
        for command in (("task", "--batch=b", *TWO), ("batch", "del", "b")):
            busy = self.batchcode(*command)
            self.assert_failed(busy, "BUSY", 3)
            self.assertIn("batch wait b", busy.stderr)

        self.gate.open()
        ended = self.ok("batch", "wait", "b", "--json")
        self.assertEqual((ended.json["batch"], ended.json["state"]), (batch_id, "completed"))
        self.assertEqual(ended.tasks["two"]["answer"], "echo: two")

    def test_a_cancelled_batch_resumes_in_the_background(self):
        self.assertEqual(self.detach("--json").json["state"], "running")

        stopped = self.ok("batch", "cancel", "b").stdout
        self.ok("batch", "resume", "b", "--detach")

        self.assertEqual(stopped, "b/cancel: stopped\n[batch b interrupted, completed=1, interrupted=1]\n")
        self.assertIn("two/answer: echo: two\n", self.ok("batch", "wait", "b").stdout)
        self.assertEqual(len(self.provider.requests_for("one")), 1)

    def test_what_cannot_run_is_reported_at_once(self):
        self.assert_refused("INVALID_NAME", "task", "--detach", "--batch=last", "--content=x")
        self.assert_failed(self.batchcode("task", "nobody", "--detach", "--content=x"), "NOT_FOUND", 2)


class Records(CliTestCase):
    def test_show_prints_what_task_printed(self):
        self.provider.script_for("two", http_error(400))
        ran = self.batchcode("task", *TWO, "--usage", "--answer=full", "--granularity=fine")

        self.assertEqual(self.batchcode("batch", "show", "last", "--usage"), ran)
        lines = self.batchcode("batch", "show", "last", "--jsonl").stdout.splitlines()
        self.assertEqual([json.loads(line)["status"] for line in lines], ["completed", "failed"])

    def test_waiting_for_a_dead_runner_ends_at_once(self):
        self.provider.script_for("two", stall())
        running = self.start("task", "--batch=my batch", *TWO)
        self.provider.wait_for_requests(2)
        running.kill()

        result = self.batchcode("batch", "wait", "my batch", "--json")

        self.assert_outcomes(result, {"one": None, "two": "WORKER_INTERRUPTED"})
        self.assertEqual((result.returncode, result.json["state"]), (4, "interrupted"))
        self.assertIn("batch resume 'my batch'", result.diagnostic("BATCH_INCOMPLETE"))

    def test_list_prune_and_del(self):
        self.home.add_session("old")
        self.ok("task", "--content=unnamed")
        self.batch([{"session": "old", "content": "x"}, {"name": "made", "content": "y"}], "--batch=nightly")

        rows = self.ok("batch", "list", "--json").json
        self.assertEqual(
            [(row["name"], row["state"], row["tasks"], row["tokens"]) for row in rows],
            [(None, "completed", 1, 26), ("nightly", "completed", 2, 52)],
        )
        self.assertEqual(self.ok("completion", "--names=batches").stdout, "last\nnightly\n")
        self.assertIn("mean nightly?", self.assert_refused("NOT_FOUND", "batch", "show", "nighty").stderr)

        self.assertIn("sessions_deleted=1", self.ok("batch", "del", "nightly", "--sessions").stdout)
        self.assertEqual({"old", "made"} & set(self.home.names), {"old"})
        self.ok("task", "--content=kept", "--batch=kept")
        self.assertIn("1 unnamed batch records", self.ok("session", "prune", "--older-than=0s").stdout)
        self.assertEqual(
            [line.split()[1] for line in self.ok("batch", "list").stdout.splitlines()], ["NAME", "kept"]
        )

    def test_a_damaged_record_is_reported_and_can_be_deleted(self):
        batch_id = self.ok("task", "--content=x", "--batch=b", "--json").json["batch"]
        self.write(f"home/state/batches/{batch_id}/plan.jsonl", "nonsense\n")

        refused = self.assert_refused("BATCH_CORRUPT", "task", "--content=x", "--batch=b")
        self.assertIn("pays again for its 1 answers", refused.stderr)
        self.assertIn("damaged", self.ok("batch", "list").stdout)
        self.ok("batch", "del", "b")
        self.assertEqual(list(self.home.path.glob("state/batches/*")), [])

    def test_the_last_batch_outlives_a_compaction_and_a_change_of_model(self):
        self.add_profile("mock", price_input=1, price_cached=1, price_output=2)
        self.ok("task", "--name=a", "--content=a")
        self.ok("session", "compact", "a")
        self.assertEqual(self.ok("batch", "list").stdout.split()[-1], "0.000032")
        self.home.update_profile("mock", model="newer")
        resumed = self.ok("batch", "resume", "last")
        self.assertIn("another model", resumed.diagnostic("SETTINGS_CHANGED"))
        self.assertIn("a/answer: echo: a\n", resumed.stdout)

    def test_wait_never_names_a_table_that_is_not_there(self):
        table = self.write("cwd/out/all.csv", "")
        self.ok("task", "--name=a", "--content=a", "--out=out/all.csv")
        table.unlink()  # as if a detached runner had failed to write it
        self.ok("batch", "wait", "last")
        self.assertIn("echo: a", table.read_text(encoding="utf-8"))
        table.unlink()
        table.parent.rmdir()
        result = self.batchcode("batch", "wait", "last")
        self.assertIn("a/answer: echo: a\n", result.stdout)
        self.assertEqual(result.codes("critical"), ["SAVE_FAILED"])
