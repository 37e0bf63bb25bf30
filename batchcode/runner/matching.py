"""Recognises a repeated call's tasks in its batch's record, by what they ask."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from batchcode import codec
from batchcode.failure import Failure
from batchcode.runner.graph import Graph
from batchcode.runner.job import Job
from batchcode.runner.record import Entry, Record
from batchcode.runner.task import Erased, Prompt, Task
from batchcode.settings.merge import Resolver


def _model_asked(task: Task, resolver: Resolver) -> str:
    """Empty if a session decides, as its settings can change without the task changing."""
    values = task.change.values
    if "model" in values or ("modelconf" not in values and (task.session or task.fork_from)):
        return str(values.get("model", ""))
    try:
        return str(resolver.profile_of(values)[1].values.get("model", ""))
    except Failure:
        return ""  # the pre-check reports it


def jobs_of(tasks: Sequence[Task], graph: Graph, resolver: Resolver, reserved: Iterable[str]) -> list[Job]:
    """Identical tasks are numbered, so that each of them runs. None gets a `reserved` key."""
    jobs: dict[int, Job] = {}
    taken = {*reserved, *(task.action.key for task in tasks if isinstance(task.action, Erased))}
    counts: Counter[str] = Counter()
    for position in graph.order:
        task, needs = tasks[position], tuple(jobs[needed] for needed in graph.needs[position])
        if isinstance(task.action, Erased):
            key = task.action.key
        else:
            stem = task.key(_model_asked(task, resolver), [job.key for job in needs])
            counts[stem] += 1
            while (key := f"{stem}-{counts[stem]}") in taken:
                counts[stem] += 1
        jobs[position] = Job(position, task, key, needs)
    return [jobs[position] for position in range(len(tasks))]


def recognise(jobs: Sequence[Job], record: Record) -> None:
    """Gives each recorded job its entry, and its result if that is to stand."""
    entries = {entry.key: entry for entry in record.entries}
    for job in jobs:
        if entry := entries.get(job.key):
            job.recorded, job.run_id, job.created = entry, entry.run_id, entry.created
            job.earlier = record.results.get(job.key)
            # A result that was erased with its session is of no use to a caller who asks again.
            usable = job.earlier and (job.earlier.has_answer or isinstance(job.task.action, Erased))
            if job.earlier and job.earlier.status == "completed" and usable:
                job.result = job.earlier._replace(position=job.index)


def _difference(old: Task, new: Task) -> str:
    before, after = old.asked(), new.asked()
    before, after = before | before.pop("action"), after | after.pop("action")
    changed = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    return " and ".join(changed) or ("model or needed task" if new.needs else "model")


def mismatch(label: str, gone: Sequence[Entry], jobs: Sequence[Job], stage: Sequence[Entry]) -> Failure:
    positions = {entry.key: position for position, entry in enumerate(stage)}
    new = [job for job in jobs if not job.recorded]
    examples = []
    for entry in gone[:3]:
        position, action = positions[entry.key], entry.task.action
        alike = [
            job
            for job in new
            if job.task.label == entry.task.label and (job.task.label or job.position == position)
        ]
        text = f" ({codec.compact(codec.one_line(action.content, 40))})" if isinstance(action, Prompt) else ""
        fate = f"differs in its {_difference(entry.task, alike[0].task)}" if alike else "is gone"
        examples.append(f"{entry.task.label or f'task {position + 1}'}{text} {fate}")
    cause = f"{len(gone)} of the {len(stage)} tasks recorded for the batch {label} changed or went: {'; '.join(examples)}."
    hint = "Pass --redo-changed to run the new ones in it, or choose another --batch."
    if all(example.endswith("differs in its model") for example in examples):
        hint += " To keep its answers instead, give the earlier model with --model."
    return Failure("BATCH_MISMATCH", cause, hint)
