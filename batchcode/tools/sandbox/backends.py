"""Lists the sandbox backends, and starts a command with one of them."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TypeVar

from batchcode.tools.sandbox.policy import SandboxPolicy, SandboxUnavailable
from batchcode.tools.sandbox.process import Launch

BACKENDS = ("bwrap", "landlock", "srt")
Outcome = TypeVar("Outcome")


@contextmanager
def launch(backend: str, policy: SandboxPolicy, command: str) -> Iterator[Launch]:
    """Prepares a command, or raises SandboxUnavailable if the backend cannot enforce the policy."""
    if sys.platform != "linux":
        fix = "Run batchcode in a Linux container or VM."
        raise SandboxUnavailable("It is supported on Linux only.", fix)
    with import_module(f"batchcode.tools.sandbox.{backend}").launch(policy, command) as prepared:
        yield prepared


def candidates(setting: str) -> tuple[str, ...]:
    return BACKENDS if setting == "auto" else (setting,)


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
