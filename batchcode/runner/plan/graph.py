"""Works out the order among a stage's tasks, and which of them share a session."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from batchcode.failure import Failure, did_you_mean
from batchcode.store.index import Index
from batchcode.tasks.task import Task


class Graph:
    """Refuses unknown needs, cycles, and tasks that would touch one session with no order between them."""

    def __init__(self, tasks: Sequence[Task], index: Index) -> None:
        self._tasks, self._index = tasks, index
        self._labelled: dict[str, list[int]] = {}
        self._namer: dict[str, int] = {}
        for position, task in enumerate(tasks):
            if task.label:
                self._labelled.setdefault(task.label, []).append(position)
            if task.name and task.name != task.session:
                self._namer.setdefault(task.name, position)
        self.needs = [tuple(self._needed(label, at) for label in task.needs) for at, task in enumerate(tasks)]
        self.order = self._sorted()
        # A session's identity is its ID if it has one, and otherwise a text that is no ID.
        self.identity = [self._own_identity(position) for position in range(len(tasks))]
        self.chains: dict[str, list[int]] = {}
        for position in self.order:
            self.chains.setdefault(self.identity[position], []).append(position)
        self._check_sessions()

    def _needed(self, label: str, position: int) -> int:
        """Returns the nearest task before this one that has the label, or else the last that has."""
        candidates = self._labelled.get(label)
        if not candidates:
            hint = f"{did_you_mean(label, list(self._labelled)[:2000])}needs takes the names of tasks in this call."
            cause = f"Task {position + 1} needs {label}, but no task has that name."
            raise Failure("INVALID_TASK", cause, hint)
        return candidates[bisect_left(candidates, position) - 1]

    def _sorted(self) -> list[int]:
        if not any(self.needs):
            return list(range(len(self.needs)))
        import graphlib

        try:
            sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
            for position in range(len(self.needs)):
                sorter.add(position)  # first, so that tasks that need nothing keep their order
            for position, needs in enumerate(self.needs):
                sorter.add(position, *needs)
            return list(sorter.static_order())
        except graphlib.CycleError as error:
            cycle = " needs ".join(str(self._tasks[position].label) for position in error.args[1][::-1][:8])
            cause = f"The tasks form a cycle: {cycle}."
            raise Failure("INVALID_TASK", cause, "Remove one of the needs.") from None

    def _own_identity(self, position: int) -> str:
        session = self._tasks[position].session
        return self.identity_of(session) if session else f"new {position}"

    def identity_of(self, ref: str) -> str:
        for _ in range(len(self._namer)):  # bounded, as renames can go round in a circle
            if ref not in self._namer:
                break
            renamed = self._tasks[self._namer[ref]].session
            if renamed is None:
                return f"new {self._namer[ref]}"
            ref = renamed
        return found.id if (found := self._index.find(ref)) else f"missing {ref}"

    def follows(self, later: int, earlier: int) -> bool:
        seen: set[int] = set()
        todo = [later]
        while todo:
            needs = self.needs[todo.pop()]
            if earlier in needs:
                return True
            todo += (position for position in needs if position not in seen)
            seen.update(needs)
        return False

    def forks_late(self, position: int) -> bool:
        """Says whether the fork's source changes in this batch before the fork starts."""
        chain = self.chains.get(self.identity_of(self._tasks[position].fork_from or ""), [])
        return bool(chain) and self.follows(position, chain[0])

    def _check_sessions(self) -> None:
        for position, task in enumerate(self._tasks):
            if task.name in self._namer and self.identity[self._namer[task.name]] != self.identity[position]:
                raise _duplicate(self._namer[task.name], position, task.name)
            for other in self.chains.get(self.identity_of(task.fork_from), ()) if task.fork_from else ():
                if other != position and not (self.follows(position, other) or self.follows(other, position)):
                    cause = f"Task {position + 1} forks {task.fork_from}, which task {other + 1} runs."
                    raise Failure("FORK_CONFLICT", cause, "Order them with needs, or use two calls.")
        for chain in self.chains.values():
            for earlier, later in pairwise(chain):
                if not self.follows(later, earlier):
                    raise _duplicate(earlier, later, self._tasks[later].label)


def _duplicate(first: int, second: int, label: str | None) -> Failure:
    cause = f"Tasks {first + 1} and {second + 1} both use the session {label}."
    return Failure("DUPLICATE_SESSION", cause, "Give each its own, or order them with needs.")
