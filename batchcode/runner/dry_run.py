"""Forecasts a plan: what its first requests would cost, and which of its tasks a real run would refuse."""

import functools
from collections import Counter
from itertools import islice

from batchcode.agent import preview
from batchcode.agent.runtime import Runtime
from batchcode.agent.spec import RunSpec
from batchcode.context.attachments import ReadAttachment
from batchcode.context.exchange import Usage, total_of
from batchcode.deadline import Deadline
from batchcode.failure import Diagnostic, Failure
from batchcode.runner.plan.planner import Plan
from batchcode.runner.plan.states import Refused, Runnable
from batchcode.settings.table import Settings
from batchcode.store.sessions import Rehearsal
from batchcode.tasks.preview import Forecast
from batchcode.tasks.task import Action, Prompt, Task

_SHOWN = 3  # of the prompts, and as many notes about attachments


def forecast(plan: Plan, runtime: Runtime) -> Forecast:
    store, tasks, usages = Rehearsal(runtime.home), [], []
    notes: dict[Diagnostic, None] = {}

    @functools.cache
    def fixed_tokens(settings: Settings, schema: str | None) -> int:
        return preview.fixed_tokens(runtime.resolver.describe(settings), schema)

    @functools.cache
    def reader(settings: Settings) -> ReadAttachment:
        deadline = Deadline(float("inf"), runtime.cancellation)
        return runtime.attachment_reader(runtime.resolver.describe(settings), deadline, notes.setdefault)

    @functools.cache
    def history_tokens(session: str, action: Action, settings: Settings) -> int:
        ref = store.index.find(session)
        return (
            preview.history_tokens(action, store.unused(ref).stored().history, reader(settings)) if ref else 0
        )

    def first_request(task: Task, spec: RunSpec) -> Usage:
        settings, action = spec.effective.settings, task.action
        tokens = fixed_tokens(settings, task.answer_schema)
        if isinstance(action, Prompt):
            tokens, action = (
                preview.checked_tokens(spec.effective, action, tokens, reader(settings)),
                Prompt(""),
            )
        tokens += history_tokens(task.session or task.fork_from or "", action, settings)
        tokens = min(tokens, settings.context_budget or tokens)  # a history that is longer gets compacted
        return Usage(tokens).priced(spec.effective.prices(tokens))

    for planned in plan.tasks:
        try:
            if isinstance(planned.state, Runnable):
                usages.append(first_request(planned.task, planned.state.spec))
            tasks.append(planned.preview())
        except Failure as failure:
            tasks.append(planned._replace(state=Refused(failure)).preview())
    for at in islice((at for at, each in enumerate(tasks) if each.state in ("runnable", "refused")), _SHOWN):
        if isinstance(prompt := (task := tasks[at].task).action, Prompt):
            tasks[at] = tasks[at]._replace(task=task._replace(action=preview.readable(prompt, runtime.blobs)))
    warnings = [note for spec in plan.specs() for note in spec.effective.warnings]
    counts = Counter(each.state for each in tasks)
    return Forecast(tasks, total_of(usages), [*plan.warnings, *warnings, *islice(notes, _SHOWN)], counts)
