"""Implements the search_files tool, in a child process because a regular expression can hold the GIL."""

import json
import os
import sys
from typing import Any

from batchcode import codec
from batchcode.tools.child import run_child
from batchcode.tools.file_tools import offset_of
from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import INTEGER, TEXT, Arguments, Tool, ToolContext, spec

SECONDS = 10
_LAUNCH = "import sys; sys.path.append(sys.argv[1]); from batchcode.tools.search_child import main; main()"
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_ADVICE = "Simplify the pattern, or narrow path or glob."
_ROOM_FOR_OTHER_KEYS = 200


def _search_files(context: ToolContext, arguments: Arguments) -> dict[str, Any]:
    settings, offset = context.effective.settings, offset_of(arguments)
    real = context.paths.readable(arguments.get("path") or ".")
    os.lstat(real)  # a path that is missing is not a search without matches
    query = {
        "paths": context.paths,
        "real": real,
        "pattern": arguments["pattern"],
        "glob": arguments.get("glob") or "",
        "span": (offset, offset + settings.max_directory_entries + 1),
        "seconds": SECONDS,
    }
    command = (sys.executable, "-I", "-S", "-B", "-X", "utf8", "-c", _LAUNCH, _PACKAGE_PARENT)
    loader = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    ended = run_child(command, loader, json.dumps(query).encode(), context.deadline, SECONDS)
    records = [json.loads(line) for line in ended.output.split(b"\n")[:-1]]
    if records and "invalid" in records[0]:
        raise Refusal("INVALID_ARGUMENT", records[0]["invalid"])
    found = [record for record in records if "line" in record]
    if ended.timed_out and not found:
        raise Refusal("SEARCH_TIMEOUT", f"The search was stopped after {SECONDS:g} seconds. {_ADVICE}")
    if ended.status and not ended.timed_out:
        raise Refusal("TOOL_IO_ERROR", f"The search ended with status {ended.status}. {_ADVICE}")
    page = found[: settings.max_directory_entries]
    while len(page) > 1 and len(codec.compact(page)) + _ROOM_FOR_OTHER_KEYS > settings.max_tool_result_chars:
        del page[len(page) * 3 // 4 :]  # if the toolbox cut it instead, next_offset would be lost
    result = {"matches": page, "next_offset": offset + len(page), "truncated": len(page) < len(found)}
    if skipped := len(records) - len(found):
        result["skipped"] = skipped
    if ended.timed_out:
        result.update(truncated=True, timed_out=_ADVICE)
    return result


_PURPOSE = (
    "Find the lines that match a Python regular expression, in a file or all text files under a folder. "
    "glob, such as *.py or src/**/*.{c,h}, chooses files. If truncated, go on from next_offset."
)
_SPEC = spec("search_files", _PURPOSE, {"pattern": TEXT}, {"path": TEXT, "glob": TEXT, "offset": INTEGER})
SEARCH_FILES = Tool(_SPEC, _search_files, repeatable=True)
