"""The one door: a start returns a handle with typed events, and a batch's record can be acted on later."""

import threading
from unittest import mock

from support import PATIENCE, Provider, say, stall, submit
from support.engine import EngineCase, stage_of

from batchcode import files
from batchcode.api.batches import StoredBatch
from batchcode.api.resuming import resumption
from batchcode.api.start import StagedBatch, admit, start
from batchcode.failure import Failure
from batchcode.runner.batch import Batch
from batchcode.settings.profiles import Change
from batchcode.store.batches import CANCEL
from batchcode.tasks.events import Progress, TaskEnded, TextArrived
from batchcode.tasks.options import Options


class Handles(EngineCase):
    def test_events_tell_of_progress_text_and_each_end(self):
        gate, seen = self.provider.gate(), []
        self.provider.script_for("b", gate.hold(say("Plain words")))

        for event in (handle := self.begin("a", "b", stream_text=True)).events():
            seen.append(event)
            if isinstance(event, Progress) and event.done == 1:
                gate.open()

        ended = [event.result for event in seen if isinstance(event, TaskEnded)]
        self.assertEqual(ended, handle.outcome().results)
        self.assertEqual(
            "".join(event.text for event in seen if isinstance(event, TextArrived)), "Plain words"
        )
        self.assertEqual((handle.counts, handle.has_ended), ((2, 2), True))

    def test_a_batch_needs_no_reader_and_leaves_no_text_unless_asked(self):
        self.provider.script(say("Plain words"))
        handle = self.begin("a")

        self.assertEqual(self.fates(handle), {"a": "completed"})
        self.assertEqual(
            [type(event) for event in handle.events() if type(event) is not Progress], [TaskEnded]
        )

    def test_a_cancelled_batch_resumes_and_is_deleted_through_its_record(self):
        self.provider.script_for("b", stall())
        handle = self.begin("a", "b", parallel=1)
        self.provider.wait_for_requests(2)
        self.assertFalse(handle.wait(0))

        handle.cancel()
        self.assertEqual(self.fates(handle), {"a": "completed", "b": "INTERRUPTED"})
        stored = StoredBatch.find(self.data, handle.batch_id)
        stages, options, _ = resumption(stored, Options(), Change())

        self.assertEqual(self.fates(start(self.data, stages, options)), {"a": "completed", "b": "completed"})
        self.assertEqual((len(self.provider.requests_for("a")), stored.outcome().state), (1, "completed"))
        self.assertEqual((stored.delete(with_sessions=True), self.home.names), ((2, []), {}))

    def test_a_reader_that_fails_cancels_the_batch_and_what_was_paid_for_is_saved(self):
        self.provider.script_for("b", stall())
        handle = self.begin("a", "b", name="n")

        def fail_at_an_end(event):
            if isinstance(event, TaskEnded):
                raise BrokenPipeError

        self.assertRaises(BrokenPipeError, handle.follow, fail_at_an_end)

        batch = StoredBatch.find(self.data, "n")
        self.assertEqual((batch.folder.is_live(), batch.outcome().results[0].answer), (False, "echo: a"))

    def test_an_error_of_the_work_itself_is_raised_and_frees_the_batch(self):
        self.patch(mock.patch.object(Batch, "conclude", side_effect=KeyError))

        with self.assertRaisesRegex(Failure, "INTERNAL_ERROR"):
            self.outcome(self.begin("a", name="n"))
        self.assertFalse(StoredBatch.find(self.data, "n").folder.is_live())

    def test_without_a_thread_every_task_fails_at_once(self):
        handle = admit(self.data, [stage_of("a")], Options())

        with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError):
            self.assertTrue(handle.wait(PATIENCE))

        self.assertEqual((self.fates(handle), self.provider.requests), ({"a": "WORKER_FAILED"}, []))

    def test_a_caller_can_decide_stage_by_stage(self):
        self.provider.script(submit("second"))
        with StagedBatch(self.data, Options()) as batch:
            (first,) = batch.admit(stage_of("first")).outcome()
            batch.admit(stage_of(first.result.answer)).outcome()
            outcome = batch.conclude()

        self.assertEqual(
            [(each.position, each.name) for each in outcome.results], [(0, "first"), (1, "second")]
        )

    def test_batches_of_one_process_share_connections_but_not_cancellation(self):
        self.provider.script_for("slow", stall())
        slow = self.begin("slow")
        self.provider.wait_for_requests(1)

        fates = [self.fates(self.begin(name)) for name in "ab"]
        slow.cancel()

        self.assertEqual((fates, self.provider.connections), ([{"a": "completed"}, {"b": "completed"}], 2))
        self.assertEqual(
            (self.fates(slow), self.fates(self.begin("c"))), ({"slow": "INTERRUPTED"}, {"c": "completed"})
        )

    def test_a_batch_does_not_wait_for_an_endpoint_that_only_another_has_reached(self):
        other = self.serve(Provider())
        self.add_profile("other", url=other.url, http_retries=0)
        self.provider.script_for("slow", stall())
        self.begin("slow")  # keeps the process's runtime in use
        first, *later = ({"name": name, "content": name, "modelconf": "other"} for name in "abc")
        self.assertEqual(self.fates(self.begin(first)), {"a": "completed"})
        other.stop()

        results = self.outcome(self.begin(*later, parallel=1)).results

        self.assertEqual([each.status for each in results], ["failed", "skipped"])

    def test_a_cancel_between_two_stages_is_heard_before_any_request(self):
        with StagedBatch(self.data, Options()) as batch:
            batch.admit(stage_of("first")).outcome()
            files.write(batch.folder.path(CANCEL), b"")

            (ended,) = batch.admit(stage_of("second")).outcome()

        self.assertEqual((ended.result.status, len(self.provider.requests)), ("interrupted", 1))

    def test_options_cannot_be_changed_once_they_are_checked(self):
        self.assertRaises(AttributeError, setattr, Options(), "parallel", -5)
        self.assertRaisesRegex(Failure, "parallel", Options().replace, parallel=-5)
