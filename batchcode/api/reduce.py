"""Runs a last task over all of a batch's answers, in several rounds if they do not fit one request."""

from collections.abc import Iterator, Sequence

from batchcode import codec
from batchcode.bulk.splitting import grouped
from batchcode.context.tokens import estimate, fitting_start
from batchcode.failure import Failure
from batchcode.runner.batch import Batch
from batchcode.tasks.result import Ended
from batchcode.tasks.stage import Source, Stage
from batchcode.tasks.task import PARTIAL, REDUCE, Prompt, Task

_UNKNOWN_ROOM = 100_000  # tokens; halved whenever the provider says that it is too much
_LEAST_ROOM = 200
_ROUNDS = 12
_NOTES = (
    "The results above are one part of many. Condense them into short notes that keep every fact, figure and "
    "count that this final request needs, and say how many results they cover:\n\n"
)


def _room(batch: Batch, task: Task, prompt: str) -> int:
    """Returns the tokens of results that one request can take."""
    settings = batch.runtime.resolver.merge(task.change.apply({}))
    windows = (settings.context_budget, settings.max_context_chars // 4)
    return max(_LEAST_ROOM, min(filter(None, windows), default=2 * _UNKNOWN_ROOM) // 2 - estimate(prompt))


def _piece(ended: Ended) -> str:
    row, action = ended.task.origin and ended.task.origin.row, ended.task.action
    about = action.content if isinstance(action, Prompt) else ""
    if row:  # a long cell must not push out the one that says which row this is
        about = ", ".join(f"{key}={codec.shorten(str(value), 80)}" for key, value in row.items())
    return ended.result.quoted("" if ended.task.name else codec.one_line(about, 200))


def _fitting_parts(pieces: Sequence[str], room: int) -> Iterator[str]:
    for piece in pieces:
        while piece:
            yield (part := fitting_start(piece, room))
            piece = piece[len(part) :]


def _groups(pieces: Sequence[str], room: int) -> list[str]:
    return ["".join(group) for group in grouped(_fitting_parts(pieces, room), estimate, room)]


def _overflowed(stage: Sequence[Ended]) -> bool:
    return any(each.result.has_overflowed for each in stage)


def _named(batch: Batch, task: Task, source: Source) -> Task:
    """Gives the reduce a free name, as a session that has the usual one must not stop it."""
    stem = f"{(batch.options.name or batch.folder.id)[:110]}-reduce"
    task, number = task._replace(name=stem, role=REDUCE), 1
    while (
        failure := batch.rehearse(Stage([task], source)).tasks[0].preview().failure
    ) and failure.code == "TARGET_EXISTS":
        number += 1
        task = task._replace(name=f"{stem}-{number}")
    return task


def run_reduce(batch: Batch, template: Task, source: Source) -> None:
    def run(tasks: list[Task], refusal: Failure | None = None) -> list[Ended]:
        return batch.run(
            batch.admit(Stage(tasks, source, refusal=refusal, keeps_overflows=room > _LEAST_ROOM))
        )

    assert isinstance(template.action, Prompt)
    if batch.rows and not batch.is_cancelled:
        batch.ended += batch.rows.ended()
    request, asked = template.action.content, list(batch.ended)
    if not asked:  # a shard may have no task, which is no error
        return
    completed = [each for each in asked if each.result.status == "completed"]
    pieces = [_piece(each) for each in completed if each.result.has_answer]  # not those that were erased
    count = f"{len(completed)} of {len(asked)} tasks completed; answers missing: {len(asked) - len(pieces)}."
    room, trouble = _room(batch, template, request), None if pieces else "No task completed."
    for _ in range(_ROUNDS):
        if batch.is_cancelled or trouble:
            break
        groups = _groups(pieces, room)
        if len(groups) == 1 or not all(each.result.has_ended for each in asked):
            last = template._replace(action=Prompt(f"{groups[0]}{count}\n\n{request}"))
            final = run([_named(batch, last, source)])
            if not _overflowed(final) or room <= _LEAST_ROOM:
                return
            batch.supersede(final)
            room = max(_LEAST_ROOM, estimate(groups[0]) // 2)
            continue
        prompts = (Prompt(group + _NOTES + request) for group in groups)
        notes = run([template._replace(action=prompt, role=PARTIAL) for prompt in prompts])
        if _overflowed(notes) and room > _LEAST_ROOM:
            room = max(_LEAST_ROOM, room // 2)
        elif error := next(filter(None, (note.result.error for note in notes)), None):
            trouble = f"A partial reduce failed with {error.code}: {error.text}"
        else:
            pieces = [f"<notes>\n{note.result.answer_text}\n</notes>\n\n" for note in notes]
            if sum(map(estimate, pieces)) >= sum(map(estimate, groups)):
                trouble = "The model's notes are no shorter than the answers, so they would never fit."
    if not batch.is_cancelled:
        cause = trouble or f"The answers still do not fit after {_ROUNDS} rounds."
        refusal = Failure("DEPENDENCY_FAILED", cause, "Mend that, then resume the batch.")
        run([_named(batch, template, source)], refusal)
