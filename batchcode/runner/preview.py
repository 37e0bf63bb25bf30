"""What would be sent, with nothing sent or written."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from batchcode import codec
from batchcode.context.compile import Transcript, unknown_outcome
from batchcode.context.exchange import Request, Usage, total_of
from batchcode.context.history import USER, Block, Numbering
from batchcode.context.tokens import estimate
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.home import Home
from batchcode.providers.model import adapter_for
from batchcode.runner.batch import Batch
from batchcode.runner.job import Job
from batchcode.runner.opening import check_history
from batchcode.runner.prompt import system_prompt
from batchcode.runner.task import Action, Prompt, Task
from batchcode.runner.view import saved_view, window_for
from batchcode.runner.window import Explanation
from batchcode.settings.merge import Effective
from batchcode.settings.table import Settings
from batchcode.store.folder import Stored
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Rehearsal
from batchcode.tools.toolbox import chosen_tools


class Preview(NamedTuple):
    body: bytes
    warnings: list[Diagnostic]
    explanation: Explanation


def preview(effective: Effective, home: Home, stored: Stored, content: str | None) -> Preview:
    transcript, numbering = Transcript(stored.history), Numbering(stored.history)
    blocks = [
        *map(unknown_outcome, transcript.unanswered.values()),
        *([Block(USER, content)] if content else []),
    ]
    for block in blocks:
        transcript.add(numbering.turn([block], codec.timestamp()))
    notes, messages = [*effective.warnings, *transcript.warnings], transcript.messages

    def no_summary(*_: object) -> str:
        notes.append(
            warning("SUMMARY_DUE", "A run would first ask for a summary; an extract stands in for it here.")
        )
        return ""

    specs = tuple(tool.spec for tool in chosen_tools(effective))
    window = window_for(effective.settings, saved_view(home, stored.info), messages)
    request = window.fit(Request(system_prompt(effective), specs, messages), no_summary)
    adapter = adapter_for(effective)
    body = adapter.body(request)
    return Preview(body, [*notes, *filter(None, [adapter.omitted])], window.explain(request))


class Forecast(NamedTuple):
    jobs: list[Job]
    usage: Usage  # of each waiting task's first request, with no output


def forecast(batch: Batch, tasks: Sequence[Task]) -> Forecast:
    """A dry run. What a real one would refuse is raised, or left on its job."""
    jobs, store, usages = batch.rehearse(tasks), Rehearsal(batch.home), []

    @functools.cache
    def fixed_tokens(settings: Settings, schema: str | None) -> int:
        effective = batch.resolver.describe(settings)
        specs = [tool.spec for tool in chosen_tools(effective, schema)]
        return estimate(system_prompt(effective) + codec.compact(specs))

    @functools.cache
    def history_tokens(ref: SessionRef, action: Action) -> int:
        messages = check_history(action, store.unused(ref).stored()).transcript.messages
        return sum(
            estimate(message.text or "") + (message.chars - len(message.text or "")) // 4
            for message in messages
        )

    for job in jobs:
        if job.effective and not (job.failure or job.adopted):
            action, source = job.task.action, store.index.find(job.task.session or job.task.fork_from or "")
            tokens = fixed_tokens(job.effective.settings, job.task.answer_schema)
            tokens += estimate(action.text) if isinstance(action, Prompt) else 0
            try:
                tokens += (
                    history_tokens(source, Prompt("") if isinstance(action, Prompt) else action)
                    if source
                    else 0
                )
            except Failure as failure:
                job.failure = failure
            tokens = min(tokens, job.effective.settings.context_budget or tokens)
            usages.append(Usage(tokens).priced(job.effective.prices))
    return Forecast(jobs, total_of(usages))
