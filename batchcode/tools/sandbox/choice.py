"""Which backend runs a command. None is trusted until it has run one here."""

from __future__ import annotations

import sys
from importlib import import_module

from batchcode.deadline import Deadline, Wait
from batchcode.tools.path_policy import PathPolicy
from batchcode.tools.sandbox import process
from batchcode.tools.sandbox.policy import SandboxPolicy, Unenforceable, policy_of

BACKENDS = ("bwrap", "landlock", "srt")
_TRIAL_SECONDS = 30


def run(backend: str, policy: SandboxPolicy, command: str, wait: Wait, kept: int) -> process.CommandResult:
    """Unenforceable means that the command has not run."""
    if sys.platform != "linux":
        raise Unenforceable("It is supported on Linux only.", "Run batchcode in a Linux container or VM.")
    with import_module(f"batchcode.tools.sandbox.{backend}").launch(policy, command) as launch:
        return process.run(launch, wait, kept)


def obstacle(backend: str, paths: PathPolicy, network: bool) -> str:
    """Why the backend cannot confine a command to this reach; empty if it can."""
    try:
        policy = policy_of(paths, network)
        with Wait(Deadline(_TRIAL_SECONDS), _TRIAL_SECONDS) as wait:
            outcome = run(backend, policy._replace(folder="/usr"), "true", wait, 300)
    except (Unenforceable, OSError) as error:
        return str(error)
    return f"A trial command ended with status {outcome.exit_code}." if outcome.exit_code else ""


def candidates(setting: str) -> tuple[str, ...]:
    return BACKENDS if setting == "auto" else (setting,)
