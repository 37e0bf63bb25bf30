"""Declares and reads the flags that say how a map gets its answers."""

from argparse import Namespace

from batchcode.cli.parser import Parser
from batchcode.cli.run_flags import number
from batchcode.tasks.method import USUAL_TARGET, Method


def add_method_flags(parser: Parser) -> None:
    parser.flag("--sample", "Run N random rows, and project the cost of all.", type=int, metavar="N")
    parser.flag(
        "--seed", "Chooses the sample, and a cascade's (default: 0).", type=int, default=0, metavar="N"
    )
    votes = "Take the majority of up to N answers, and add the column `agreement`."
    parser.flag("--votes", votes, type=int, default=1, metavar="N")
    parser.flag("--cheap", "Let this profile answer where it can be trusted.", metavar="PROFILE")
    agree = (
        f"With --cheap: the share of rows that must have the main model's answer (default: {USUAL_TARGET})."
    )
    parser.flag("--agree", agree, type=number, metavar="X")


def method_of(arguments: Namespace) -> Method:
    return Method(*(getattr(arguments, name) for name in Method._fields))
