"""Tells before a run whether a sandbox can confine its commands."""

import functools
import os

from batchcode.deadline import Deadline, Wait
from batchcode.home import Home
from batchcode.settings.table import Settings
from batchcode.tools.path_policy import PathPolicy, path_policy_of
from batchcode.tools.sandbox import backends, process
from batchcode.tools.sandbox.policy import SandboxPolicy, SandboxUnavailable, policy_of

_SECONDS = 30
_SESSION = "trial"  # stands for any new session; its folders are never made


def why_unavailable(backend: str, home: Home, settings: Settings) -> str:
    """Returns why the backend does not work for a new session with these settings, or "" if it does."""
    paths = path_policy_of(home, settings).for_session(home.workspace(_SESSION), ())
    if settings.worktree:
        from batchcode.tools.worktree.repository import repository_of

        top = repository_of(home, settings, is_planning=True)
        paths = paths.in_checkout(top, f"{home.resolve('worktrees')}/{_SESSION}")
    return _tried(backend, home, paths, settings.sandbox_network)


@functools.lru_cache(maxsize=64)
def _expected(home: Home, paths: PathPolicy) -> tuple[str, ...]:
    """Returns the dot files and key files that a new session's checkout would have."""
    if not paths.checkout:
        return ()
    from batchcode.tools.worktree.repository import hidden_in_copy

    return hidden_in_copy(home, paths)


@functools.lru_cache(maxsize=256)
def _tried(backend: str, home: Home, paths: PathPolicy, network: bool) -> str:
    try:
        policy, expected = policy_of(paths, network), _expected(home, paths)
        folder = policy.folder if os.path.isdir(policy.folder) else "/usr"
        with (
            backends.launch(backend, policy._replace(folder=folder, expected=expected), "true") as launch,
            Wait(Deadline(_SECONDS), _SECONDS) as wait,
        ):
            outcome = process.run(launch, wait, 300)
    except (SandboxUnavailable, OSError) as error:
        return str(error)
    return f"A trial command ended with status {outcome.exit_code}." if outcome.exit_code else ""


def check(home: Home, settings: Settings, paths: PathPolicy, judged: tuple[str, ...]) -> None:
    """Raises SandboxUnavailable unless a backend works with a task's paths, starting no process per task."""

    def prepare(backend: str, policy: SandboxPolicy) -> None:
        if reason := why_unavailable(backend, home, settings):
            raise SandboxUnavailable(reason)
        with backends.launch(backend, policy, "true"):
            pass

    reasons = []
    for backend in backends.candidates(settings.sandbox):
        if not (reason := why_unavailable(backend, home, settings)):
            break
        reasons.append(f"{backend}: {reason}")
    else:
        raise SandboxUnavailable(" ".join(reasons))
    # Beyond the trial's paths, only a folder can hold an obstacle, if the backend takes any name.
    if backend not in ("bwrap", "landlock") or any(
        os.path.isdir(root) for root in paths.roots if root not in judged
    ):
        new_policy = functools.partial(policy_of, paths, settings.sandbox_network, judged)
        backends.with_first_working(settings.sandbox, new_policy, prepare)
