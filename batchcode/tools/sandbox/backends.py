"""Lists the sandbox backends, tests whether one works on this machine, and runs a command with it."""

import sys
from importlib import import_module

from batchcode.deadline import Deadline, Wait
from batchcode.tools.path_policy import PathPolicy
from batchcode.tools.sandbox import process
from batchcode.tools.sandbox.policy import SandboxPolicy, SandboxUnavailable, policy_of

BACKENDS = ("bwrap", "landlock", "srt")
_TEST_SECONDS = 30


def run(backend: str, policy: SandboxPolicy, command: str, wait: Wait, kept: int) -> process.CommandResult:
    """Runs a command with a backend. SandboxUnavailable means that the command has not run."""
    if sys.platform != "linux":
        fix = "Run batchcode in a Linux container or VM."
        raise SandboxUnavailable("It is supported on Linux only.", fix)
    with import_module(f"batchcode.tools.sandbox.{backend}").launch(policy, command) as launch:
        return process.run(launch, wait, kept)


def why_unavailable(backend: str, paths: PathPolicy, network: bool) -> str:
    """Tries the backend with these paths, and returns why it does not work, or "" if it does."""
    try:
        policy = policy_of(paths, network)
        with Wait(Deadline(_TEST_SECONDS), _TEST_SECONDS) as wait:
            outcome = run(backend, policy._replace(folder="/usr"), "true", wait, 300)
    except (SandboxUnavailable, OSError) as error:
        return str(error)
    return f"A trial command ended with status {outcome.exit_code}." if outcome.exit_code else ""


def candidates(setting: str) -> tuple[str, ...]:
    return BACKENDS if setting == "auto" else (setting,)
