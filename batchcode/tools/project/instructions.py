"""Collects a project's AGENTS.md files for the system prompt."""

import os
from collections.abc import Iterator

from batchcode import codec
from batchcode.failure import Diagnostic, warning
from batchcode.home import Home
from batchcode.settings.table import Settings
from batchcode.tools.guidance import Guidance
from batchcode.tools.project.folders import Project, text_of

_NAMES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")  # in a folder, the first that has any text counts
_MOST_BYTES = 32 << 10
_OPENING = (
    "The project's instructions follow. Keep to them, unless the task says otherwise; a deeper folder's prevail. "
    "Before you change files in another folder, read its AGENTS.md if it has one."
)


def files_in(folder: str) -> Iterator[str]:
    return filter(os.path.isfile, (f"{folder}/{name}" for name in _NAMES))


def instructions_of(home: Home, settings: Settings, subject: str | None) -> Guidance:
    project, room = Project.of(home, settings), _MOST_BYTES
    sections, warnings = list[str](), list[Diagnostic]()
    for folder in project.folders(subject):
        for path in files_in(folder):
            if not project.holds(path):
                warnings.append(
                    warning("PROJECT_FILE_SKIPPED", f"{path} is private, or leads out of the project.")
                )
            elif data := codec.utf8(text_of(path).strip()):
                if len(data) > room:
                    cut = f"{path} is cut to {room} of its {len(data)} bytes, as the limit for all is 32 KiB."
                    warnings.append(warning("INSTRUCTIONS_CUT", cut))
                name = codec.compact(os.path.relpath(path, project.paths.start))
                sections += [
                    f"<instructions file={name}>\n{data[:room].decode(errors='ignore')}\n</instructions>"
                ] * bool(room)
                room = max(0, room - len(data))
                break
    return Guidance("\n\n".join((_OPENING, *sections)) if sections else "", (), tuple(warnings))
