"""Implements the exec_command tool, which runs a shell command, always inside an OS sandbox."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

from batchcode import codec
from batchcode.deadline import Wait
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.table import Settings
from batchcode.tools.path_policy import PathPolicy, open_folder
from batchcode.tools.refusal import Refusal
from batchcode.tools.sandbox import backends, process, trial
from batchcode.tools.sandbox.policy import SandboxPolicy, SandboxUnavailable, policy_of
from batchcode.tools.sandbox.process import CommandResult
from batchcode.tools.tool import INTEGER, TEXT, Arguments, Tool, ToolContext, spec

_DEFAULT_SECONDS = 120
_LONGEST_COMMAND = 100_000  # Linux takes 128 KiB in one argument
_MOST_KEPT = 1 << 20
_MOST_ARTIFACTS = 50
_MOST_LOOKED_AT = 5000
_NOT_ARTIFACTS = ("__pycache__", "node_modules", "site-packages")
_FIX = "`batchcode doctor --sandbox` tries each backend; without exec_command none is needed."


def _unavailable(error: SandboxUnavailable | OSError) -> Failure:
    return Failure("SANDBOX_UNAVAILABLE", f"exec_command has no working sandbox. {error}", _FIX)


def require_sandbox(home: Home, settings: Settings, paths: PathPolicy, judged: tuple[str, ...]) -> None:
    try:
        trial.check(home, settings, paths, judged)
    except (SandboxUnavailable, OSError) as error:
        raise _unavailable(error) from None


def _exec_command(context: ToolContext, arguments: Arguments) -> dict[str, Any]:
    command, seconds = arguments["command"], arguments.get("timeout_seconds")
    if not command.strip() or "\0" in command or len(codec.utf8(command)) > _LONGEST_COMMAND:
        message = f"command must be 1 to {_LONGEST_COMMAND} bytes of text with no NUL."
        raise Refusal("INVALID_ARGUMENT", message)
    if seconds is not None and seconds < 1:
        raise Refusal("INVALID_ARGUMENT", "timeout_seconds must be 1 or more.")
    os.close(open_folder(context.paths.workspace, create=True))
    before = dict(_workspace_files(context.paths))
    # Batches that share a process share its limiters, so one `parallel` limits all their commands.
    limiter = context.network.endpoint("exec_command", "").limiter
    limiter.enter(context.deadline)
    try:
        outcome = _run(context, os.fsdecode(codec.utf8(command)), min(seconds or _DEFAULT_SECONDS, 10**9))
    except (SandboxUnavailable, OSError) as error:
        # It ends the run: told of it, the model would answer without its commands, and seem to have succeeded.
        raise _unavailable(error) from None
    finally:
        limiter.leave(succeeded=False)
    left = [path for path, stamp in _workspace_files(context.paths) if before.get(path) != stamp]
    for path in sorted(left[:_MOST_ARTIFACTS]):
        context.on_artifact(path)
    context.deadline.check()
    return _feedback(outcome, context.effective.settings.max_tool_result_chars)


def _run(context: ToolContext, command: str, seconds: float) -> CommandResult:
    settings = context.effective.settings

    def run(backend: str, policy: SandboxPolicy) -> CommandResult:
        with Wait(context.deadline, seconds) as wait, backends.launch(backend, policy, command) as launch:
            return process.run(launch, wait, min(settings.max_tool_result_chars, _MOST_KEPT))

    return backends.with_first_working(
        settings.sandbox, lambda: policy_of(context.paths, settings.sandbox_network), run
    )


def _workspace_files(paths: PathPolicy) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yields each regular file with its size and ctime. Links are left out, as they could lead anywhere."""
    pending, room = [paths.workspace], _MOST_LOOKED_AT
    for folder in pending:  # breadth first, so that one large folder does not crowd out the rest
        try:
            with os.scandir(folder) as listing:
                entries = list(itertools.islice(listing, room))
            room -= len(entries)
            for entry in entries:
                is_wanted = entry.name not in _NOT_ARTIFACTS and entry.name.isprintable()
                if not (is_wanted and paths.allows(entry.path)):
                    continue
                if entry.is_file(follow_symlinks=False):
                    yield entry.path, (entry.stat().st_size, entry.stat().st_ctime_ns)
                elif entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
        except OSError:
            continue


def _feedback(outcome: CommandResult, limit: int) -> dict[str, Any]:
    """Returns the result cut in the middle; the toolbox would cut off the end, where errors usually are."""
    data = outcome.head + outcome.tail
    whole = len(data) == outcome.size
    each = (len(data) + 1) // 2 if whole else min(len(outcome.head), len(outcome.tail))
    while True:
        left_out = outcome.size - 2 * each
        cut = b"%b\n[%d bytes left out]\n%b" % (data[:each], left_out, data[len(data) - each :])
        output = (cut if left_out > 0 else data).decode(errors="replace")
        result = {"exit_code": outcome.exit_code, "timed_out": outcome.timed_out, "output": output}
        length = len(codec.compact(result))
        if length <= limit or not each:
            return result
        each = min(each - 1, each * limit // length)


_PURPOSE = (
    "Run a shell command in a sandbox; get its exit code and output. Each call starts afresh in the working"
    " folder, and its processes end with it. Files left in $WORKSPACE go to the caller; $TMPDIR is emptied."
    f" Most dot files and key files are hidden. The default timeout is {_DEFAULT_SECONDS} seconds."
)
_SPEC = spec("exec_command", _PURPOSE, {"command": TEXT}, {"timeout_seconds": INTEGER})
EXEC_COMMAND = Tool(
    _SPEC, _exec_command, pre_check=require_sandbox, preview=lambda _, arguments: arguments["command"]
)
