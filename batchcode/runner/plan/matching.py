"""Recognises a repeated call's tasks in its batch's record, by what they ask."""

import os
from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from batchcode import codec
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.runner.plan.graph import Graph
from batchcode.runner.plan.staleness import Staleness
from batchcode.runner.record import Entry, Record
from batchcode.settings.merge import Resolver
from batchcode.tasks.options import Options
from batchcode.tasks.result import Result
from batchcode.tasks.task import Erased, Prompt, Task


class Match(NamedTuple):
    """Pairs a task with what the batch's record has on it, if anything."""

    position: int  # in its stage
    key: str
    task: Task
    entry: Entry | None = None
    earlier: Result | None = None
    changed: Sequence[str] = ()  # the settings that shaped its answer, and are different now
    is_revived: bool = False
    is_unchecked: bool = False  # its answer has not met the present check, and its run can go on to that

    @property
    def staleness(self) -> Diagnostic | None:
        text = f"This answer was made with another {', '.join(self.changed)}."
        return warning("SETTINGS_CHANGED", text) if self.changed else None

    @property
    def is_answered(self) -> bool:
        return self.standing_result(keeps_overflow=False) is not None

    def standing_result(self, keeps_overflow: bool) -> Result | None:
        """Returns the recorded result if it stands. One that was erased is of no use to whoever asks again."""
        if (earlier := self.earlier) and keeps_overflow and earlier.has_overflowed:
            return earlier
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


class Matcher:
    """Gives each task of a stage its key and its entry, if the record has one or had. Identical tasks each get their own."""

    def __init__(self, known: Record, resolver: Resolver, staleness: Staleness, options: Options) -> None:
        self._known, self._resolver, self._staleness, self._options = known, resolver, staleness, options
        self._places = {entry.key: place for place, entry in enumerate(known.entries)}
        self._taken = {*known.results, *(entry.key for entry in known.all_entries)}
        self._numbers = Counter[str]()
        self._answered_by = {result.model for result in known.results.values()}
        # A record from before `models` was kept has only the tasks to go by.
        asked = known.header.models or (_model_asked(entry.task, resolver) for entry in known.entries)
        self._old_models, self._new_models = dict.fromkeys(asked), set[str]()
        self.redone: dict[str, Sequence[str]] = {}  # the settings that have changed, by the old entry's key
        self.given_up: set[str] = set()  # the keys of unanswered entries whose forerunner has the answer

    @property
    def models(self) -> list[str]:
        """Returns those that the batch's keys are made with."""
        return sorted({*self._old_models, *self._new_models})

    def match(self, tasks: Sequence[Task], graph: Graph, reserved: Collection[str]) -> list[Match]:
        erased = {task.action.key for task in tasks if isinstance(task.action, Erased)}
        self._taken.update(reserved, erased)
        self._live = _by_question(
            each for each in self._known.entries if each.key not in reserved and each.key not in erased
        )
        self._retired = _by_question(self._known.retired)
        matches: dict[int, Match] = {}
        for position in graph.order:
            needed = [matches[at].key for at in graph.needs[position]]
            matches[position] = self._match(Match(position, "", tasks[position]), needed)
        return [matches[position] for position in range(len(tasks))]

    def _match(self, match: Match, needed: list[str]) -> Match:
        if isinstance((task := match.task).action, Erased):
            place = self._places.get(key := task.action.key)
            return match._replace(key=key) if place is None else self._with(match, self._known.entries[place])
        model = _model_asked(task, self._resolver)
        takes_over = self._options.is_resume or (model in self._answered_by and model not in self._old_models)
        questions = [
            task.key(each, needed)
            for each in dict.fromkeys([model, *(self._old_models if takes_over else ())])
        ]
        if queues := [queue for each in questions for queue in self._live.get(each, {}).values() if queue]:
            found = self._with(match, min(queues, key=lambda queue: self._places[queue[0].key]).popleft())
            if not found.is_answered and (answered := self._revived(match, questions, only_answered=True)):
                self.given_up.add(found.key)
                return answered
            if not (found.changed and self._options.redo_changed):
                return found
            self.redone[found.key] = found.changed
        return self._revived(match, questions) or self._new(match, questions[0], model)

    def _with(self, match: Match, entry: Entry) -> Match:
        earlier, changed = self._known.results.get(entry.key), self._staleness.changed(match.task, entry)
        match = match._replace(key=entry.key, entry=entry, earlier=earlier, changed=changed)
        if "check" in changed and match.task.change.values.get("check") and self._staleness.can_go_on(entry):
            return match._replace(changed=[name for name in changed if name != "check"], is_unchecked=True)
        return match

    def _revived(self, match: Match, questions: list[str], only_answered: bool = False) -> Match | None:
        """Takes back an entry that --redo-changed once replaced, so that its answer is not paid for again."""
        queues = (queue for each in questions for queue in self._retired.get(each, {}).values() if queue)
        offers = ((self._with(match, queue[0]), queue) for queue in queues)
        if only_answered:
            offers = ((found, queue) for found, queue in offers if found.is_answered and not found.changed)
        best = min(offers, key=lambda offer: (len(offer[0].changed), not offer[0].is_answered), default=None)
        if best is None or (best[0].changed and self._options.redo_changed):
            return None
        best[1].popleft()
        return best[0]._replace(is_revived=True)

    def _new(self, match: Match, question: str, model: str) -> Match:
        self._new_models.add(model)
        self._numbers[question] += 1
        while (key := f"{question}-{self._numbers[question]}") in self._taken:
            self._numbers[question] += 1
        return match._replace(key=key)


def _by_question(entries: Iterable[Entry]) -> dict[str, dict[int, deque[Entry]]]:
    """Queues the entries that ask the same, apart for each attempt, as those of one mostly share their settings."""
    queues: dict[str, dict[int, deque[Entry]]] = {}
    for entry in entries:
        queues.setdefault(entry.key.rpartition("-")[0], {}).setdefault(entry.attempt, deque()).append(entry)
    return queues


def _difference(old: Task, new: Task) -> str:
    before, after = old.asked(), new.asked()
    before, after = before | before.pop("action"), after | after.pop("action")
    changed = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    return " and ".join(changed) or ("model or needed task" if new.needs else "model")


def mismatch(
    batch: str, gone: Sequence[Entry], matches: Sequence[Match], stage: Sequence[Entry], to_pay: int
) -> Failure:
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
    hint = (
        f"--redo-changed goes on, and pays for {to_pay} task(s); another --batch pays for all {len(matches)}."
    )
    if all(example.endswith("differs in its model") for example in examples):
        from shlex import quote

        resume = f"`batchcode batch resume {quote(batch)}` with the new --modelconf or --model"
        hint = f"{resume} keeps its answers and runs only the rest. {hint}"
    return Failure("BATCH_MISMATCH", cause, hint)
