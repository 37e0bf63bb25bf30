"""Handles signals, chooses the command, and reports whatever error ends it."""

import gc
import os
import signal
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from batchcode import __version__
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Group, dispatch, group_help, unknown_command
from batchcode.failure import as_failure

# Each command's module under commands/, which is imported only when the command is chosen, and its line in the help.
COMMANDS = {
    "onboard": ("onboard", "Set up a provider, a key and a model, and see a first answer."),
    "ask": ("ask", "Stream the answer to one question, which a pipe can add to."),
    "chat": ("chat", "Chat on a full screen, and launch, watch and steer agents."),
    "task": ("task", "Run agents in parallel and print their answers."),
    "map": ("map", "Label a table or extract from it, with one small request a row."),
    "session": ("session", "List, read, steer, fork, edit and delete sessions."),
    "script": ("script", "Run a batch script in Python, Lua or TypeScript."),
    "eval": ("eval", "Score profiles on a suite of cases, and catch regressions."),
    "evolve": ("evolve", "Improve a prompt against known answers, and test the gain on sealed rows."),
    "batch": ("batch", "Follow, resume, apply, compare, mend and clean up batches."),
    "cron": ("cron", "Run a task, map, ask, script or eval on a schedule."),
    "gateway": ("gateway", "Stay up to answer chats, run schedules and drain the outbox."),
    "channels": ("channels", "Set up Feishu or Telegram, and see the outbox."),
    "memory": ("memory", "List, search and delete the notes that runs have left."),
    "skills": ("skills", "List the skills of the home and of a project."),
    "plugins": ("plugins", "List the plugins, which add tools, sandboxes, memory backends and channels."),
    "mcp": ("mcp", "Serve tasks to an MCP host on stdin and stdout."),
    "gconf": ("gconf", "Manage model and search profiles."),
    "self-check": ("self_check", "Check the installation and the home, offline."),
    "doctor": ("doctor", "Check the network; with --probe, the model too."),
    "help": ("help", "Print a page of the manual; `help agents` is for calling agents."),
    "completion": ("completion", "Print a completion script for bash, zsh or fish."),
}
_EXAMPLE = """batchcode ask 'Name a prime'
batchcode task --task='{"content":"Name a prime"}' --task='{"content":"Name a planet"}'"""
_SUMMARY = "Runs many LLM agents in parallel, each in a durable session, and returns just their answers."
_RUN_TASKS = ("ask", "task", "map", "batch", "script", "eval", "evolve")
_STEER = (("session", "send"), ("session", "cancel"))
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PATIENCE_SECONDS = 2
_COLLECT_AFTER = 50_000  # new objects; nearly all of ours either live long or go without the collector


def load(name: str) -> Command | Group:
    node: Command | Group = import_module(f"batchcode.cli.commands.{COMMANDS[name][0]}").COMMANDS[name]
    return node


def _choose(words: Sequence[str]) -> int:
    if not words or words[0] in ("-h", "--help"):
        summaries = {name: summary for name, (_, summary) in COMMANDS.items()}
        terminal.out(group_help("batchcode", _SUMMARY, _EXAMPLE, summaries))
    elif words[0] == "--version":
        terminal.out(__version__)
    elif words[0] in COMMANDS:
        return dispatch(f"batchcode {words[0]}", load(words[0]), words[1:])
    else:
        raise unknown_command("batchcode", words[0], list(COMMANDS))
    return 0


def _interrupt(*_: object) -> NoReturn:
    first = time.monotonic()

    def again(*_: object) -> None:
        # A quick second signal must not cut the saving short; a late one means that output is blocked.
        if time.monotonic() - first > _PATIENCE_SECONDS:
            os._exit(4)

    for number in _SIGNALS:
        signal.signal(number, again)
    raise KeyboardInterrupt


def main(words: Sequence[str]) -> int:
    try:
        return _choose(words)
    except SystemExit as done:  # after --help
        return done.code if isinstance(done.code, int) else 0
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("BATCHCODE_DEBUG"):
            raise
        failure = as_failure(error)
    runs_tasks = words[0] in _RUN_TASKS or "--rerun" in words or tuple(words[:2]) in _STEER
    return terminal.report_failure(failure, runs_tasks and "--json" in words)


def run() -> NoReturn:
    if sys.getfilesystemencoding() != "utf-8" and not sys.flags.utf8_mode:
        # File names are UTF-8 whatever the locale, and Python settles that only as it starts.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    for number in _SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
            signal.signal(number, _interrupt)
    gc.set_threshold(_COLLECT_AFTER)
    try:
        status = main(sys.argv[1:])
    except KeyboardInterrupt:
        status = 4
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except (OSError, ValueError):
            pass
    os._exit(status)  # everything is on disk, and tearing down thousands of threads takes long
