"""The scheduler and its workers, called directly. No failure of one part may leave the batch waiting."""

import sys
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from support import PATIENCE, http_error, submit
from support.engine import EngineCase, stage_of

from batchcode.agent.run import Agent
from batchcode.agent.runtime import Runtime
from batchcode.failure import interrupted
from batchcode.runner.batch import Batch
from batchcode.runner.pool.monitor import Monitor
from batchcode.runner.pool.process_limits import switch_interval_for
from batchcode.runner.pool.saver import Saver
from batchcode.runner.pool.scheduler import Scheduler
from batchcode.runner.pool.task_feed import TaskFeed
from batchcode.runner.pool.workers import Workers
from batchcode.tasks.events import UNATTENDED
from batchcode.tasks.options import Options


def needing(name, *needs):
    return {"name": name, "content": name, "needs": list(needs)}


class SchedulerCase(EngineCase):
    def schedule(self, *records, width=4, fail_fast=False):
        """Runs a scheduler on another thread. The function that it returns waits for each task's fate."""
        self.runtime, self.events = Runtime(self.data), []
        batch = Batch(self.runtime, Options(), self.events.append)
        plan, claim, snapshots = batch.admit(stage_of(*records))
        workers, cancellation = Workers(self.runtime, fail_fast, UNATTENDED), self.runtime.cancellation
        feed = TaskFeed(plan.tasks, snapshots, Saver(plan, claim, snapshots, cancellation), batch.monitor)
        scheduler = Scheduler(feed, workers, batch.monitor)
        thread = ThreadPoolExecutor(1)
        running = thread.submit(scheduler.run, width, cancellation)
        for cleanup in (batch.close, self.runtime.close, lambda: thread.shutdown(wait=False)):
            self.addCleanup(cleanup)
        self.addCleanup(cancellation.cancel, interrupted())  # or one that hangs would outlive its test

        def fates():
            running.result(PATIENCE)
            self.results = feed.results()
            return {each.name: each.error.code if each.error else each.status for each in self.results}

        return fates


class Order(SchedulerCase):
    def test_no_more_run_at_once_than_the_width(self):
        self.provider.default = self.provider.gate(opens_at=3).hold(submit("done"))

        fates = self.schedule(*"abcdefg", width=3)()

        self.assertEqual((fates, self.provider.most_in_flight), (dict.fromkeys("abcdefg", "completed"), 3))

    def test_a_task_starts_once_those_that_it_needs_are_saved_and_gets_their_answers(self):
        saved = []

        def answer(_):
            saved.extend(self.home.session(name).audits[0]["status"] for name in "ab")
            return submit("sum")

        self.provider.script_for("c", answer)

        self.assertEqual(list(self.schedule(needing("c", "a", "b"), "a", "b")()), ["c", "a", "b"])
        self.assertEqual(saved, ["completed", "completed"])
        self.assertRegex(self.provider.requests[-1].conversation.prompt, r"(?s)echo: a.*echo: b")

    def test_a_failure_skips_all_that_depend_on_it_and_nothing_else(self):
        self.provider.script_for("a", http_error(400))

        fates = self.schedule("a", needing("b", "a"), needing("c", "b"), "d")()

        skipped = dict.fromkeys("bc", "DEPENDENCY_FAILED")
        self.assertEqual(fates, {"a": "API_HTTP_ERROR", **skipped, "d": "completed"})

    def test_fail_fast_starts_nothing_after_a_failure(self):
        self.provider.script_for("a", http_error(400))

        fates = self.schedule("a", "b", width=1, fail_fast=True)()

        self.assertEqual((fates, len(self.provider.requests)), ({"a": "API_HTTP_ERROR", "b": "FAIL_FAST"}, 1))


class NoHang(SchedulerCase):
    def test_a_result_that_comes_after_the_stop_is_not_waited_for(self):
        ran, late, run = threading.Semaphore(0), threading.Event(), Agent.run
        self.addCleanup(late.set)

        def slow_to_hand_in(agent):
            result = run(agent)
            ran.release()
            late.wait(2 * PATIENCE)
            return result

        self.patch(mock.patch.object(Agent, "run", slow_to_hand_in))
        fates = self.schedule("a", "b", "queued", width=2)
        self.assertTrue(ran.acquire(timeout=PATIENCE) and ran.acquire(timeout=PATIENCE))

        self.runtime.cancellation.cancel(interrupted())

        self.assertEqual(fates(), dict.fromkeys(("a", "b", "queued"), "INTERRUPTED"))
        self.assertEqual([each.answer for each in self.results], ["echo: a", "echo: b", None])

    def test_any_exception_in_a_worker_fails_that_task_and_the_worker_goes_on(self):
        errors, run = [KeyError(), SystemExit(), MemoryError()], Agent.run

        def crash_first(agent):
            if errors:
                raise errors.pop()
            return run(agent)

        self.patch(mock.patch.object(Agent, "run", crash_first))

        self.assertEqual(
            self.schedule(*"abcd", width=1)(), dict.fromkeys("abc", "INTERNAL_ERROR") | {"d": "completed"}
        )

    def test_an_exception_in_the_saver_ends_the_stage_with_the_answers_and_no_false_success(self):
        self.patch(mock.patch.object(Saver, "save", lambda _, waiting: [1 / 0 for _ in waiting]))

        fates = self.schedule("a", needing("b", "a"))()

        self.assertEqual(fates, dict.fromkeys("ab", "INTERNAL_ERROR"))
        self.assertEqual(
            [(each.status, each.answer) for each in self.results], [("failed", "echo: a"), ("failed", None)]
        )

    def test_an_exception_in_the_monitor_ends_the_stage_and_its_spending(self):
        self.provider.default = self.provider.gate().hold(submit("never"))
        self.patch(mock.patch.object(Monitor, "tick", side_effect=KeyError))

        self.assertEqual(self.schedule("a", "b", width=1)(), dict.fromkeys("ab", "INTERNAL_ERROR"))
        self.assertEqual(self.provider.requests_for("b"), [])


class ProcessLimits(unittest.TestCase):
    def test_overlapping_batches_leave_the_switch_interval_as_it_was(self):
        usual, inside, leave = sys.getswitchinterval(), threading.Event(), threading.Event()

        def other():
            with switch_interval_for(10):
                inside.set()
                leave.wait()

        thread = threading.Thread(target=other)
        with switch_interval_for(20):
            thread.start()
            inside.wait()
            both = sys.getswitchinterval()
        one = sys.getswitchinterval()
        leave.set()
        thread.join()
        self.assertEqual(
            [round(each, 4) for each in (both, one, sys.getswitchinterval())], [0.06, 0.02, round(usual, 4)]
        )
