"""Declares and runs `batchcode help`, which prints the manual that ships inside the package."""

import os
from argparse import Namespace

from batchcode.cli import main, terminal
from batchcode.cli.parser import Command, Parser, dispatch
from batchcode.failure import Failure, did_you_mean

_MANUAL = os.path.abspath(os.path.join(__file__, "..", "..", "..", "manual"))
_SKILL_HEAD = """---
name: batchcode
description: Delegate independent subtasks to parallel LLM agents with the batchcode shell command and read \
back only their answers. Use for research, reviews or extraction over many files or questions.
---

"""
_SETTINGS = """# Settings

Each is a key in a profile or a task's JSON, and a flag: `max_tool_calls` is `--max-tool-calls=20`. A task's
key beats a flag, which beats the session's stored value, then the profile's, then the default.

## Model profiles and sessions

{}

## Search profiles

{}"""


def topics() -> list[str]:
    pages = {name.removesuffix(".md") for name in os.listdir(_MANUAL) if name.endswith(".md")}
    return sorted({*pages, "settings"})


def _page(topic: str) -> str:
    if topic == "settings":
        from batchcode.settings.table import SearchSettings, Settings

        return _SETTINGS.format(Settings.reference(), SearchSettings.reference())
    with open(f"{_MANUAL}/{topic}.md", encoding="utf-8") as file:
        return file.read().rstrip()


def _heading(topic: str) -> str:
    return next((line.lstrip("# ") for line in _page(topic).splitlines() if line.startswith("#")), topic)


def _declare(parser: Parser) -> None:
    parser.add_argument("topic", nargs="?", metavar="TOPIC", help="A page; without it, the list of pages.")
    parser.switch("--skill", "Print the agents page as a SKILL.md.")


def _help(arguments: Namespace) -> int:
    topic, known = arguments.topic and arguments.topic.removesuffix(".md"), topics()
    if arguments.skill and topic != "agents":
        hint = "Run `batchcode help agents --skill`."
        raise Failure("INVALID_ARGUMENT", "Only the agents page is a skill.", hint)
    if topic is None:
        rows = terminal.table((f"  {name}", _heading(name)) for name in known)
        terminal.out("Pages:", *rows, "", "Read one: batchcode help TOPIC", "The commands: batchcode --help")
    elif topic in known:
        terminal.out((_SKILL_HEAD if arguments.skill else "") + _page(topic))
    elif topic in main.COMMANDS:
        return dispatch(f"batchcode {topic}", main.load(topic), ["--help"])
    else:
        hint = f"{did_you_mean(topic, known)}Choose from: {', '.join(known)}."
        raise Failure("INVALID_ARGUMENT", f"The manual has no page {topic[:60]}.", hint)
    return 0


_EXAMPLE = "batchcode help tasks\nbatchcode help agents --skill > SKILL.md"
COMMANDS = {"help": Command("Print a page of the manual.", _EXAMPLE, _declare, _help)}
