"""Implements the edit_file tool, which replaces one piece of text in a file."""

from typing import Any

from batchcode import codec
from batchcode.tools.file_tools import check_size, save, whole_text, write_lock
from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import TEXT, Arguments, Tool, ToolContext, spec


def _with_crlf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", "\r\n")


def replaced(text: str, old: str, new: str) -> tuple[str, int]:
    """Returns the text with its only `old` replaced by `new`, and the line number where that begins."""
    if not old:
        raise Refusal("INVALID_ARGUMENT", "old is empty. To make a file, use write_file.")
    # Models write \n whatever the file has.
    if 0 < text.count("\r\n") == text.count("\n") or (old not in text and _with_crlf(old) in text):
        old, new = _with_crlf(old), _with_crlf(new)
    start = text.find(old)
    if start < 0:
        raise Refusal("NO_MATCH", "old is not in the file. Read it again, and copy the text with its spaces.")
    line = text.count("\n", 0, start) + 1
    if (second := text.find(old, start + 1)) >= 0:
        other = line + text.count("\n", start, second)
        where = f"first at lines {line} and {other}"
        message = f"old is in the file more than once, {where}. Include more around it."
        raise Refusal("AMBIGUOUS_MATCH", message)
    return text[:start] + new + text[start + len(old) :], line


def _edit_file(context: ToolContext, arguments: Arguments) -> dict[str, Any]:
    real = context.paths.editable(arguments["path"])
    with write_lock(context, real):
        before, encoding = whole_text(context, real)
        text, line = replaced(before, arguments["old"], arguments["new"])
        data = codec.well_formed(text).encode(encoding)
        check_size(context, len(data))
        return {**save(context, real, data), "line": line}


def _preview(context: ToolContext, arguments: Arguments) -> str:
    from batchcode.tools.diff import diff_of

    before, _ = whole_text(context, real := context.paths.editable(arguments["path"]))
    return diff_of(real, before, replaced(before, arguments["old"], arguments["new"])[0])


_PURPOSE = "Replace old with new in a text file. old must occur exactly once, spaces included."
_SPEC = spec("edit_file", _PURPOSE, {"path": TEXT, "old": TEXT, "new": TEXT})
EDIT_FILE = Tool(_SPEC, _edit_file, preview=_preview)
