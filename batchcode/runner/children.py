"""Runs the tasks that an agent delegates, as a batch of their own inside their parent's."""

from collections.abc import Sequence
from contextlib import closing

from batchcode.agent.runtime import Runtime
from batchcode.context.exchange import Usage, total_of
from batchcode.failure import Failure
from batchcode.runner.batch import Admitted, Batch
from batchcode.runner.plan.states import PlannedTask, Runnable
from batchcode.runner.pool.slots import Slots
from batchcode.tasks.delegation import Delegation
from batchcode.tasks.events import Event, TaskEnded
from batchcode.tasks.options import Options
from batchcode.tasks.result import Result
from batchcode.tasks.stage import Stage


def _in_checkout(admitted: Admitted, session_id: str) -> Admitted:
    def moved(task: PlannedTask) -> PlannedTask:
        if not isinstance(state := task.state, Runnable):
            return task
        return task._replace(state=state._replace(spec=state.spec._replace(checkout_of=session_id)))

    return admitted._replace(plan=admitted.plan._replace(tasks=list(map(moved, admitted.plan.tasks))))


def run_children(shared: Runtime, slots: Slots, delegation: Delegation) -> Sequence[Result]:
    """Runs on the parent's thread. Made again after a kill, the call finds its record and goes on from there."""
    runtime, spent = shared.for_children(delegation.cancellation), dict[int, Usage]()

    def on_event(event: Event) -> None:
        if isinstance(event, TaskEnded) and spent:
            spent[event.result.position] = event.result.usage
            delegation.on_spent(total_of(spent.values()))

    options = Options(batch_id=delegation.id, is_resume=True, parallel=slots.width)
    with slots.given_up(delegation.cancellation), closing(Batch(runtime, options, on_event, slots)) as batch:
        admitted = _in_checkout(batch.admit(Stage(delegation.tasks)), delegation.checkout_of)
        spent.update(enumerate((task.settled or task.blank).usage for task in admitted.plan.tasks))
        if (before := total_of(spent.values())).total > delegation.charged.total:
            runtime.budget.add(before.minus(delegation.charged))  # by those that a kill cut off
            delegation.on_spent(before)
        results = [each.result for each in batch.run(admitted)]
        batch.conclude(lambda outcome: outcome)
    # The parent's call is then left unanswered, so that a resume goes on with these tasks.
    stops = (runtime.reason_not_to_start(spec.effective) for spec in admitted.plan.specs())
    is_whole = all(result.status == "completed" for result in results)
    if stop := delegation.cancellation.reason or (None if is_whole else next(filter(None, stops), None)):
        raise Failure(stop.code, stop.cause, stop.next_step)
    return results
