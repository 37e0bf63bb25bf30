"""Running jobs with `cron tick` and `cron run`."""

import fcntl
import os
import signal
import time
from pathlib import Path

from support.home import read_json
from support.resident import ResidentCase, echo
from support.steps import http_error, say, submit


def children_of(pid):
    return [
        int(each)
        for task in Path(f"/proc/{pid}/task").iterdir()
        for each in (task / "children").read_text().split()
    ]


class Ticks(ResidentCase):
    def test_a_due_map_runs_once_in_its_folder_however_many_tick_and_missed_runs_collapse(self):
        self.with_feishu()
        self.provider.default = say('{"label":"bug"}')
        words = "map", "t-{run_date}.csv", "Classify: {text}", "--labels=bug,other", "--out=l-{run_date}.csv"
        self.add_job(
            "triage", "--deliver=feishu:oc_team", "--", *words, schedule="--cron=0 0 1 1 *", due_since=3e8
        )
        day = time.strftime("%Y-01-01")
        self.write(f"cwd/t-{day}.csv", "text\nIt crashes\nIt hangs\n")
        self.write("cwd/batchcode/__init__.py", "raise SystemExit('imported from the folder of the job')")

        ticks = [self.start("cron", "tick", cwd=self.root) for _ in range(3)]
        results = [each.finish() for each in ticks]

        self.assertEqual([each.returncode for each in results], [0, 0, 0], results)
        self.assertEqual(sum(each.stdout.count("completed, exit=0") for each in results), 1)
        self.assertEqual((self.cwd / f"l-{day}.csv").read_text().count("bug"), 2)
        (text,) = self.feishu.texts("oc_team")
        self.assertRegex(
            text,
            rf"Batch triage\.\S+: completed\.\n2 completed; 26 tokens\.\nTable: .*/l-{day}\.csv\n\nbug: 2$",
        )
        self.assertIn("[map 2/2 done", self.ok("cron", "logs", "triage").stdout)
        self.assertEqual((len(self.provider.requests), len(self.job("triage")["runs"])), (2, 1))

    def test_a_job_never_overlaps_itself_and_a_slow_one_delays_no_other(self):
        self.with_webhook()
        self.provider.script_for("slow", (gate := self.provider.gate()).hold(echo))
        self.add_job("a-slow", "ask", "slow")
        self.add_job("quick", "--deliver=env:HOOK", "--", "ask", "quick")
        tick = self.start("cron", "tick")
        gate.wait_for()
        self.assertEqual(self.webhook.wait_for(1), ["echo: quick"])

        self.make_due("a-slow")
        self.assertEqual(self.ok("cron", "tick").stdout, "")
        self.assert_failed(self.batchcode("cron", "run", "a-slow"), "BUSY", 3)
        self.assert_failed(self.batchcode("cron", "del", "a-slow"), "BUSY", 3)
        gate.open()
        self.assertEqual((tick.finish().returncode, len(self.provider.requests)), (0, 2))
        self.assertFalse((self.home.path / "state/last-conversation").exists())

    def test_a_killed_run_resumes_and_pays_only_for_what_it_lacks(self):
        self.with_webhook()
        self.provider.default = submit("fine")
        self.provider.script_for("second", (gate := self.provider.gate()).hold(submit("lost")))
        tasks = (f'--task={{"content":"{each}"}}' for each in ("first", "second"))
        self.add_job("two", "--deliver=env:HOOK", "--", "task", *tasks, "--parallel=1", "--stop-on-submit")
        tick = self.start("cron", "tick")
        gate.wait_for()
        os.killpg(*children_of(tick.process.pid), signal.SIGKILL)
        self.assert_failed(tick.finish(), "WORKER_INTERRUPTED", 4)
        self.assertEqual((self.job("two")["state"], self.webhook.sends), ("interrupted", 0))

        self.ok("cron", "tick")
        self.assertEqual(
            [each.conversation.prompt for each in self.provider.requests], ["first", "second", "second"]
        )
        self.assertEqual([text.count(": fine") for text in self.webhook.texts()], [2])

    def test_a_run_that_outlives_its_tick_is_not_run_again(self):
        self.with_webhook()
        self.provider.script((gate := self.provider.gate()).hold(submit("kept")), say("Done."))
        os.mkfifo(left := self.cwd / "left")  # which keeps what the script leaves in the background alive
        self.addCleanup(lambda: os.close(os.open(left, os.O_RDWR)))
        script = "import os\ndef main(batch):\n    os.system('printf x >>ran; cat left >&- 2>&- &')"
        self.write("cwd/job.py", f"{script}\n    batch.open_tab(name='tab', prompt='hello')")
        self.add_job("once", "--deliver=env:HOOK", "--", "script", "job.py")
        tick = self.start("cron", "tick")
        gate.wait_for()
        tick.kill()
        self.ok("cron", "pause", "once")
        self.assertEqual((self.ok("cron", "tick").stdout, self.job("once")["state"]), ("", "running"))
        gate.open()
        with open(self.home.path / "state/cron/once.runs/lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)

        self.assertIn("completed, exit=0", self.ok("cron", "tick").stdout)
        self.assertEqual(((self.cwd / "ran").read_text(), self.webhook.texts()), ("x", ["kept"]))

    def test_deleting_a_job_first_delivers_a_run_that_has_outlived_its_tick(self):
        self.with_webhook()
        self.provider.script((gate := self.provider.gate()).hold(echo))
        self.add_job("once", "--deliver=env:HOOK", "--", "ask", "hello")
        tick = self.start("cron", "tick")
        gate.wait_for()
        tick.kill()
        gate.open()
        with open(self.home.path / "state/cron/once.runs/lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)

        block = self.write("home/state/outbox", "a file where the folder should be")
        self.assert_failed(self.batchcode("cron", "del", "once"), "LOCAL_OPERATION_FAILED", 2)
        block.unlink()
        self.ok("cron", "del", "once", cwd=self.cwd)
        self.assertEqual((self.webhook.texts(), len(self.provider.requests)), (["echo: hello"], 1))

    def test_a_failure_is_delivered_and_a_cancelled_run_is_not_resumed(self):
        self.with_webhook()
        self.provider.script_for("refused", http_error(400, "No such model."))
        self.provider.script_for("long", (gate := self.provider.gate()).hold(echo))
        self.add_job("input", "--deliver=env:HOOK", "--", "map", "gone.csv", "{text}")
        self.add_job("model", "--deliver=env:HOOK", "--", "ask", "refused")
        self.add_job("long", "ask", "long")
        tick = self.start("cron", "tick")
        gate.wait_for()
        self.ok("batch", "cancel", self.job("long")["runs"][0]["batch"])

        self.assertEqual(
            ((result := tick.finish()).codes("critical"), result.returncode), (["JOB_FAILED"] * 3, 1)
        )
        about_input, about_model = sorted(self.webhook.texts())
        self.assertRegex(about_input, r"(?s)The job input has failed, with exit status 2\..*gone\.csv")
        self.assertRegex(about_model, r"(?s)The job model has failed, with exit status 1\..*No such model")
        self.assertEqual(
            [each["runs"][0]["exit"] for each in self.ok("cron", "list", "--json").json], [2, 4, 1]
        )

    def test_run_prints_the_output_and_leaves_the_schedule_and_prune_takes_old_batches(self):
        self.write("cwd/suite.jsonl", '{"content":"hi","answer_via":"text","expect":{"contains":"echo"}}')
        self.add_job("scores", "eval", "suite.jsonl", due_since=None)
        coming = self.job("scores")["next"]

        self.assertRegex(self.ok("cron", "run", "scores").stdout, r"pass rate +100%")
        self.assertEqual(self.job("scores")["next"], coming)
        self.ok("ask", "mine", "--batch=mine")
        self.ok("cron", "run", "scores")
        self.assertEqual(self.ok("batch", "show", "last", "--json").json["batch_name"], "mine")
        self.ok("session", "prune", "--older-than=0s")
        self.assertEqual(len(list(self.home.path.glob("state/batches/*"))), 1)

    def test_the_words_for_a_script_are_not_taken_for_flags(self):
        self.write("cwd/job.py", "def main(batch):\n    open('words', 'w').write(' '.join(batch.args()))")
        self.add_job("words", "--", "script", "job.py", "--", "-h", "--fresh")

        self.ok("cron", "tick")
        self.assertEqual((self.cwd / "words").read_text(), "-h --fresh")

    def test_a_run_is_not_resumed_while_its_end_could_not_be_saved(self):
        self.write("cwd/job.py", "import os\nos.system('printf x >>ran')\nos.killpg(0, 9)")
        self.add_job("full", "script", "job.py")
        self.assert_failed(self.batchcode("cron", "tick"), "WORKER_INTERRUPTED", 4)
        (self.home.path / "state/cron/full.json.draft").mkdir()

        self.assertEqual(self.batchcode("cron", "tick").codes("critical"), ["LOCAL_OPERATION_FAILED"])
        self.assertEqual((self.cwd / "ran").read_text(), "x")

    def test_ctrl_c_ends_a_run_that_was_asked_for(self):
        self.provider.script((gate := self.provider.gate()).hold(echo))
        self.add_job("trial", "--deliver=env:HOOK", "--", "ask", "hello", due_since=None)
        running = self.start("cron", "run", "trial")
        gate.wait_for()

        self.assert_failed(running.signal(signal.SIGINT), "INTERRUPTED", 4)
        job = self.job("trial")
        self.assertEqual((job["state"], job["runs"][0]["exit"], self.outbox()), ("scheduled", 4, []))

    def test_a_run_that_keeps_being_killed_fails_and_a_clock_set_back_delays_no_interval(self):
        self.write("cwd/job.py", "import os\nos.killpg(0, 9)")
        self.add_job("doomed", "script", "job.py")
        self.assert_failed(self.batchcode("cron", "tick"), "WORKER_INTERRUPTED", 4)
        run, later = read_json(self.home.path / "state/cron/doomed.json")["run"], time.time() + 86400
        self.edit("cron/doomed.json", run=run | {"kills": 4}, planned=later, next_at=later)

        self.assertIn("killed 5 times", self.batchcode("cron", "tick").diagnostic("JOB_FAILED"))
        job = read_json(self.home.path / "state/cron/doomed.json")
        self.assertEqual((job["run"], job["next_at"] < time.time() + 3600), (None, True))
