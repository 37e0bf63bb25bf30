"""A last task over all of a batch's answers, in several rounds if they do not fit one request."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from batchcode import codec
from batchcode.context.tokens import estimate, fitting_start
from batchcode.failure import Failure
from batchcode.runner.job import Job
from batchcode.runner.opening import quoted
from batchcode.runner.result import Result
from batchcode.runner.task import PARTIAL, REDUCE, Prompt, Task

if TYPE_CHECKING:
    from batchcode.runner.batch import Batch

_UNKNOWN_ROOM = 100_000  # tokens; halved whenever the provider says that it is too much
_LEAST_ROOM = 200
_ROUNDS = 12
_NOTES = (
    "The results above are one part of many. Condense them into short notes that keep every fact, figure and "
    "count that this final request needs, and say how many results they cover:\n\n"
)


def _room(batch: Batch, task: Task, prompt: str) -> int:
    """The tokens of results that one request can take."""
    settings = batch.resolver.merge(task.change.apply({}))
    windows = (settings.context_budget, settings.max_context_chars // 4)
    return max(_LEAST_ROOM, min(filter(None, windows), default=2 * _UNKNOWN_ROOM) // 2 - estimate(prompt))


def _piece(job: Job) -> str:
    assert job.result
    row, action = job.task.origin and job.task.origin.row, job.task.action
    about = action.content if isinstance(action, Prompt) else ""
    if row:  # a long cell must not push out the one that says which row this is
        about = ", ".join(f"{key}={codec.shorten(str(value), 80)}" for key, value in row.items())
    return quoted(job.result, codec.one_line(about, 200) if not job.task.name else "")


def _groups(pieces: Sequence[str], room: int) -> list[str]:
    groups: list[list[str]] = [[]]
    used = 0
    for piece in pieces:
        while piece:
            part = fitting_start(piece, room)
            if groups[-1] and used + estimate(part) > room:
                groups.append([])
                used = 0
            groups[-1].append(part)
            used, piece = used + estimate(part), piece[len(part) :]
    return ["".join(group) for group in groups]


def _overflowed(results: Sequence[Result]) -> bool:
    return any(
        result.error and result.error.code in ("CONTEXT_OVERFLOW", "CONTEXT_LIMIT") for result in results
    )


def _named(batch: Batch, task: Task) -> Task:
    """The answers are paid for by now, so a session that has the name already must not stop their reduce."""
    stem = f"{(batch.options.name or batch.folder.id)[:110]}-reduce"
    task, number = task._replace(name=stem, role=REDUCE), 1
    while (failure := batch.rehearse([task])[0].failure) and failure.code == "TARGET_EXISTS":
        number += 1
        task = task._replace(name=f"{stem}-{number}")
    return task


def run_reduce(batch: Batch, template: Task) -> None:
    assert isinstance(template.action, Prompt)
    request, jobs = template.action.content, list(batch.jobs)
    if not jobs:  # a shard may have no task, which is no error
        return
    completed = [(job, job.result) for job in jobs if job.result and job.result.status == "completed"]
    pieces = [_piece(job) for job, result in completed if result.has_answer]  # not those that were erased
    count = f"{len(completed)} of {len(jobs)} tasks completed; answers missing: {len(jobs) - len(pieces)}."
    room = _room(batch, template, request)
    trouble = None if pieces else "No task completed."
    for _ in range(_ROUNDS):
        if batch.is_interrupted or trouble:
            break
        groups = _groups(pieces, room)
        if len(groups) == 1 or any(job.held for job in jobs):
            final = template._replace(action=Prompt(f"{groups[0]}{count}\n\n{request}"))
            batch.admit([_named(batch, final)])
            if not _overflowed(batch.run()) or room <= _LEAST_ROOM:
                return
            batch.supersede()
            room = max(_LEAST_ROOM, estimate(groups[0]) // 2)
            continue
        batch.admit(
            [template._replace(action=Prompt(group + _NOTES + request), role=PARTIAL) for group in groups]
        )
        notes = batch.run()
        if _overflowed(notes) and room > _LEAST_ROOM:
            room = max(_LEAST_ROOM, room // 2)
        elif error := next((note.error for note in notes if note.error), None):
            trouble = f"A partial reduce failed with {error.code}: {error.text}"
        else:
            pieces = [f"<notes>\n{note.answer_text}\n</notes>\n\n" for note in notes]
            if sum(map(estimate, pieces)) >= sum(map(estimate, groups)):
                trouble = "The model's notes are no shorter than the answers, so they would never fit."
    if not batch.is_interrupted:
        cause = trouble or f"The answers still do not fit after {_ROUNDS} rounds."
        batch.admit(
            [_named(batch, template)],
            Failure("DEPENDENCY_FAILED", cause, "Mend that, then resume the batch."),
        )
        batch.run()
