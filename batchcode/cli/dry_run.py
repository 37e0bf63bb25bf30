"""`task --dry-run`."""

from __future__ import annotations

from collections.abc import Sequence

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.results import cost_text
from batchcode.cli.run_flags import View
from batchcode.home import locate
from batchcode.runner.batch import Batch, Options
from batchcode.runner.job import Job
from batchcode.runner.preview import forecast
from batchcode.runner.task import Prompt, Task

_PROMPTS, _PROMPT_CHARS, _PROBLEMS = 3, 2000, 10


def _prompt(job: Job) -> str:
    action = job.task.action
    if not isinstance(action, Prompt):
        return f"({type(action).__name__.lower()})"
    return "".join(
        codec.shorten(text, _PROMPT_CHARS) for text in (*action.attachments[:_PROMPTS], action.content)
    )


def print_dry_run(tasks: Sequence[Task], options: Options, view: View) -> int:
    with Batch(locate(), options) as batch:
        jobs, usage = forecast(batch, tasks)
    refused = [(job, job.failure) for job in jobs if job.failure]
    waiting = [job for job in jobs if not (job.result or job.adopted)]
    pending = sum(job.held for job in jobs)
    counts = {
        "count": len(jobs),
        "to_run": len(waiting) - len(refused),
        "refused": len(refused),
        "pending": pending,
    }
    counts["completed"] = len(jobs) - len(waiting) - pending
    statuses = {failure.exit_status for _, failure in refused}
    status = 2 if len(statuses) > 1 else max(statuses, default=0)
    prompts = [
        {"index": job.index, "name": job.task.label, "prompt": _prompt(job)} for job in waiting[:_PROMPTS]
    ]
    if view.json or view.jsonl:
        estimate = {"input_tokens": usage.input_tokens, "cost": usage.cost}
        terminal.out(
            codec.compact(
                {"dry_run": True, **counts, "prompts": prompts, "estimate": estimate, "exit": status}
            )
        )
    else:
        others = "".join(f", {key}={count}" for key, count in list(counts.items())[1:] if count)
        cost = cost_text(usage) or "null"
        apart = "output and the reduce" if options.reduce else "output"
        terminal.out(
            f"[dry-run: {len(jobs)} tasks{others}; nothing was written]",
            f"[estimate for the first request of each, {apart} apart: input_tokens={usage.input_tokens}, cost={cost}]",
            *(f"\n{each['name'] or each['index']}/prompt: {each['prompt']}" for each in prompts),
        )
    distinct = {
        failure.message: failure.within(job.task.label or f"Task {job.index + 1}")
        for job, failure in refused[::-1]
    }
    notes = (note for job in waiting if job.effective for note in job.effective.warnings)
    terminal.report(
        [
            *(failure.diagnostic() for failure in list(distinct.values())[::-1][:_PROBLEMS]),
            *view.warnings,
            *notes,
        ]
    )
    return status
