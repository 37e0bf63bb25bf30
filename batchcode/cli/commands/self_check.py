"""Declares and runs `batchcode self-check`."""

from argparse import Namespace

from batchcode import __version__
from batchcode.cli import terminal
from batchcode.cli.parser import Command, no_flags
from batchcode.failure import REFUSED
from batchcode.maintenance.self_check import check_home
from batchcode.store.lifecycle import opened_home


def _self_check(_: Namespace) -> int:
    with opened_home() as home:
        problems = check_home(home)
    sound = all(problem.level == "warning" for problem in problems)
    if sound:
        terminal.out(f"batchcode/status: ready, version {__version__}, offline check")
    terminal.report(problems)
    return 0 if sound else REFUSED


_SUMMARY = "Check the home, offline: locks and renames on its filesystem, every profile and every session."
COMMANDS = {"self-check": Command(_SUMMARY, "batchcode self-check", no_flags, _self_check)}
