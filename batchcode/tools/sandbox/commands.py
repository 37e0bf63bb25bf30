"""Runs a run's shell commands in its sandbox, for exec_command and for the check."""

import os

from batchcode import codec
from batchcode.deadline import Wait
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.table import Settings
from batchcode.tools.path_policy import PathPolicy, open_folder
from batchcode.tools.sandbox import backends, process, trial
from batchcode.tools.sandbox.policy import SandboxPolicy, SandboxUnavailable, policy_of
from batchcode.tools.sandbox.process import CommandResult
from batchcode.tools.tool import ToolContext

_MOST_KEPT = 1 << 20
_FIX = "`batchcode doctor --sandbox` tries each backend; without exec_command and --check none is needed."


def _unavailable(error: SandboxUnavailable | OSError) -> Failure:
    return Failure("SANDBOX_UNAVAILABLE", f"Commands have no working sandbox. {error}", _FIX)


def require_sandbox(home: Home, settings: Settings, paths: PathPolicy, judged: tuple[str, ...]) -> None:
    try:
        trial.check(home, settings, paths, judged)
    except (SandboxUnavailable, OSError) as error:
        raise _unavailable(error) from None


def run_command(context: ToolContext, command: str, seconds: float) -> CommandResult:
    settings, text = context.effective.settings, os.fsdecode(codec.utf8(command))

    def run(backend: str, policy: SandboxPolicy) -> CommandResult:
        with Wait(context.deadline, seconds) as wait, backends.launch(backend, policy, text) as launch:
            return process.run(launch, wait, min(settings.max_tool_result_chars, _MOST_KEPT))

    os.close(open_folder(context.paths.workspace, create=True))
    # Batches that share a process share its limiters, so one `parallel` limits all their commands.
    limiter = context.network.endpoint("exec_command", "").limiter
    limiter.enter(context.deadline)
    try:
        return backends.with_first_working(
            settings.sandbox, lambda: policy_of(context.paths, settings.sandbox_network), run
        )
    except (SandboxUnavailable, OSError) as error:
        # It ends the run: told of it, the model would answer without its commands, and seem to have succeeded.
        raise _unavailable(error) from None
    finally:
        limiter.leave(succeeded=False)
