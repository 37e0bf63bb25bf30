"""Which backend runs a command. None is trusted until it has run one here."""

from __future__ import annotations

import sys
from importlib import import_module

from batchcode.net.leash import Leash, Watch, Watchdog
from batchcode.tools.reach import Reach
from batchcode.tools.sandbox import process
from batchcode.tools.sandbox.policy import Policy, Unenforceable, policy_of

BACKENDS = ("bwrap", "landlock", "srt")
_TRIAL_SECONDS = 30


def run(backend: str, policy: Policy, command: str, watch: Watch, kept: int) -> process.Outcome:
    """Unenforceable means that the command has not run."""
    if sys.platform != "linux":
        raise Unenforceable("It is supported on Linux only.", "Run batchcode in a Linux container or VM.")
    with import_module(f"batchcode.tools.sandbox.{backend}").launch(policy, command) as launch:
        return process.run(launch, watch, kept)


def obstacle(backend: str, reach: Reach, network: bool) -> str:
    """Why the backend cannot confine a command to this reach; empty if it can."""
    watchdog = Watchdog()
    watchdog.start()
    try:
        policy = policy_of(reach, network)
        with Watch(Leash(watchdog, _TRIAL_SECONDS), _TRIAL_SECONDS) as watch:
            outcome = run(backend, policy._replace(folder="/usr"), "true", watch, 300)
    except (Unenforceable, OSError) as error:
        return str(error)
    finally:
        watchdog.close()
    return f"A trial command ended with status {outcome.exit_code}." if outcome.exit_code else ""


def candidates(setting: str) -> tuple[str, ...]:
    return BACKENDS if setting == "auto" else (setting,)
