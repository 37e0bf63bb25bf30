"""Implements the skill_read tool, which gives the model a skill's instructions and the text of its files."""

import os
from itertools import islice
from typing import Any

from batchcode import codec
from batchcode.context.skills import RESULT_KEY
from batchcode.documents.text import MAX_TASK_BYTES, decode, read_stream
from batchcode.failure import Failure, did_you_mean
from batchcode.tools.file_tools import offset_of
from batchcode.tools.guidance import Skill
from batchcode.tools.path_policy import checked, within
from batchcode.tools.project import frontmatter
from batchcode.tools.project.folders import text_of
from batchcode.tools.project.skills import SKILL_FILE, files_of
from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import INTEGER, TEXT, Arguments, Tool, ToolContext, spec

_MOST_FILES = 50


def _skill_read(context: ToolContext, arguments: Arguments) -> dict[str, Any]:
    name, path, offset = arguments["name"], arguments.get("path") or SKILL_FILE, offset_of(arguments)
    skills = {skill.name: skill for skill in context.skills}
    if not (skill := skills.get(name)):
        raise Refusal(
            "NOT_FOUND", f"There is no skill {name[:80]}. {did_you_mean(name[:80], skills)}".rstrip()
        )
    try:
        text = _text(context, skill, path)
    except Failure as failure:
        raise Refusal("UNSUPPORTED_FILE", failure.message) from None
    about: dict[str, Any] = {RESULT_KEY: name, "path": path}
    if path == SKILL_FILE and not offset:
        others = (each for each in files_of(skill, context.paths.allows) if each != SKILL_FILE)
        about |= {"folder": skill.folder, "files": list(islice(others, _MOST_FILES))}
    limit = size = context.effective.settings.max_tool_result_chars
    while True:  # the toolbox would cut it without saying where to go on
        end = min(offset + size, len(text))
        page = {**about, "content": text[offset:end], "next_offset": end, "truncated": end < len(text)}
        if (length := len(codec.compact(page))) <= limit or size <= 1:
            return page
        size = max(1, (end - offset) * limit // length - 1)


def _text(context: ToolContext, skill: Skill, path: str) -> str:
    if path == SKILL_FILE:
        return frontmatter.split(text_of(f"{skill.folder}/{path}"))[1]
    named = os.path.join(skill.folder, checked(path))
    if not within(os.path.normpath(named), skill.folder):
        raise Refusal("READ_DENIED", f"{path} is outside the skill's folder.")
    with open(context.paths._replace(subject="").open_readable(named), "rb") as file:
        return decode(read_stream(file, path, MAX_TASK_BYTES), path)


_PURPOSE = "Load a skill's instructions, or with path one of its files. If truncated, go on from next_offset."
_SPEC = spec("skill_read", _PURPOSE, {"name": TEXT}, {"path": TEXT, "offset": INTEGER})
SKILL_READ = Tool(_SPEC, _skill_read, repeatable=True)
