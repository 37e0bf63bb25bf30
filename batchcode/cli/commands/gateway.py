"""Declares and runs `batchcode gateway`."""

import time
from argparse import Namespace

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Group, Parser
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
    add_budget_flags(parser, "all chats together may use in a day")
    about = "How long a question about a tool under `confirm` waits (default: 5m). Silence is a no."
    parser.flag("--confirm-wait", about, default="5m", metavar="DURATION")
    add_attach_encoding(parser)
    add_settings(parser, ("parallel", "modelconf", "workdir", "tools", "confirm", "memory", "system_prompt"))


def _gateway(arguments: Namespace) -> None:
    from batchcode.api.defaults import for_a_conversation
    from batchcode.api.remote import Grant
    from batchcode.gateway.cron.schedule import seconds_in
    from batchcode.gateway.log import Log
    from batchcode.gateway.service import Gateway

    change = for_a_conversation(session_change(arguments), None)
    grant = Grant(change, options_of(arguments), attach_encoding_of(arguments).checked(), is_daily=True)
    seconds = seconds_in(arguments.confirm_wait, "--confirm-wait")
    with opened_home() as home:
        terminal.report(terminal.take_held())
        Gateway(
            home, grant, seconds, Log(lambda entry: terminal.err(terminal.diagnostic_line(entry)))
        ).serve()


def _declare_status(parser: Parser) -> None:
    parser.switch("--json", "Print one JSON document.")


def _status(arguments: Namespace) -> int:
    from batchcode.gateway.status import health_of

    with opened_home() as home:
        health = health_of(home)
    beat, status = health.beat, int(not health.is_well)
    ticked = round(time.time() - beat.ticked) if beat and beat.ticked else None
    channels = {name: "live" if is_live else "down" for name, is_live in health.channels.items()}
    if arguments.json:
        own = {"running": bool(beat), "pid": beat and beat.pid, "unanswered": beat and beat.unanswered}
        rest = {"jobs": health.jobs, "channels": channels, "outbox": health.outbox, "exit": status}
        terminal.out(codec.compact({**own, "seconds_since_tick": ticked, **rest}))
    else:
        terminal.out(
            f"gateway: running, pid={beat.pid}, unanswered={beat.unanswered}"
            if beat
            else "gateway: not running",
            f"scheduler: {'has not ticked' if ticked is None else f'ticked {ticked}s ago'}, jobs={health.jobs}",
            *(f"{name}: {state}" for name, state in channels.items()),
            f"outbox: {', '.join(f'{state}={count}' for state, count in health.outbox.items())}",
        )
    terminal.report(health.problems)
    return status


_SUMMARY = """Stay up to answer the enabled channels' chats, run the schedules and drain the outbox.
The flags and the profile fix what a chat's agent may do; it has no tools until you name some, or a workdir.
`batchcode gateway status` says whether it is well, and SIGTERM or Ctrl-C stops it. See `batchcode help gateway`."""
_EXAMPLE = "batchcode gateway --workdir=. --budget-tokens=2000000"
_ABOUT_STATUS = (
    "Show the gateway, its channels and the outbox. It exits 0 only if all are live, and otherwise 1."
)
_STATUS = Command(_ABOUT_STATUS, "batchcode gateway status", _declare_status, _status)
COMMANDS = {
    "gateway": Group(_SUMMARY, _EXAMPLE, {"status": _STATUS}, Command(_SUMMARY, _EXAMPLE, _declare, _gateway))
}
