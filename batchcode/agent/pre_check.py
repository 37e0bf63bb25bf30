"""Finds what would stop a run from working, as far as that is known before it begins."""

from collections.abc import Iterable

from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.merge import Effective
from batchcode.settings.table import Settings
from batchcode.settings.tools import entries_of
from batchcode.tools.guidance import guidance_for
from batchcode.tools.path_policy import path_policy_of
from batchcode.tools.tool import PathCheck, Tool
from batchcode.tools.toolbox import chosen_tools


def pre_check(effective: Effective, session_id: str = "new", readable: str | None = None) -> None:
    """Raises Failure if a plugin, the project, the worktree or the sandbox cannot be used."""
    home, settings = effective.home, effective.settings
    _require_backends(home, settings)
    guidance_for(effective, readable)
    repository = _repository(home, settings)
    for check in path_checks(chosen_tools(effective), settings):
        shared = path_policy_of(home, settings)
        paths = shared.for_session(home.workspace(session_id), (readable,) if readable else ())
        if repository:
            from batchcode.store.worktree import Worktree

            paths = paths.in_checkout(repository, Worktree(home, session_id).checkout)
        check(home, settings, paths, shared.roots)  # which are searched once for all tasks


def path_checks(tools: Iterable[Tool], settings: Settings) -> set[PathCheck]:
    checks = {tool.pre_check for tool in tools if tool.pre_check}
    if settings.check:
        from batchcode.tools.sandbox.commands import require_sandbox

        checks.add(require_sandbox)
    return checks


def _require_backends(home: Home, settings: Settings) -> None:
    if settings.sandbox not in Settings.sandbox.rule.choices:
        from batchcode.tools.sandbox.backends import backend_named

        backend_named(home, settings.sandbox)
    if settings.memory and settings.memory_backend != Settings.memory_backend.default:
        from batchcode.memory.backends import backend_named as memory_named

        memory_named(home, settings.memory_backend)


def _repository(home: Home, settings: Settings) -> str:
    """Returns the repository that the run's worktree is a copy of, if it has one."""
    if not settings.worktree:
        if settings.worktree_share:
            cause = "worktree_share lends folders to a worktree, and there is none."
            raise Failure("WORKTREE_UNAVAILABLE", cause, "Add --worktree, or pass --unset=worktree_share.")
        return ""
    from batchcode.tools.worktree.repository import repository_of
    from batchcode.tools.worktree.sharing import remembered_names

    repository = repository_of(home, settings, is_planning=True)
    remembered_names(path_policy_of(home, settings), repository, tuple(entries_of(settings.worktree_share)))
    return repository
