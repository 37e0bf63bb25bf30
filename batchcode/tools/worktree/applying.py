"""Brings a worktree's changes into the user's checkout, whole or not at all."""

import os
from collections.abc import Container, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.tools.worktree.apply_log import ApplyLog, Step, state_of
from batchcode.tools.worktree.git import UserRepository
from batchcode.tools.worktree.user_files import UserFiles, Versions, folders_above
from batchcode.tools.worktree.user_index import UserIndex
from batchcode.tools.worktree.versions import Conflict, History, Version, lines_of, merged, merged_again

Histories = Mapping[str, History]
_BY_HAND = "merge it by hand from `batchcode batch diff`, or give the task to a new session."


class Change(NamedTuple):
    """Holds what one task did to files."""

    id: str
    name: str
    histories: Histories

    @property
    def commit_id(self) -> str:
        """Returns what the log calls its commit, which may come long after its change to the files."""
        return f"{self.id} commit"


class Plan(NamedTuple):
    """Holds the files that are to change in the checkout, and in the next commit."""

    files: Versions
    commit: Versions


def _left(cause: str, next_step: str) -> Failure:
    return Failure("PATCH_LEFT", cause, next_step)


def _unmatched(lines: Sequence[bytes], other: Version | None) -> set[int]:
    """Returns the positions of the lines that another version lacks."""
    blocks = SequenceMatcher(None, lines, lines_of(other)).get_matching_blocks()
    return set(range(len(lines))).difference(*(range(start, start + size) for start, _, size in blocks))


def _loses_work(
    copied: Version | None, staged: Version | None, current: Version | None, wanted: Version | None
) -> bool:
    """Says whether lines would go that the agent saw, and of which git has no copy. A merge keeps all others."""
    if staged in (copied, current) or wanted == current:
        return False
    seen, lines = lines_of(copied), lines_of(current)
    uncommitted = {seen[at] for at in _unmatched(seen, staged)}
    return any(lines[at] in uncommitted for at in _unmatched(lines, staged) & _unmatched(lines, wanted))


class Destination:
    """Applies one change after another to a repository. Each method raises Failure with why one is left."""

    def __init__(self, top: str, log_path: str, commits: bool, is_dry_run: bool) -> None:
        self._files, self._commits, self._is_dry_run = UserFiles(top, is_dry_run), commits, is_dry_run
        self._git, self._log = UserRepository(top, Deadline(float("inf"))), ApplyLog(log_path, is_dry_run)
        self._index = UserIndex(self._git)
        self._indexes = {"": self._index}  # also of submodules, by their folders
        self._staged: dict[str, Version | None] = {}
        self._committed: dict[str, Version | None] = {}
        self._changed_by: dict[str, list[str]] = {}  # the tasks of this call, for each file
        if commits:
            self._index.require_identity()
            if self._index.is_merging():
                raise _left(f"A merge is going on in {top}.", "Finish it, or leave out --commit.")

    @property
    def applied(self) -> Container[str]:
        """Returns the IDs of the changes that have ever been applied here."""
        return self._log.changes

    def plan(self, change: Change) -> Plan:
        files, commit = dict[str, Version | None](), dict[str, Version | None]()
        for name, history in change.histories.items():
            current, staged = self._files.version(name), self._staged_version(name)
            try:
                wanted = self._merged(change, name, current, change.id)
            except Conflict:
                raise self._conflict(change, name) from None
            if _loses_work(history[0], staged, current, wanted):
                hint = (
                    "Commit that, then repeat." if self._commits else "Commit or `git add` that, then repeat."
                )
                raise _left(f"It would overwrite uncommitted lines of {name}.", hint)
            if wanted != current:
                files[name] = wanted
            if self._commits:
                commit.update(self._to_commit(change, name))
        if obstacle := self._files.obstacle(files):
            raise _left(f"{obstacle} is in the way of one of its files.", "Move that, then repeat.")
        return Plan(files, commit)

    def _merged(self, change: Change, name: str, current: Version | None, logged_as: str) -> Version | None:
        history = change.histories[name]
        changes, states = self._log.past_of(state_of(name, current))
        if current not in history and changes & {change.id, change.commit_id}:
            return current
        is_edited_since = logged_as in self._log.changes and not any(
            state_of(name, each) in states for each in history
        )
        return (merged_again if is_edited_since else merged)(self._git, history, current)

    def _conflict(self, change: Change, name: str) -> Failure:
        others = ", ".join(self._changed_by.get(name, ())[-5:])
        cause = f"{name} conflicts with what has changed in it since the copy was made"
        if change.id in self._log.changes:  # whether that was kept or discarded, only the user knows
            cause += ", though the task was applied once."
            return _left(cause, f"If you have built on that, nothing is missing. Otherwise {_BY_HAND}")
        return _left(f"{cause}, as by {others}." if others else f"{cause}.", _BY_HAND.capitalize())

    def _owner(self, name: str) -> str:
        """Returns the folder of the submodule that a file is in, or ""."""
        return next((it for it in folders_above(name) if os.path.lexists(f"{self._files.top}/{it}/.git")), "")

    def _staged_version(self, name: str) -> Version | None:
        """Returns the file as git has it. It is first called before any patch has changed the file."""
        if name not in self._staged:
            if (owner := self._owner(name)) not in self._indexes:
                nested = UserRepository(f"{self._files.top}/{owner}", self._git.deadline)
                self._indexes[owner] = UserIndex(nested)
            index, inner = self._indexes[owner], name[len(owner) :].lstrip("/")
            if inner in index.clean:
                self._staged[name] = self._files.version(name)
            else:
                self._staged[name] = index.version(inner, index.staged.get(inner))
        return self._staged[name]

    def _to_commit(self, change: Change, name: str) -> Versions:
        """Merges into the last commit's file, so that uncommitted work stays uncommitted."""
        if owner := self._owner(name):
            raise _left(f"{name} is in the submodule {owner}.", "Leave out --commit.")
        if name not in self._committed:
            entry = self._index.committed.get(name)
            is_as_staged = entry == self._index.staged.get(name)
            self._committed[name] = self._staged[name] if is_as_staged else self._index.version(name, entry)
        try:
            wanted = self._merged(change, name, last := self._committed[name], change.commit_id)
        except Conflict:
            cause = f"Its change to {name} builds on work that is not committed."
            raise _left(cause, "Commit that, or leave out --commit.") from None
        if wanted != last and self._staged[name] not in (last, wanted):
            raise _left(f"{name} has staged changes.", "Commit or unstage them, or leave out --commit.")
        return {} if wanted == last else {name: wanted}

    def carry_out(self, change: Change, plan: Plan, message: str) -> str | None:
        """Returns the ID of the commit, if it makes one. A plan that changes nothing is logged too, once."""
        before = {name: self._files.version(name) for name in change.histories}
        in_files = (
            _steps(before, {**before, **plan.files})
            if plan.files or change.id not in self._log.changes
            else []
        )
        with (
            self._log.recording(change.id, in_files),
            self._log.recording(change.commit_id, _steps(self._committed, plan.commit)),
            self._files.changed_to(plan.files),
        ):
            commit = (
                self._index.commit(plan.commit, message) if plan.commit and not self._is_dry_run else None
            )
        self._committed.update(plan.commit)
        self._staged.update(plan.commit)
        for name in plan.files:
            self._changed_by.setdefault(name, []).append(change.name)
        return commit


def _steps(before: Versions, after: Versions) -> list[Step]:
    return [(state_of(name, before[name]), state_of(name, version)) for name, version in after.items()]
