"""Finds the skills of the home and of a project, and lists them for the model."""

import os
import re
from collections.abc import Callable, Iterator, Sequence

from batchcode import codec
from batchcode.failure import Failure, warning
from batchcode.home import Home
from batchcode.settings.table import Settings
from batchcode.tools.guidance import Guidance, Skill
from batchcode.tools.path_policy import within
from batchcode.tools.project import frontmatter
from batchcode.tools.project.folders import Project, text_of

SKILL_FILE = "SKILL.md"
PLACES = (".batchcode/skills", ".agents/skills", ".claude/skills")
_LEVELS = 4  # below a folder of skills, which is enough for a clone of a collection
_LONGEST_NAME, _LONGEST_DESCRIPTION = 64, 1024
_OPENING = (
    "Skills are instructions for certain kinds of work. If one fits the task, load it with skill_read first."
)


def _folders(top: str, is_allowed: Callable[[str], bool], levels: int = _LEVELS) -> Iterator[str]:
    """Yields the folders that have a SKILL.md, and those that may not be looked into."""
    for name in sorted(os.listdir(top)) if os.path.isdir(top) and os.access(top, os.R_OK) else ():
        if name in (".git", "node_modules") or not os.path.isdir(folder := f"{top}/{name}"):
            continue
        if not is_allowed(folder) or os.path.lexists(f"{folder}/{SKILL_FILE}"):
            yield folder
        elif levels > 1:
            yield from _folders(folder, is_allowed, levels - 1)


def _skill_in(folder: str, origin: str, is_allowed: Callable[[str], bool]) -> Skill:
    own, path = os.path.basename(folder), f"{folder}/{SKILL_FILE}"
    unusable = Skill(own, "", os.path.realpath(folder), origin)
    if not (is_allowed(folder) and is_allowed(path)):
        return unusable._replace(
            folder=folder, problems=("It is private, or a link to what is no skill of the project.",)
        )
    try:
        fields, _ = frontmatter.split(text_of(path))
    except Failure as failure:
        return unusable._replace(problems=(failure.message,))
    if not (fields and (description := fields.get("description"))):
        lack = "description" if fields is not None else "frontmatter between two lines of ---"
        return unusable._replace(problems=(f"Its {SKILL_FILE} has no {lack}.",))
    name = codec.one_line(fields.get("name") or own, _LONGEST_NAME)
    flaws = {
        "It has no name, so its folder's is used.": not fields.get("name"),
        f"Its name is not that of its folder, {own}.": name != own,
        "Its name is not lowercase letters, digits and single hyphens.": not re.fullmatch(
            r"[a-z0-9]+(-[a-z0-9]+)*", name
        ),
        f"Its description is cut to {_LONGEST_DESCRIPTION} characters.": len(description)
        > _LONGEST_DESCRIPTION,
    }
    problems = tuple(filter(flaws.get, flaws))
    is_listed = fields.get("disable-model-invocation", "").lower() != "true"
    return Skill(
        name,
        codec.well_formed(description[:_LONGEST_DESCRIPTION]),
        unusable.folder,
        origin,
        problems,
        is_listed,
    )


def skills_of_project(project: Project) -> Iterator[Skill]:
    places = (f"{folder}/{place}" for folder in reversed(project.folders()) for place in PLACES)
    for folder in (folder for place in places for folder in _folders(place, project.holds_a_skill)):
        yield _skill_in(folder, "project", project.holds_a_skill)


def skills_of(home: Home, settings: Settings) -> list[Skill]:
    """Returns every skill by name, the unusable ones too. Of those with one name, the nearest to the workdir counts."""
    found = list(skills_of_project(Project.of(home, settings))) if settings.project else []
    denied = list(map(home.resolve, settings.deny_read_paths))

    def is_allowed(path: str) -> bool:
        return not any(within(os.path.realpath(path), each) for each in denied)

    found += (_skill_in(folder, "home", is_allowed) for folder in _folders(home.path("skills"), is_allowed))
    first: dict[str, Skill] = {}
    skills: dict[str, Skill] = {}  # by folder, as one place is often a link to another
    for skill in (skill for skill in found if skill.folder not in skills):
        if skill.description and (other := first.setdefault(skill.name, skill)) is not skill:
            skill = skill._replace(description="", problems=(f"{other.folder} has its name, and is used.",))
        skills[skill.folder] = skill
    return sorted(skills.values(), key=lambda skill: (skill.name, not skill.description))


def listing_of(skills: Sequence[Skill]) -> Guidance:
    usable = tuple(skill for skill in skills if skill.description)
    lines = [f"- {skill.name}: {skill.description}" for skill in usable if skill.is_listed]
    names = {skill.name for skill in usable}
    skipped = (f"{each.folder}: {each.problems[0]}" for each in skills if each.name not in names)
    warnings = tuple(warning("SKILL_SKIPPED", text) for text in skipped)
    return Guidance("\n".join((_OPENING, *lines)) if lines else "", usable, warnings)


def files_of(skill: Skill, is_readable: Callable[[str], bool]) -> Iterator[str]:
    """Yields the names of the files that come with a skill."""
    for folder, folders, names in os.walk(skill.folder):
        folders[:] = sorted(name for name in folders if is_readable(f"{folder}/{name}"))
        paths = (f"{folder}/{name}" for name in sorted(names))
        yield from (
            os.path.relpath(path, skill.folder) for path in paths if is_readable(os.path.realpath(path))
        )
