"""Finds the repository that a worktree is a copy of, and chooses the files to copy."""

import functools
import os

from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.table import Settings
from batchcode.tools.git import UserRepository
from batchcode.tools.path_policy import PathPolicy, in_git, path_policy_of, within
from batchcode.tools.sandbox.policy import hidden_part

_LOOKUP_SECONDS = 30


def unavailable(cause: str, fix: str) -> Failure:
    return Failure("WORKTREE_UNAVAILABLE", cause, f"{fix}, or pass --unset=worktree.")


def _top_of(workdir: str) -> str:
    git = UserRepository(workdir, Deadline(_LOOKUP_SECONDS))
    try:
        top = os.path.realpath(git.text("rev-parse", "--show-toplevel"))
    except Failure as failure:
        if failure.code != "WORKTREE_FAILED":
            raise
        fix = "Run `git init` there, choose another --workdir"
        raise unavailable(f"The workdir is in no usable git repository. {failure.cause}", fix) from None
    if not within(workdir, top) or (workdir != top and git.run("check-ignore", ".", may_say_no=True)):
        raise unavailable(f"The repository {top} ignores {workdir}.", "Run `git init` in the workdir")
    return top


def repository_of(home: Home, settings: Settings) -> str:
    """Returns the top of the workdir's repository. Raises whatever stands in the way of a worktree."""
    if not settings.workdir:
        raise unavailable("A worktree needs a workdir.", "Name a folder of a git repository in --workdir")
    paths = path_policy_of(home, settings)
    if paths.denies(paths.start) or in_git(paths.start):
        raise unavailable(f"The workdir {paths.start} is private.", "Choose another --workdir")
    top = _top_of(paths.start)
    for root in paths.write_roots:
        if root != top and within(top, root):
            cause = f"The write root {root} would leave your own checkout {top} writable."
            raise unavailable(cause, "Name only folders beside it in --write-roots")
    return top


# Planning asks once for all tasks with the same settings.
checked_repository = functools.lru_cache(maxsize=64)(repository_of)


def files_to_copy(home: Home, paths: PathPolicy, user: UserRepository) -> list[str]:
    """Returns the names of the user's files that go into the checkout of `paths`."""
    workspaces = home.resolve("sub_workspace")
    is_home_inside = within(workspaces, user.folder)

    def wanted(path: str, is_tracked: bool) -> bool:
        if paths.denies(path) or (is_home_inside and within(path, workspaces)):
            return False
        copy = f"{paths.checkout}/{path.removeprefix(user.folder).lstrip('/')}"
        # An untracked .env is likely a secret, and Landlock could not hide it in the copy.
        return is_tracked or not hidden_part(paths, copy)

    return list(user.files(wanted))


def hidden_in_copy(home: Home, paths: PathPolicy) -> tuple[str, ...]:
    """Returns the dot files and key files that a checkout would have if it were made now."""
    names = files_to_copy(home, paths, UserRepository(paths.original, Deadline(_LOOKUP_SECONDS)))
    return tuple(sorted({hidden_part(paths, f"{paths.checkout}/{name}") for name in names} - {""}))
