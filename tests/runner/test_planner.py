"""The planner, called directly: each task comes out done, held, refused or runnable, and nothing is written."""

from support import Usage, http_error, submit
from support.engine import EngineCase, stage_of

from batchcode.failure import Failure
from batchcode.runner.plan.planner import Planner
from batchcode.runner.plan.states import Done, Runnable
from batchcode.settings.merge import Resolver
from batchcode.store.batches import RESULTS, BatchFolder, batch_id_for
from batchcode.store.sessions import Rehearsal
from batchcode.tasks.options import Options


def states(plan):
    return [type(each.state).__name__ for each in plan.tasks]


class Plans(EngineCase):
    def plan(self, *records, refusal=None, **options):
        self.folder, before = BatchFolder(self.data, batch_id_for("b")), self.home.files()
        planner = Planner(self.folder, Options(name="b", **options), Resolver(self.data))
        plan, self.writes = planner.plan(Rehearsal(self.data), stage_of(*records, refusal=refusal))
        self.assertEqual(self.home.files(), before)
        return plan

    def test_each_task_gets_one_of_the_four_states(self):
        self.outcome(self.begin("done", name="b"))
        missing, after = {"session": "absent", "content": "x"}, {"content": "y", "needs": ["held"]}

        plan = self.plan("done", missing, "new", after, "held", limit=4)

        self.assertEqual(states(plan), ["Done", "Refused", "Runnable", "Held", "Held"])
        self.assertEqual(plan.tasks[0].state.result.answer, "echo: done")
        self.assertEqual(plan.tasks[1].state.failure.code, "NOT_FOUND")
        self.assertEqual([entry.held for entry in plan.entries], [False, False, False, True, True])
        self.assertEqual((plan.header.attempt, plan.tasks[3].needs), (2, (4,)))

    def test_a_runnable_task_is_a_frozen_spec_with_its_ids_and_settings(self):
        (task,) = self.plan({"name": "a", "content": "Hi", "temperature": 0.25}).tasks

        spec, entry = task.state.spec, task.entry(1, 0)
        self.assertEqual((spec.action.text, spec.effective.settings.temperature), ("Hi", 0.25))
        self.assertEqual((spec.session_id, spec.run_id), (entry.sessionid, entry.run_id))
        self.assertEqual(list(self.writes.claimed), [spec.session_id])
        for value, field in ((task, "state"), (task.state, "spec"), (spec, "run_id")):
            self.assertRaises(AttributeError, setattr, value, field, None)

    def test_a_failed_run_goes_on_under_its_ids_with_what_it_spent(self):
        self.provider.script(submit("first", usage=Usage(7, 3)), http_error(400))
        record = {"name": "a", "content": "a", "stop_on_submit": False}
        (failed,) = self.outcome(self.begin(record, name="b")).results

        (task,) = self.plan(record).tasks

        self.assertIsInstance(task.state, Runnable)
        self.assertEqual(task.state.spec.checkpoint.audit.run_id, self.home.session("a").audits[0]["run_id"])
        self.assertEqual((task.blank.usage, task.blank.answer), (failed.usage, "first"))
        self.assertGreater(failed.usage.total, 0)

    def test_an_answer_that_only_its_session_has_is_done_and_still_to_be_recorded(self):
        handle = self.begin("a", name="b")
        self.outcome(handle)
        (self.home.path / "state" / "batches" / handle.batch_id / RESULTS).unlink()

        (task,) = self.plan("a").tasks

        self.assertIsInstance(task.state, Done)
        self.assertEqual(
            (task.state.result.answer, task.state.is_recorded, task.settled), ("echo: a", False, None)
        )

    def test_a_refusal_of_the_stage_spares_what_is_done(self):
        self.outcome(self.begin("a", name="b"))

        plan = self.plan("a", "c", refusal=Failure("DEPENDENCY_FAILED", "No."))

        self.assertEqual((states(plan), self.writes.claimed), (["Done", "Refused"], {}))

    def test_a_changed_task_is_refused_or_else_retired_with_its_cost(self):
        paid = self.outcome(self.begin("a", name="b")).usage
        changed = {"name": "a", "content": "other"}

        with self.assertRaisesRegex(Failure, "BATCH_MISMATCH.*differs in its content"):
            self.plan(changed)
        plan = self.plan(changed, redo_changed=True)

        self.assertEqual(
            (states(plan), plan.others, len(plan.entries), len(plan.retired)), (["Runnable"], [paid], 1, 1)
        )

    def test_tasks_that_cannot_run_together_are_refused_whole(self):
        a, b = ({"name": name, "content": "x", "needs": [other]} for name, other in ("ab", "ba"))
        for code, records, options in (
            ("INVALID_TASK.*cycle", (a, b), {}),
            ("DUPLICATE_SESSION", ("a", "a"), {}),
            ("MISSING_PRICES", ("a",), {"budget_cost": 1}),
        ):
            with self.subTest(code), self.assertRaisesRegex(Failure, code):
                self.plan(*records, **options)
