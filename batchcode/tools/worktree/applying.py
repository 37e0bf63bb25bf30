"""Brings a worktree's changes into the user's checkout, whole or not at all."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.tools.worktree.git import UserRepository
from batchcode.tools.worktree.user_files import UserFiles, Versions, folders_above
from batchcode.tools.worktree.user_index import UserIndex
from batchcode.tools.worktree.versions import Conflict, History, Version, merged

Histories = Mapping[str, History]


class Plan(NamedTuple):
    """Holds the files that are to change in the checkout, and in the next commit."""

    files: Versions
    commit: Versions


def _left(cause: str, next_step: str) -> Failure:
    return Failure("PATCH_LEFT", cause, next_step)


def _lines(version: Version | None) -> Counter[bytes]:
    return Counter(version.data.splitlines() if version else ())


class Destination:
    """Applies one change after another to a repository. Each method raises Failure with why one is left."""

    def __init__(self, top: str, commits: bool, is_dry_run: bool) -> None:
        self._files, self._commits, self._is_dry_run = UserFiles(top, is_dry_run), commits, is_dry_run
        self._git = UserRepository(top, Deadline(float("inf")))
        self._index = UserIndex(self._git)
        self._indexes = {"": self._index}  # also of submodules, by their folders
        self._staged: dict[str, Version | None] = {}
        self._committed: dict[str, Version | None] = {}
        if commits:
            self._index.require_identity()
            if self._index.is_merging():
                raise _left(f"A merge is going on in {top}.", "Finish it, or leave out --commit.")

    def plan(self, histories: Histories) -> Plan:
        files, commit = dict[str, Version | None](), dict[str, Version | None]()
        for name, history in histories.items():
            current, staged = self._files.version(name), self._staged_version(name)
            wanted = self._merged(name, history, current, "has changed since the copy was made")
            # The agent saw such lines, and may have changed them; but git has no other copy of them.
            if (_lines(history[0]) - _lines(staged)) & (
                _lines(current) - _lines(wanted)
            ) and current != staged:
                raise _left(
                    f"It would overwrite uncommitted lines of {name}.",
                    "Commit or `git add` that, then repeat.",
                )
            if wanted != current:
                files[name] = wanted
            if self._commits and (change := self._to_commit(name, history)):
                commit.update(change)
        if obstacle := self._files.obstacle(files):
            raise _left(f"{obstacle} is in the way of one of its files.", "Move that, then repeat.")
        return Plan(files, commit)

    def _merged(self, name: str, history: History, current: Version | None, how: str) -> Version | None:
        try:
            return merged(self._git, history, current)
        except Conflict:
            hint = "Merge it by hand from `batchcode batch diff`, or give the task to a new session."
            raise _left(f"{name} {how}, in a way that conflicts.", hint) from None

    def _owner(self, name: str) -> str:
        """Returns the folder of the submodule that a file is in, or ""."""
        return next((it for it in folders_above(name) if os.path.lexists(f"{self._files.top}/{it}/.git")), "")

    def _staged_version(self, name: str) -> Version | None:
        """Returns the file as git has it. It is first called before any patch has changed the file."""
        if name not in self._staged:
            if (owner := self._owner(name)) not in self._indexes:
                self._indexes[owner] = UserIndex(
                    UserRepository(f"{self._files.top}/{owner}", self._git.deadline)
                )
            index, inner = self._indexes[owner], name[len(owner) :].lstrip("/")
            is_clean = inner in index.staged and inner not in index.modified
            self._staged[name] = (
                self._files.version(name) if is_clean else index.version(inner, index.staged.get(inner))
            )
        return self._staged[name]

    def _to_commit(self, name: str, history: History) -> Versions:
        """Merges into the last commit's file, so that uncommitted work stays uncommitted."""
        if owner := self._owner(name):
            raise _left(f"{name} is in the submodule {owner}.", "Leave out --commit.")
        if name not in self._committed:
            entry = self._index.committed.get(name)
            is_as_staged = entry == self._index.staged.get(name)
            self._committed[name] = self._staged[name] if is_as_staged else self._index.version(name, entry)
        last = self._committed[name]
        wanted = self._merged(name, history, last, "differs in the last commit from what was copied")
        if wanted != last and self._staged[name] not in (last, wanted):
            raise _left(f"{name} has staged changes.", "Commit or unstage them, or leave out --commit.")
        return {} if wanted == last else {name: wanted}

    def carry_out(self, plan: Plan, message: str) -> str | None:
        """Returns the ID of the commit, if it makes one."""
        with self._files.changed_to(plan.files):
            commit = (
                self._index.commit(plan.commit, message) if plan.commit and not self._is_dry_run else None
            )
        self._committed.update(plan.commit)
        self._staged.update(plan.commit)
        return commit
