"""Finds the repository that a worktree is a copy of, and chooses the files to copy."""

import functools
import os
from collections.abc import Iterator, Sequence

from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.table import Settings
from batchcode.tools.path_policy import PathPolicy, in_git, path_policy_of, within
from batchcode.tools.sandbox.policy import hidden_part, may_be_private
from batchcode.tools.worktree.git import UserRepository

LOOKUP_SECONDS = 30


def unavailable(cause: str, fix: str) -> Failure:
    return Failure("WORKTREE_UNAVAILABLE", cause, f"{fix}, or pass --unset=worktree.")


def _top_of(workdir: str) -> str:
    git = UserRepository(workdir, Deadline(LOOKUP_SECONDS))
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


_remembered_top = functools.lru_cache(maxsize=64)(_top_of)


def repository_of(home: Home, settings: Settings, is_planning: bool = False) -> str:
    """Returns the top of the workdir's repository. Raises whatever stands in the way of a worktree.

    Planning asks git once for all tasks with the same workdir.
    """
    if not settings.workdir:
        raise unavailable("A worktree needs a workdir.", "Name a folder of a git repository in --workdir")
    paths = path_policy_of(home, settings)
    if paths.denies(paths.start) or in_git(paths.start):
        raise unavailable(f"The workdir {paths.start} is private.", "Choose another --workdir")
    top = (_remembered_top if is_planning else _top_of)(paths.start)
    for root in paths.write_roots:
        if root != top and within(top, root):
            cause = f"The write root {root} would leave your own checkout {top} writable."
            raise unavailable(cause, "Name only folders beside it in --write-roots")
    return top


def files_to_copy(home: Home, paths: PathPolicy, shared: Sequence[str], deadline: Deadline) -> list[str]:
    """Returns the names of the user's files that go into the checkout of `paths`, without those under `shared`."""
    top = paths.original.rstrip("/")
    closed = (path for path in (*paths.denied, home.resolve("sub_workspace")) if within(path, top))
    left_out = tuple(f"{name}/" for name in (*(path[len(top) + 1 :] for path in closed), *shared))

    def under(prefix: str) -> Iterator[str]:
        for entry, is_tracked in UserRepository(f"{top}/{prefix}", deadline).files().items():
            path = f"{top}/{(name := prefix + entry)}"
            # An untracked .env is likely a secret, and Landlock could not hide it in the copy.
            if f"{name}/".startswith(left_out) or (not is_tracked and hidden_name(paths, name)):
                continue
            if os.access(f"{path}/.git", os.F_OK) and os.path.realpath(path) == path:
                yield from under(f"{name}/")
            else:
                yield name

    return list(under(""))


def hidden_name(paths: PathPolicy, name: str) -> str:
    """Returns the dot file, dot folder or key file that a file of the checkout lies in, or "" if none."""
    return hidden_part(paths, f"{paths.checkout}/{name}") if may_be_private(name) else ""


def hidden_in_copy(home: Home, paths: PathPolicy) -> tuple[str, ...]:
    """Returns the dot files and key files that a checkout would have if it were made now."""
    names = files_to_copy(home, paths, (), Deadline(LOOKUP_SECONDS))
    return tuple(sorted({hidden_name(paths, name) for name in names} - {""}))
