"""Implements the exec_command tool, which runs a shell command, always inside an OS sandbox."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

from batchcode import codec
from batchcode.tools.path_policy import PathPolicy
from batchcode.tools.refusal import Refusal
from batchcode.tools.sandbox.commands import require_sandbox, run_command
from batchcode.tools.sandbox.process import CommandResult
from batchcode.tools.shell_text import in_copy
from batchcode.tools.tool import INTEGER, TEXT, Arguments, Tool, ToolContext, spec

_DEFAULT_SECONDS = 120
_LONGEST_COMMAND = 100_000  # Linux takes 128 KiB in one argument
_MOST_ARTIFACTS = 50
_MOST_LOOKED_AT = 5000
_NOT_ARTIFACTS = ("__pycache__", "node_modules", "site-packages")


def _exec_command(context: ToolContext, arguments: Arguments) -> dict[str, Any]:
    command, seconds = arguments["command"], arguments.get("timeout_seconds")
    if not command.strip() or "\0" in command or len(codec.utf8(command)) > _LONGEST_COMMAND:
        message = f"command must be 1 to {_LONGEST_COMMAND} bytes of text with no NUL."
        raise Refusal("INVALID_ARGUMENT", message)
    if seconds is not None and seconds < 1:
        raise Refusal("INVALID_ARGUMENT", "timeout_seconds must be 1 or more.")
    before = dict(_workspace_files(context.paths))
    command = in_copy(command, context.paths, context.paths.subject)
    outcome = run_command(context, command, min(seconds or _DEFAULT_SECONDS, 10**9))
    left = [path for path, stamp in _workspace_files(context.paths) if before.get(path) != stamp]
    for path in sorted(left[:_MOST_ARTIFACTS]):
        context.on_artifact(path)
    context.deadline.check()
    return _feedback(outcome, context.effective.settings.max_tool_result_chars)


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
