"""Recognises a repeated call's tasks in its batch's record, by what they ask."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from batchcode import codec
from batchcode.failure import Failure
from batchcode.runner.plan.graph import Graph
from batchcode.runner.record import Entry, Record
from batchcode.settings.merge import Resolver
from batchcode.tasks.result import Result
from batchcode.tasks.task import Erased, Prompt, Task


class Match(NamedTuple):
    """Pairs a task with what the batch's record has on it, if anything."""

    position: int  # in its stage
    key: str
    task: Task
    entry: Entry | None
    earlier: Result | None

    def standing_result(self) -> Result | None:
        """Returns the recorded result if it stands. One that was erased is of no use to whoever asks again."""
        earlier = self.earlier
        is_usable = earlier and (earlier.has_answer or isinstance(self.task.action, Erased))
        return earlier if earlier and earlier.status == "completed" and is_usable else None

    def run_id(self) -> str:
        return self.entry.run_id if self.entry else os.urandom(16).hex()

    def identity(self, offset: int) -> Result:
        """Returns a result that only says which task it is of. `offset` counts the tasks of earlier stages."""
        task, entry = self.task, self.entry
        index = task.origin.position if task.origin else offset + self.position
        is_fine = task.change.values.get("granularity") == "fine"
        if entry:
            return Result(index, entry.name, entry.sessionid, created=entry.created, fine=is_fine)
        return Result(index, task.session or task.name or f"task-{index + 1}", None, fine=is_fine)


def _model_asked(task: Task, resolver: Resolver) -> str:
    """Returns nothing if a session decides, as its settings can change without the task changing."""
    values = task.change.values
    if "model" in values or ("modelconf" not in values and (task.session or task.fork_from)):
        return str(values.get("model", ""))
    try:
        return str(resolver.profile_of(values)[1].values.get("model", ""))
    except Failure:
        return ""  # the pre-check reports it


def match_tasks(
    tasks: Sequence[Task], graph: Graph, resolver: Resolver, known: Record, reserved: Iterable[str]
) -> list[Match]:
    """Gives each task a key and looks that up. Identical tasks are numbered, so that each of them runs."""
    entries, keys, counts = {entry.key: entry for entry in known.entries}, [""] * len(tasks), Counter[str]()
    # A task that comes back must not inherit the result of the one that --redo-changed replaced.
    taken = {*reserved, *(known.results.keys() - entries.keys())}
    taken.update(task.action.key for task in tasks if isinstance(task.action, Erased))
    for position in graph.order:
        if isinstance((task := tasks[position]).action, Erased):
            keys[position] = task.action.key
            continue
        stem = task.key(_model_asked(task, resolver), [keys[needed] for needed in graph.needs[position]])
        counts[stem] += 1
        while (key := f"{stem}-{counts[stem]}") in taken:
            counts[stem] += 1
        keys[position] = key
    return [
        Match(at, key, tasks[at], entries.get(key), known.results.get(key) if key in entries else None)
        for at, key in enumerate(keys)
    ]


def _difference(old: Task, new: Task) -> str:
    before, after = old.asked(), new.asked()
    before, after = before | before.pop("action"), after | after.pop("action")
    changed = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    return " and ".join(changed) or ("model or needed task" if new.needs else "model")


def mismatch(batch: str, gone: Sequence[Entry], matches: Sequence[Match], stage: Sequence[Entry]) -> Failure:
    positions = {entry.key: position for position, entry in enumerate(stage)}
    new = [match for match in matches if not match.entry]
    examples = []
    for entry in gone[:3]:
        position, action = positions[entry.key], entry.task.action
        label = entry.task.label
        alike = [each for each in new if each.task.label == label and (label or each.position == position)]
        text = f" ({codec.compact(codec.one_line(action.content, 40))})" if isinstance(action, Prompt) else ""
        fate = f"differs in its {_difference(entry.task, alike[0].task)}" if alike else "is gone"
        examples.append(f"{label or f'task {position + 1}'}{text} {fate}")
    cause = f"{len(gone)} of the {len(stage)} tasks recorded for the batch {batch} changed or went: {'; '.join(examples)}."
    hint = "Pass --redo-changed to run the new ones in it, or choose another --batch."
    if all(example.endswith("differs in its model") for example in examples):
        hint += " To keep its answers instead, give the earlier model with --model."
    return Failure("BATCH_MISMATCH", cause, hint)
