"""Makes a session's private checkout at its first run, and a patch of its changes after each run."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from batchcode import files
from batchcode.agent.run_log import RunLog
from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.table import Settings
from batchcode.settings.tools import entries_of
from batchcode.store.audit import Audit
from batchcode.store.worktree import Baseline, Worktree
from batchcode.tools.path_policy import PathPolicy, open_folder, path_policy_of, replace_regular
from batchcode.tools.worktree.git import UserRepository
from batchcode.tools.worktree.mirror import Mirrors
from batchcode.tools.worktree.packing import Files, commit_of, link_objects, object_files, packs_of
from batchcode.tools.worktree.private import PrivateRepository, rules_for, write_skeleton
from batchcode.tools.worktree.repository import files_to_copy, hidden_name, repository_of, unavailable
from batchcode.tools.worktree.sharing import shared_names

_PATCH_SECONDS = 300


class Checkout:
    """Gives a run a session's checkout. That session's lock is held, by the run or by its parent."""

    def __init__(self, home: Home, session_id: str, settings: Settings, paths: PathPolicy) -> None:
        self._home, self._tree = home, Worktree(home, session_id)
        self._repository, patterns = repository_of(home, settings), entries_of(settings.worktree_share)
        self.paths = paths.in_checkout(self._repository, self._tree.checkout)
        names = shared_names(path_policy_of(home, settings), self._repository, tuple(patterns))
        self._mirrors = Mirrors(self.paths, names, self._tree.mirrors)

    def resume(self, audit: Audit) -> None:
        """Keeps what a run has made so far, before it goes on. Raises Failure if only patches are left of that."""
        baseline = self._tree.baseline()
        if not baseline and (len(audit.trees) > 1 or os.path.lexists(self._patch_path(audit))):
            hint = f"Its patches are in {self.paths.workspace}. A new task in the session gets a new copy."
            raise Failure("WORKTREE_UNAVAILABLE", "The copy that the run has worked in is gone.", hint)
        if baseline and baseline.run_id == audit.run_id and audit.status == "completed":
            # The user may have applied that tree, and a later apply must know it to merge from it.
            self._tree.save(baseline._replace(between=(*baseline.between, baseline.after)))

    def _patch_path(self, audit: Audit) -> str:
        return f"{self.paths.workspace}/{audit.run_id}.patch"

    def open(self, parent_id: str | None, deadline: Deadline) -> None:
        """Makes the checkout if there is none: from that of the session `parent_id`, or from the user's."""
        self._baseline = self._tree.baseline() or self._make(parent_id, deadline)
        if self._baseline.repository != self._repository:
            cause = f"The session's checkout is of {self._baseline.repository}, not of {self._repository}."
            raise unavailable(cause, "Fork the session")
        for name in self._mirrors.names:
            if self._git().entries("ls-files", "--", f":(literal){name}"):  # the patch would delete them
                raise unavailable(f"The session's copy has its own {name}.", "Share that in a new session")
        self._git().ignore(self._mirrors.names)
        self._mirrors.make()
        self._restore()  # after a kill during a check
        self.join()

    def join(self) -> None:
        """Uses the checkout as it is, which another run has opened."""
        baseline = self._tree.baseline()
        paths = self.paths._replace(is_screened=bool(baseline and baseline.is_screened))
        self.paths = self._mirrors.opened(paths._replace(shared=(self._tree.copied_objects,)))
        os.close(open_folder(self.paths.start, create=True, private=False))

    def note_written(self, path: str) -> None:
        self._tree.note_written(path)

    def _git(self) -> PrivateRepository:
        # A deadline of its own, as the run's may have passed.
        return PrivateRepository(self._tree.checkout, self._tree.metadata, Deadline(_PATCH_SECONDS))

    def _snapshot(self) -> str:
        git = self._git()
        return git.snapshot(self._permitted((*git.changed(), *self._tree.written())))

    @contextmanager
    def restored(self) -> Iterator[list[str]]:
        """Undoes what the block changes of a patch's files. The list then names those that it changed or deleted."""
        self._mirrors.link()
        self._tree.note_checked(self._snapshot())
        changed: list[str] = []
        try:
            yield changed
        finally:
            changed += self._restore()

    def _restore(self) -> list[str]:
        changed = []
        if (before := self._tree.checked()) and (after := self._snapshot()) != before:
            changed = self._git().entries("diff-tree", "-r", "--name-only", "--diff-filter=a", before, after)
            self._git().switch(after, before)
        self._tree.note_checked(None)
        return changed

    def save_patch(self, log: RunLog) -> None:
        """Writes the run's patch. The baseline moves only after that, so a killed run's work is in the next."""
        audit = log.audit
        baseline = self._baseline.advanced(audit.run_id, self._snapshot())
        patch = (
            self._git().patch(baseline.before, baseline.after) if baseline.before != baseline.after else b""
        )
        path = self._patch_path(audit)
        audit.trees = baseline.trees()
        if patch:
            replace_regular(path, patch)
            files.sync([path, self.paths.workspace])
            if path not in audit.artifacts:
                audit.artifacts.append(path)
                log.save_audit()
        elif path in audit.artifacts:  # the resumed run took its changes back
            files.remove(path)
            audit.artifacts.remove(path)
        self._tree.save(baseline)

    def _permitted(self, names: Iterable[str]) -> list[str]:
        return [
            name for name in dict.fromkeys(names) if not self.paths.denies(f"{self._tree.checkout}/{name}")
        ]

    def _make(self, parent_id: str | None, deadline: Deadline) -> Baseline:
        tree = self._tree
        tree.remove()
        try:
            parent = Worktree(self._home, parent_id or "none")
            if parent_id and (theirs := parent.baseline()) and theirs.repository == self._repository:
                names = PrivateRepository(parent.checkout, parent.metadata, deadline).files()
                start = self._fill(
                    Files(parent.checkout, self._permitted((*names, *parent.written()))), deadline
                )
                for objects in (f"{parent.metadata}/objects", parent.copied_objects):  # of the earlier trees
                    link_objects(Files(objects, object_files(objects)), f"{tree.metadata}/objects")
                baseline = theirs.forked(parent_id, start)
            else:
                names = files_to_copy(self._home, self.paths, self._mirrors.names, deadline)
                start = self._fill(Files(self._repository, names), deadline)
                baseline = Baseline(self._repository, start, start, is_screened=True)
            tree.save(baseline)
        except BaseException:
            tree.remove()
            raise
        return baseline

    def _fill(self, source: Files, deadline: Deadline) -> str:
        """Copies the files, gives the agent a repository with one commit of them, and returns their tree.

        That commit lacks the dot files and key files, or it would show what a sandbox hides.
        """
        tree, user = self._tree, UserRepository(self._repository, deadline)
        object_format, rules = user.object_format(), user.ignore_rules()
        hidden = {name: part for name in source.names if (part := hidden_name(self.paths, name))}
        write_skeleton(tree.metadata, object_format, tree.copied_objects, rules)
        files.make_folder(tree.checkout)
        git, own = PrivateRepository(tree.checkout, tree.metadata, deadline), f"{tree.checkout}/.git"
        shown = source._replace(names=[name for name in source.names if name not in hidden])
        commit = packs_of(self._home.root).commit(git, shown, tree.copied_objects)
        git.run("read-tree", "--reset", "-u", commit)
        unseen = (
            *(os.path.relpath(part, tree.checkout) for part in {*hidden.values()}),
            *self._mirrors.names,
        )
        write_skeleton(own, object_format, tree.copied_objects, rules + rules_for(unseen))
        files.write(f"{own}/refs/heads/main", f"{commit}\n".encode())
        shutil.copy2(f"{tree.metadata}/index", f"{own}/index")
        if hidden:
            git.switch(commit, commit_of(git, source._replace(names=list(hidden)), commit))
        return git.text("write-tree")
