"""The saver, called directly on runs that have finished."""

import errno
import os
from contextlib import closing
from unittest import mock

from support.engine import EngineCase, stage_of

from batchcode import files
from batchcode.agent.run import Agent
from batchcode.agent.runtime import Runtime
from batchcode.agent.session_recorder import SessionRecorder
from batchcode.runner import record
from batchcode.runner.batch import Batch
from batchcode.runner.pool.saver import Finished, Saver
from batchcode.store.batches import BatchFolder
from batchcode.store.claims import Claim
from batchcode.tasks.options import Options


class Saving(EngineCase):
    def finished(self, *records):
        """Admits the tasks and runs each of them, without saving any."""
        runtime = Runtime(self.data)
        self.batch = Batch(runtime, Options(), lambda _: None)
        self.addCleanup(self.batch.close)
        plan, claim, snapshots = self.batch.admit(stage_of(*records))
        self.saver, runs = Saver(plan, claim, snapshots, runtime.cancellation), []
        with closing(runtime):
            for position, (spec, session) in enumerate(each.state for each in plan.tasks):
                recorder = SessionRecorder(session, spec, snapshots)
                runs.append(Finished(position, Agent(spec, runtime, recorder).run(), recorder))
        return runs

    def save(self, runs):
        return {each.result.name: each.result for each in self.saver.save(runs)}

    def recorded(self):
        return {result.name: result.status for result in record.load(self.batch.folder).results.values()}

    def test_a_result_comes_back_with_its_session_written_recorded_and_freed(self):
        first, _ = self.finished("a", "b")

        self.assertEqual(self.save([first])["a"].status, "completed")

        a, b = self.home.session("a"), self.home.session("b")
        self.assertEqual(
            (a.journal.exists(), a.audits[0]["status"], b.journal.exists()), (False, "completed", True)
        )
        self.assertEqual(self.recorded(), {"a": "completed"})
        self.assertEqual(Claim(self.data, self.batch.folder.id).queued(), [b.id])

    def test_a_group_takes_the_same_few_syncs_whatever_its_size(self):
        runs, counts = self.finished(*(f"t{number}" for number in range(60))), []
        for group in (runs[:20], runs[20:]):
            with mock.patch("batchcode.files.sync", wraps=files.sync) as sync:
                self.assertEqual(len(self.save(group)), len(group))
            counts.append(sync.call_count)

        self.assertEqual(counts, [3, 3])  # the drafts, their folders, and the record

    def test_a_session_that_cannot_be_written_fails_alone_and_keeps_its_answer(self):
        runs, replace = self.finished("a", "b", "c"), os.replace

        def fail_for_b(source, target):
            if self.home.names["b"] in target:
                raise OSError(errno.ENOSPC, "No space left on device")
            replace(source, target)

        with mock.patch("os.replace", fail_for_b):
            results = self.save(runs)

        self.assertEqual((results["b"].error.code, results["b"].answer), ("SAVE_FAILED", "echo: b"))
        self.assertEqual(self.recorded(), {"a": "completed", "b": "failed", "c": "completed"})
        self.assertTrue(self.home.session("b").journal.exists())

    def test_nothing_is_completed_unless_the_record_has_it(self):
        runs = self.finished("a", "b")
        for error, code in ((OSError(errno.EIO, "I/O error"), "SAVE_FAILED"), (KeyError(), "INTERNAL_ERROR")):
            with self.subTest(code), mock.patch.object(BatchFolder, "append_results", side_effect=error):
                (result,) = self.save([runs.pop()]).values()
                self.assertEqual((result.status, result.error.code, result.submitted), ("failed", code, True))
