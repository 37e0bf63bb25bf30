"""Finds and checks the folders that `worktree_share` names."""

import functools
import glob
import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from batchcode.deadline import Deadline
from batchcode.documents.text import MAX_TASK_BYTES, read_text
from batchcode.failure import Failure
from batchcode.tools.path_policy import PathPolicy, in_git, within
from batchcode.tools.worktree.git import UserRepository
from batchcode.tools.worktree.repository import LOOKUP_SECONDS

_PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
_NAME = re.compile(
    r"""(?:^\[(?:project|tool\.poetry|metadata)\].*?^|setup\(.*?\b)name\s*=\s*["']?([\w.-]+)""", re.M | re.S
)
_IS_A_SAMPLE = re.compile(
    r"(^|/)(tests?|testing|testdata|fixtures|examples?|docs|_?vendor(ed)?|third_party)/"
).search


def _refused(cause: str, fix: str) -> Failure:
    return Failure("WORKTREE_UNAVAILABLE", cause, f"{fix}, or leave it out of --worktree-share.")


def shared_names(paths: PathPolicy, top: str, patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the folders' names in the repository, or the paths of those outside it. Patterns start at the workdir."""
    names: list[str] = []
    for pattern in patterns:
        matches = glob.glob(os.path.join(glob.escape(paths.start), os.path.expanduser(pattern)))
        if not (folders := sorted(map(os.path.normpath, filter(os.path.isdir, matches)))):
            raise _refused(f"There is no folder {pattern} in {paths.start} to share.", "Make it")
        names += (_checked(paths, top, folder) for folder in folders)
    return tuple(name for name in dict.fromkeys(names) if not any(name.startswith(f"{it}/") for it in names))


remembered_names = functools.lru_cache(maxsize=64)(shared_names)  # for planning, which asks for every task


def _checked(paths: PathPolicy, top: str, folder: str) -> str:
    git = UserRepository(top, Deadline(LOOKUP_SECONDS))
    real = os.path.realpath(folder)
    above = os.path.dirname(folder)
    name = os.path.relpath(folder, top) if within(above, top) else real
    if within(top, real) or (within(above, top) and os.path.realpath(above) != above):
        raise _refused(
            f"The folder {folder} holds the repository, or lies behind a link in it.", "Choose another"
        )
    if in_git(name) or paths.denies(folder) or paths.denies(real):
        raise _refused(f"The folder {folder} is private.", "Choose another")
    if within(above, top) and git.entries("ls-files", "--", f":(literal){name}"):
        raise _refused(f"Git tracks files in {folder}, so the copy has its own.", "Have git ignore them")
    if source := next(_installed_copies(git, real), None):
        cause = f"{name} holds a copy of {source}, which tests would import instead of the agent's code."
        raise _refused(cause, f"Install that with `pip install -e {source}`")
    return name


def _installed_copies(git: UserRepository, venv: str) -> Iterator[str]:
    """Yields the repository's Python projects that are installed in the environment without --editable."""
    installed = glob.glob(f"{glob.escape(venv)}/lib/*/site-packages/*.dist-info")
    projects = dict(_projects(git)) if installed else {}
    for folder in installed:
        origin = _text(f"{folder}/direct_url.json")
        if re.search(r'"editable":\s*true', origin):
            continue
        url = re.search(r'"url":\s*"file://([^"]+)"', origin) if '"dir_info"' in origin else None
        if url and within(os.path.realpath(unquote(url[1])), git.folder):
            yield unquote(url[1])
        elif project := projects.get(_normalised(os.path.basename(folder).partition("-")[0])):
            yield project


def _projects(git: UserRepository) -> Iterator[tuple[str, str]]:
    """Yields the name and the folder of each Python project of the repository's own."""
    for path in git.entries("ls-files", "--", *(f":(glob)**/{name}" for name in _PROJECT_FILES)):
        if not _IS_A_SAMPLE(path) and (found := _NAME.search(_text(f"{git.folder}/{path}"))):
            yield _normalised(found[1]), os.path.dirname(f"{git.folder}/{path}")


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _text(path: str) -> str:
    """Returns nothing for a file that cannot be read, which pip could not have used either."""
    try:
        return read_text(path, MAX_TASK_BYTES) if os.path.isfile(path) else ""
    except Failure:
        return ""
