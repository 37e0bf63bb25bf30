"""Declares and runs `batchcode mcp`, the MCP server."""

import functools
import os
from argparse import Namespace

from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.cli.run_flags import (
    add_attach_encoding,
    add_budget_flags,
    attach_encoding_of,
    options_of,
    session_change,
)
from batchcode.cli.setting_flags import add_settings
from batchcode.store.lifecycle import opened_home


def _declare(parser: Parser) -> None:
    add_budget_flags(parser, "all calls may use together")
    parser.switch("--daily", "The budgets are for each day, counted over restarts and with the gateway's.")
    add_attach_encoding(parser)
    add_settings(parser, ("parallel", "modelconf", "workdir", "tools", "max_model_calls"))


def _take_streams() -> tuple[int, int]:
    """Gives the protocol private copies of stdin and stdout, which no print or child can disturb."""
    source, sink = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    return source, sink


def _mcp(arguments: Namespace) -> None:
    from batchcode.api.remote import Grant
    from batchcode.serve.server import Server
    from batchcode.serve.service import Service

    grant = Grant(
        session_change(arguments), options_of(arguments), attach_encoding_of(arguments), arguments.daily
    )
    source, sink = _take_streams()
    with opened_home() as home, open(source, "rb") as lines:
        service = Service(home, grant, terminal.report)
        terminal.report(terminal.take_held())
        Server(service, lines, functools.partial(terminal.write_raw, sink)).serve()


_SUMMARY = """Serve run_tasks, map_rows, wait_batch and list_sessions to an MCP host on stdin and stdout.
The flags and the profile are the most that a client gets: `batchcode help mcp-server`."""
_EXAMPLE = "batchcode mcp --workdir=. --max-model-calls=30 --budget-tokens=2000000"
COMMANDS = {"mcp": Command(_SUMMARY, _EXAMPLE, _declare, _mcp)}
