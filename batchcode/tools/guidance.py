"""Gives a run its skills and its project's instructions. Their code is loaded only if there may be some."""

import functools
import os
from typing import NamedTuple

from batchcode.failure import Diagnostic
from batchcode.home import Home
from batchcode.settings.merge import Effective
from batchcode.settings.table import Settings


class Skill(NamedTuple):
    """Describes a folder with a SKILL.md. One with no description could not be loaded."""

    name: str
    description: str
    folder: str  # a real path
    origin: str  # home or project
    problems: tuple[str, ...] = ()
    is_listed: bool = True  # to the model; otherwise only a person can call it up


class Guidance(NamedTuple):
    """Holds what the system prompt says of the project and the skills."""

    text: str = ""
    skills: tuple[Skill, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()


_NONE = Guidance()


def guidance_for(effective: Effective, subject: str | None = None) -> Guidance:
    """`subject` is the file or folder that the task is about. Raises Failure if instructions cannot be read."""
    home, settings, has_tools = effective.home, effective.settings, effective.tools.offers_any
    if settings.project or (has_tools and os.path.isdir(home.path("skills"))):
        return _read(home, settings, has_tools, subject if settings.project else None)
    return _NONE


@functools.lru_cache(maxsize=64)  # a batch has its own `settings`, so it sees the files afresh
def _read(home: Home, settings: Settings, has_tools: bool, subject: str | None) -> Guidance:
    from batchcode.tools.project.instructions import instructions_of

    rules = instructions_of(home, settings, subject) if settings.project else _NONE
    skills = _skills(home, settings) if has_tools else _NONE
    text = "\n\n".join(filter(None, (skills.text, rules.text)))
    return Guidance(text, skills.skills, (*rules.warnings, *skills.warnings))


@functools.lru_cache(maxsize=64)  # they are the same for every subject
def _skills(home: Home, settings: Settings) -> Guidance:
    from batchcode.tools.project.skills import listing_of, skills_of

    return listing_of(skills_of(home, settings))
