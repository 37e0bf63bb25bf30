"""Shows and applies what a batch's tasks have changed in their worktrees."""

import os
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import NamedTuple

from batchcode import codec, files
from batchcode.api.batches import StoredBatch
from batchcode.api.tables import selected
from batchcode.deadline import Deadline
from batchcode.failure import Diagnostic, Failure, as_failure
from batchcode.home import Home
from batchcode.store.worktree import Worktree
from batchcode.tasks.result import Result
from batchcode.tasks.task import REDUCE, Prompt, Task
from batchcode.tools.worktree.applying import Change, Destination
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
    ancestors: Sequence[str] = ()  # the sessions that made its first trees, if it is a fork
    objection: str = ""  # to applying it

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

    def to_files(self, applied: Container[str]) -> Change:
        """Includes an earlier tree only if that was applied. Otherwise lines like its own are someone else's."""
        key = f"{self.result.sessionid} {self.trees[-1] if self.trees else ''}"
        makers = self.result.sessionid, *self.ancestors
        between = [tree for tree in self.trees[1:-1] if any(f"{it} {tree}" in applied for it in makers)]
        trees = *self.trees[:1], *between, *self.trees[-1:]
        return Change(key, self.result.name, {} if self.is_empty else histories(self._opened(), trees))

    def _runs(self) -> list[tuple[PrivateRepository, str, str]]:
        """Returns the trees before and after each run. Their sum would hide what a later run took back."""
        git = None if self.is_empty else self._opened()
        return [(git, *pair) for pair in pairwise(self.trees)] if git else []

    def patch(self) -> bytes:
        return b"".join(git.patch(before, after) for git, before, after in self._runs())

    def stats(self) -> list[FileStat]:
        lines = (
            line
            for git, *trees in self._runs()
            for line in git.entries("diff-tree", "-r", "--numstat", *trees)
        )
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
    has_trees = trees and trees[0] in baseline.trees()
    return TaskChange(
        task, result, trees, baseline.repository, git if has_trees else None, baseline.ancestors
    )


def _objection(change: TaskChange, must_be_checked: bool) -> str:
    result, check = change.result, change.task.change.values.get("check")
    if result.status != "completed":
        code = f", with {result.error.code}" if result.error else ""
        return f"Its status is {result.status}{code}."
    if change.is_empty:
        return ""
    if result.lacks_check(check):
        return "It has not passed the batch's present check, as its session has moved on."
    if must_be_checked and change.task.role == REDUCE and not result.check:
        return f"A reduce is not checked. --where=name={result.name} applies it all the same."
    return ""


def changes_of(batch: StoredBatch, where: Sequence[str]) -> tuple[list[TaskChange], Sequence[Diagnostic]]:
    """Returns the changes of the tasks that meet the conditions, and warnings."""
    batch.require_callers()
    outcome = selected(batch.unscored(), where)
    pairs = zip(outcome.tasks, outcome.results, strict=True)
    changes = [_change_of(batch.folder.home, *pair) for pair in pairs]
    if not any(each.trees or each.repository or not each.is_empty for each in changes):
        cause = f"No task of the batch {outcome.label} has worked in a worktree."
        raise Failure("NOT_FOUND", cause, "Only a task with --worktree makes a patch.")
    shown = [each for each in changes if outcome.shows(each.result)]
    must_be_checked = len(shown) > 1 and any(each.result.check for each in changes)
    shown = [each._replace(objection=_objection(each, must_be_checked)) for each in shown]
    problems = (problem for each in shown for problem in each.result.problems())
    return shown, [*outcome.warnings, *(each for each in problems if each.code == "CHECK_CHANGED_FILES")]


class Collision(NamedTuple):
    """Names a file that several completed tasks have changed."""

    path: str
    tasks: list[str]
    conflicts: list[str]  # those whose change cannot be merged with the ones before


def collisions_of(changes: Sequence[TaskChange]) -> list[Collision]:
    found: dict[tuple[str, str], tuple[Collision, Version | None]] = {}
    applied = set[str]()
    for change, git in ((each, each.git) for each in changes if each.git and not each.objection):
        applied.add((own := change.to_files(applied)).id)
        for path, history in own.histories.items():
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


def apply_changes(
    home: Home, changes: Sequence[TaskChange], commits: bool, is_dry_run: bool
) -> Iterator[Application]:
    """Applies those of completed tasks, in order."""
    ready = [each for each in changes if each.git and not each.objection]
    successors: dict[tuple[str, ...], list[TaskChange]] = {}
    for change in ready:
        for end in range(2, len(change.trees)):
            successors.setdefault((change.repository, *change.trees[:end]), []).append(change)
    with ExitStack() as held:
        destinations = {}
        for top in filter(os.path.isdir, sorted({each.repository for each in ready})):
            held.enter_context(files.locked_folder(top))
            log = home.path("state", "applied", f"{codec.digest(os.fsencode(top))[:16]}.jsonl")
            destinations[top] = Destination(top, log, commits, is_dry_run)
        for change in changes:
            later = successors.get((change.repository, *change.trees), ())
            try:
                yield _applied(change, destinations.get(change.repository), later)
            except (Failure, OSError) as error:
                yield Application(change, LEFT, reason=as_failure(error).message)


def _applied(task: TaskChange, destination: Destination | None, later: Sequence[TaskChange]) -> Application:
    if task.objection:
        return Application(task, LEFT, reason=task.objection)
    if not (change := task.to_files(destination.applied if destination else ())).histories:
        return Application(task, UNCHANGED)
    if not destination:
        return Application(task, LEFT, reason=f"The repository {task.repository} is gone.")
    if any(_is_in(destination, each) for each in later):
        return Application(task, ALREADY_APPLIED, list(change.histories))
    commit = destination.carry_out(change, plan := destination.plan(change), task.commit_message())
    return Application(task, APPLIED if any(plan) else ALREADY_APPLIED, list(change.histories), commit)


def _is_in(destination: Destination, task: TaskChange) -> bool:
    try:
        return not any(destination.plan(task.to_files(destination.applied)))
    except Failure:
        return False
