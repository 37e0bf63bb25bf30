"""Lists the sandbox backends, and starts a command with one of them."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

from batchcode.home import Home
from batchcode.settings.loading import load_object
from batchcode.tools.sandbox.policy import SandboxPolicy, SandboxUnavailable
from batchcode.tools.sandbox.process import Launch

Backend = Callable[[SandboxPolicy, str], AbstractContextManager[Launch]]
BACKENDS = {name: f"batchcode.tools.sandbox.{name}:launch" for name in ("bwrap", "landlock", "srt")}
Outcome = TypeVar("Outcome")


def backend_named(home: Home, name: str) -> Backend:
    """Returns a built-in backend, or else a plugin's. Raises Failure if there is none, or if it is broken."""
    if name in BACKENDS:
        backend: Backend = load_object(BACKENDS[name])
        return backend
    from batchcode.tools.sandbox.plugin import backend_of

    return backend_of(home, name)


def launch(backend: str, policy: SandboxPolicy, command: str) -> AbstractContextManager[Launch]:
    """Prepares a command, or raises SandboxUnavailable if the backend cannot enforce the policy."""
    if sys.platform != "linux":
        fix = "Run batchcode in a Linux container or VM."
        raise SandboxUnavailable("It is supported on Linux only.", fix)
    return backend_named(Home(policy.home), backend)(policy, command)


def candidates(setting: str) -> tuple[str, ...]:
    return tuple(BACKENDS) if setting == "auto" else (setting,)


def with_first_working(
    setting: str, new_policy: Callable[[], SandboxPolicy], use: Callable[[str, SandboxPolicy], Outcome]
) -> Outcome:
    """Returns what `use` gives for the first backend with which it raises no SandboxUnavailable."""
    policy, reasons = new_policy(), {}
    for backend in candidates(setting):
        for _ in range(3):
            try:
                return use(backend, policy)
            except SandboxUnavailable as error:
                reasons[backend] = f"{backend}: {error}"
            # A file that was to be hidden may just have gone, such as another agent's temporary file.
            if all(map(os.path.exists, policy.hidden)):
                break
            policy = new_policy()
    raise SandboxUnavailable(" ".join(reasons.values()))
