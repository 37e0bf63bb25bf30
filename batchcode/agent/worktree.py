"""Makes a session's private checkout at its first run, and a patch of its changes after each run."""

import errno
import functools
import os
import shutil
import stat
from collections.abc import Iterable

from batchcode import files
from batchcode.agent.run_log import RunLog
from batchcode.agent.spec import RunSpec
from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.table import Settings
from batchcode.store.worktree import Baseline, Worktree
from batchcode.tools.git import PrivateRepository, UserRepository
from batchcode.tools.path_policy import (
    PathPolicy,
    in_git,
    open_folder,
    open_regular,
    path_policy_of,
    replace_regular,
    within,
)

_LOOKUP_SECONDS = 30
_PATCH_SECONDS = 300


def _unavailable(cause: str, fix: str) -> Failure:
    return Failure("WORKTREE_UNAVAILABLE", cause, f"{fix}, or pass --unset=worktree.")


def _top_of(workdir: str) -> str:
    git = UserRepository(workdir, Deadline(_LOOKUP_SECONDS))
    try:
        top = os.path.realpath(git.text("rev-parse", "--show-toplevel"))
    except Failure as failure:
        if failure.code != "WORKTREE_FAILED":
            raise
        fix = "Run `git init` there, choose another --workdir"
        raise _unavailable(f"The workdir is in no usable git repository. {failure.cause}", fix) from None
    if not within(workdir, top) or (workdir != top and git.run("check-ignore", ".", may_say_no=True)):
        raise _unavailable(f"The repository {top} ignores {workdir}.", "Run `git init` in the workdir")
    return top


def repository_of(home: Home, settings: Settings) -> str:
    """Returns the top of the workdir's repository. Raises whatever stands in the way of a worktree."""
    if not settings.workdir:
        raise _unavailable("A worktree needs a workdir.", "Name a folder of a git repository in --workdir")
    paths = path_policy_of(home, settings)
    if paths.denies(paths.start) or in_git(paths.start):
        raise _unavailable(f"The workdir {paths.start} is private.", "Choose another --workdir")
    top = _top_of(paths.start)
    for root in paths.write_roots:
        if root != top and within(top, root):
            cause = f"The write root {root} would leave your own checkout {top} writable."
            raise _unavailable(cause, "Name only folders beside it in --write-roots")
    return top


@functools.lru_cache(maxsize=64)
def checked_paths(home: Home, settings: Settings) -> PathPolicy:
    """Checks once for all runs with these settings, and returns paths with the workdir as the checkout."""
    top, paths = repository_of(home, settings), path_policy_of(home, settings)
    return paths._replace(write_roots=tuple(root for root in paths.write_roots if not within(root, top)))


def _copy(source: str, target: str) -> None:
    """Copies a file or a link, and follows no symlink. Anything else, or what is gone, is left out."""
    parent, name = os.path.split(source)
    try:
        folder = open_folder(parent)
        try:
            mode = os.lstat(name, dir_fd=folder).st_mode
            link = os.readlink(name, dir_fd=folder) if stat.S_ISLNK(mode) else None
        finally:
            os.close(folder)
        if link is None and not stat.S_ISREG(mode):
            return
        os.close(open_folder(os.path.dirname(target), create=True, private=False))
        if link is not None:
            os.symlink(link, target)
            return
        with open(open_regular(source), "rb") as original, open(target, "xb") as copy:
            shutil.copyfileobj(original, copy)
            os.fchmod(copy.fileno(), mode & 0o777)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            error.filename = source
            raise


class Checkout:
    """Gives one run its session's checkout. The run holds the session's lock."""

    def __init__(self, home: Home, spec: RunSpec, paths: PathPolicy) -> None:
        self._home, self._tree = home, Worktree(home, spec.session_id)
        self._repository = repository_of(home, spec.effective.settings)
        self.paths = paths.in_checkout(self._repository, self._tree.checkout)

    def open(self, parent_id: str | None, deadline: Deadline) -> None:
        """Makes the checkout if there is none: from that of the session `parent_id`, or from the user's."""
        self._baseline = self._tree.baseline() or self._make(parent_id, deadline)
        if self._baseline.repository != self._repository:
            cause = f"The session's checkout is of {self._baseline.repository}, not of {self._repository}."
            raise _unavailable(cause, "Fork the session")
        os.close(open_folder(self.paths.start, create=True, private=False))

    def note_written(self, path: str) -> None:
        self._tree.note_written(path)

    def save_patch(self, log: RunLog) -> None:
        """Writes the run's patch. The baseline moves only after that, so a killed run's work is in the next."""
        tree, baseline, run_id = self._tree, self._baseline, log.audit.run_id
        is_resumed = baseline.run_id == run_id  # then it extends its patch
        before = baseline.before if is_resumed else baseline.after
        # A deadline of its own, as the run's may have passed.
        git = PrivateRepository(tree.checkout, tree.metadata, Deadline(_PATCH_SECONDS))
        after = git.snapshot(self._permitted((*git.files(), *tree.written())))
        patch = git.patch(before, after) if before != after else b""
        path = f"{self.paths.workspace}/{run_id}.patch"
        if patch:
            replace_regular(path, patch)
            files.sync([path, self.paths.workspace])
            if path not in log.audit.artifacts:
                log.audit.artifacts.append(path)
                log.save_audit()
        elif path in log.audit.artifacts:  # the resumed run took its changes back
            files.remove(path)
            log.audit.artifacts.remove(path)
        tree.save(Baseline(self._repository, before, after, run_id))

    def _permitted(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.paths.denies(f"{self._tree.checkout}/{name}")]

    def _source(
        self, user: UserRepository, parent_id: str | None, deadline: Deadline
    ) -> tuple[str, list[str]]:
        """Returns the folder to copy, and its files."""
        if parent_id:
            parent = Worktree(self._home, parent_id)
            if (baseline := parent.baseline()) and baseline.repository == self._repository:
                git = PrivateRepository(parent.checkout, parent.metadata, deadline)
                return parent.checkout, list(dict.fromkeys((*git.files(), *parent.written())))
        workspaces = self._home.resolve("sub_workspace")
        is_home_inside = within(workspaces, self._repository)

        def wanted(path: str) -> bool:
            return not (self.paths.denies(path) or (is_home_inside and within(path, workspaces)))

        return self._repository, list(user.files(wanted))

    def _make(self, parent_id: str | None, deadline: Deadline) -> Baseline:
        tree, user = self._tree, UserRepository(self._repository, deadline)
        tree.remove()
        try:
            source, listed = self._source(user, parent_id, deadline)
            names = self._permitted(listed)
            files.make_folder(tree.draft)
            for name in names:
                deadline.check()
                _copy(os.path.join(source, name), f"{tree.draft}/{name}")
            os.rename(tree.draft, tree.checkout)
            git = PrivateRepository(tree.checkout, tree.metadata, deadline)
            git.create(like=user)
            start = git.snapshot(names)
            baseline = Baseline(self._repository, start, start)
            tree.save(baseline)
        except BaseException:
            tree.remove()
            raise
        return baseline
