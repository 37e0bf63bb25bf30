"""Declares and runs `batchcode skills`."""

import os
from argparse import Namespace

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.failure import Failure, warning
from batchcode.settings.table import Settings
from batchcode.store.lifecycle import opened_home
from batchcode.tools.guidance import Skill
from batchcode.tools.project.skills import skills_of

_CELL_CHARS = 70


def _declare(parser: Parser) -> None:
    parser.flag("--workdir", "The project's folder; by default the current one.", default=".", metavar="DIR")
    parser.switch("--project", "Changes nothing: a project's skills are always listed here.")
    parser.switch("--json", "Print an array, with each description in full.")


def _as_json(skill: Skill) -> dict[str, object]:
    shown = {key: getattr(skill, key) for key in ("name", "description", "folder", "origin", "problems")}
    return {**shown, "usable": bool(skill.description), "listed": skill.is_listed}


def _skills(arguments: Namespace) -> None:
    settings = Settings(Settings.from_caller({"workdir": arguments.workdir, "project": True}))
    if not os.path.isdir(settings.workdir or ""):
        raise Failure("INVALID_CONFIG", f"The workdir {settings.workdir} is no folder.", "Correct --workdir.")
    with opened_home() as home:
        skills = skills_of(home, settings)
    rows = [
        (it.name, it.origin, codec.one_line(it.description, _CELL_CHARS) or "[not used]") for it in skills
    ]
    if arguments.json:
        terminal.out(codec.compact(list(map(_as_json, skills))))
    elif rows:
        terminal.out(*terminal.table([("NAME", "FROM", "DESCRIPTION"), *rows]))
    else:
        terminal.out(
            f"[no skills in {home.path('skills')}, or in the project's .agents/skills or .claude/skills]"
        )
    terminal.report(
        warning("SKILL_FLAWED" if skill.description else "SKILL_SKIPPED", f"{skill.folder}: {problem}")
        for skill in skills
        for problem in skill.problems
    )


_SUMMARY = """List the skills of the home and of a project, with any problems.
An agent with tools has the home's, and under --project also the project's."""
COMMANDS = {"skills": Command(_SUMMARY, "batchcode skills --workdir=.", _declare, _skills)}
