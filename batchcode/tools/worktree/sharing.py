"""Finds and checks the folders that `worktree_share` names."""

import functools
import glob
import os
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from batchcode import codec
from batchcode.deadline import Deadline
from batchcode.documents.text import MAX_TASK_BYTES, read_text
from batchcode.failure import Failure
from batchcode.tools.path_policy import PathPolicy, in_git, within
from batchcode.tools.worktree.git import UserRepository
from batchcode.tools.worktree.repository import LOOKUP_SECONDS


def _refused(cause: str, fix: str) -> Failure:
    return Failure("WORKTREE_UNAVAILABLE", cause, f"{fix}, or leave it out of --worktree-share.")


def shared_names(paths: PathPolicy, top: str, patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the folders' names in the repository. The patterns start at the workdir of `paths`."""
    names: list[str] = []
    for pattern in patterns:
        matches = glob.glob(os.path.join(glob.escape(paths.start), pattern))
        if not (folders := sorted(map(os.path.normpath, filter(os.path.isdir, matches)))):
            raise _refused(f"There is no folder {pattern} in {paths.start} to share.", "Make it")
        names += (_checked(paths, top, folder) for folder in folders)
    return tuple(name for name in dict.fromkeys(names) if not any(name.startswith(f"{it}/") for it in names))


remembered_names = functools.lru_cache(maxsize=64)(shared_names)  # for planning, which asks for every task


def _checked(paths: PathPolicy, top: str, folder: str) -> str:
    above, name = os.path.dirname(folder), os.path.relpath(folder, top)
    if not within(above, top) or os.path.realpath(above) != above:
        raise _refused(f"The folder {folder} is not inside {top}.", "Name it in --read-roots")
    if in_git(name) or paths.denies(folder) or paths.denies(os.path.realpath(folder)):
        raise _refused(f"The folder {folder} is private.", "Choose another")
    if UserRepository(top, Deadline(LOOKUP_SECONDS)).entries("ls-files", "--", f":(literal){name}"):
        raise _refused(f"Git tracks files in {folder}, so the copy has its own.", "Have git ignore them")
    for source in _installed_copies(folder):
        if within(os.path.realpath(source), top):
            cause = f"{name} holds a copy of {source}, which tests would import instead of the agent's code."
            raise _refused(cause, f"Install that with `pip install -e {source}`")
    return name


def _installed_copies(venv: str) -> Iterator[str]:
    """Yields the local folders that packages were installed from without --editable."""
    for path in glob.glob(f"{glob.escape(venv)}/lib/*/site-packages/*.dist-info/direct_url.json"):
        origin = codec.parse_input(read_text(path, MAX_TASK_BYTES), path)
        if "dir_info" in origin and not origin["dir_info"].get("editable"):
            yield unquote(urlsplit(origin["url"]).path)
