"""Shows and applies what a batch's tasks have changed in their worktrees."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from batchcode import codec, files
from batchcode.api.batches import StoredBatch
from batchcode.api.tables import selected
from batchcode.deadline import Deadline
from batchcode.failure import Diagnostic, Failure, as_failure
from batchcode.home import Home
from batchcode.store.worktree import Worktree
from batchcode.tasks.result import Result
from batchcode.tasks.task import Prompt, Task
from batchcode.tools.worktree.applying import Destination, Histories
from batchcode.tools.worktree.private import PrivateRepository
from batchcode.tools.worktree.versions import Conflict, Version, histories, merged

APPLIED, ALREADY_APPLIED, UNCHANGED, LEFT = "applied", "already_applied", "unchanged", "left"


class FileStat(NamedTuple):
    """Counts the lines that a task has added to a file and removed from it; None if the file is binary."""

    path: str
    added: int | None
    removed: int | None


class TaskChange(NamedTuple):
    """Holds all that a task's worktree differs by from the copy, as the task left it."""

    task: Task
    result: Result
    trees: Sequence[str] = ()
    repository: str = ""
    git: PrivateRepository | None = None  # that has the trees, unless the session is gone

    @property
    def about(self) -> str | None:
        """Returns the start of the row that the task was made from."""
        row = (self.task.origin and self.task.origin.row) or {}
        return codec.one_line(codec.cell_text(row.get("name", next(iter(row.values())))), 60) if row else None

    def _opened(self) -> PrivateRepository:
        if self.git:
            return self.git
        hint = "".join(f"`git apply {path}` applies its patch." for path in _patches_of(self.result))
        raise Failure("PATCH_LEFT", "Its session's copy is gone, or has moved on.", hint)

    @property
    def is_empty(self) -> bool:
        return len(self.trees) < 2 and not _patches_of(self.result)

    def histories(self) -> Histories:
        return {} if self.is_empty else histories(self._opened(), self.trees)

    def patch(self) -> bytes:
        return b"" if self.is_empty else self._opened().patch(self.trees[0], self.trees[-1])

    def stats(self) -> list[FileStat]:
        if self.is_empty:
            return []
        lines = self._opened().entries("diff-tree", "-r", "--numstat", self.trees[0], self.trees[-1])
        rows = (line.split("\t", 2) for line in lines)
        return [FileStat(path, *(None if it == "-" else int(it) for it in counts)) for *counts, path in rows]

    def commit_message(self) -> str:
        asked = self.task.action.content if isinstance(self.task.action, Prompt) else self.result.name
        check = f"Checked with: {self.result.check.command}" if self.result.check else ""
        parts = codec.one_line(asked, 72), codec.shorten(self.result.answer_text.strip(), 2000), check
        return "\n\n".join(filter(None, parts)).replace("\0", "") + "\n"


def _patches_of(result: Result) -> list[str]:
    return [path for path in result.artifacts if re.search(r"/[0-9a-f]{32}\.patch$", path)]


def _change_of(home: Home, task: Task, result: Result) -> TaskChange:
    tree = Worktree(home, result.sessionid or "none")
    if not (baseline := tree.baseline()):
        return TaskChange(task, result, result.trees)
    # Version 0.4 kept the trees of a session's last run only.
    is_last = any(path.endswith(f"/{baseline.run_id}.patch") for path in result.artifacts)
    trees = result.trees or (baseline.trees() if is_last else ())
    git = PrivateRepository(tree.checkout, tree.metadata, Deadline(float("inf")))
    return TaskChange(
        task, result, trees, baseline.repository, git if trees and trees[0] in baseline.trees() else None
    )


def changes_of(batch: StoredBatch, where: Sequence[str]) -> tuple[list[TaskChange], Sequence[Diagnostic]]:
    """Returns the changes of the tasks that meet the conditions, and warnings."""
    outcome = selected(batch.unscored(), where)
    pairs = zip(outcome.tasks, outcome.results, strict=True)
    changes = [_change_of(batch.folder.home, *pair) for pair in pairs]
    if not any(each.trees or each.repository or not each.is_empty for each in changes):
        cause = f"No task of the batch {outcome.label} has worked in a worktree."
        raise Failure("NOT_FOUND", cause, "Only a task with --worktree makes a patch.")
    return [each for each in changes if outcome.shows(each.result)], outcome.warnings


class Collision(NamedTuple):
    """Names a file that several completed tasks have changed."""

    path: str
    tasks: list[str]
    conflicts: list[str]  # those whose change cannot be merged with the ones before


def collisions_of(changes: Sequence[TaskChange]) -> list[Collision]:
    found: dict[tuple[str, str], tuple[Collision, Version | None]] = {}
    for change, git in (
        (each, each.git) for each in changes if each.git and each.result.status == "completed"
    ):
        for path, history in change.histories().items():
            collision, version = found.get((change.repository, path), (Collision(path, [], []), history[0]))
            collision.tasks.append(change.result.name)
            try:
                found[change.repository, path] = collision, merged(git, history, version)
            except Conflict:
                collision.conflicts.append(change.result.name)
    return [collision for _, (collision, _) in sorted(found.items()) if len(collision.tasks) > 1]


class Application(NamedTuple):
    """Says what became of one task's change."""

    change: TaskChange
    state: str
    files: Sequence[str] = ()
    commit: str | None = None
    reason: str | None = None  # why it is left


def apply_changes(changes: Sequence[TaskChange], commits: bool, is_dry_run: bool) -> Iterator[Application]:
    """Applies those of completed tasks, in order."""
    completed = [each for each in changes if each.result.status == "completed" and each.git]
    successors: dict[tuple[str, ...], list[TaskChange]] = {}
    for change in completed:
        for end in range(2, len(change.trees)):
            successors.setdefault((change.repository, *change.trees[:end]), []).append(change)
    with ExitStack() as held:
        destinations = {}
        for top in filter(os.path.isdir, sorted({each.repository for each in completed})):
            held.enter_context(files.locked_folder(top))
            destinations[top] = Destination(top, commits, is_dry_run)
        for change in changes:
            later = successors.get((change.repository, *change.trees), ())
            try:
                yield _applied(change, destinations.get(change.repository), later)
            except (Failure, OSError) as error:
                yield Application(change, LEFT, reason=as_failure(error).message)


def _applied(change: TaskChange, destination: Destination | None, later: Sequence[TaskChange]) -> Application:
    if (result := change.result).status != "completed":
        code = f", with {result.error.code}" if result.error else ""
        return Application(change, LEFT, reason=f"Its status is {result.status}{code}.")
    if not (history := change.histories()):
        return Application(change, UNCHANGED)
    if not destination:
        return Application(change, LEFT, reason=f"The repository {change.repository} is gone.")
    if any(_is_in(destination, each) for each in later) or not any(plan := destination.plan(history)):
        return Application(change, ALREADY_APPLIED, list(history))
    return Application(change, APPLIED, list(history), destination.carry_out(plan, change.commit_message()))


def _is_in(destination: Destination, change: TaskChange) -> bool:
    try:
        return not any(destination.plan(change.histories()))
    except Failure:
        return False
