"""Declares and runs `batchcode channels`."""

from argparse import Namespace
from typing import Any

from batchcode import codec
from batchcode.channels import setup
from batchcode.channels.catalog import BUILT_IN
from batchcode.channels.config import ChannelConfig, config_of, configured
from batchcode.channels.outbox import DELIVERED, Delivery, Outbox, counts_of
from batchcode.cli import terminal
from batchcode.cli.delivery import status_after
from batchcode.cli.parser import Command, Group, Parser
from batchcode.cli.setting_flags import key_from_stdin
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.store.lifecycle import opened_home

_LISTED_DELIVERED = 20
_NOBODY = (
    "Nobody is on the allow-list. Write to the bot, take your ID from the gateway's log, and add --allow=ID."
)


def _declare_name(parser: Parser) -> None:
    parser.add_argument("channel", metavar="CHANNEL", help="feishu (also for Lark), telegram, or a plugin's.")


def _declare_enable(parser: Parser) -> None:
    _declare_name(parser)
    parser.flag("--app-id", "Feishu: the app's ID.", metavar="ID")
    for noun, about in (("app-secret", "Feishu"), ("token", "Telegram"), ("secret", "A plugin")):
        parser.flag(
            f"--{noun}-env", f"{about}: the variable with the secret.", dest="variable", metavar="NAME"
        )
        stored, flag = "Or read it from standard input, and store it.", f"--{noun}-stdin"
        parser.flag(flag, stored, dest="piped", action="store_const", const=flag)
    ids = {"action": "append", "default": [], "metavar": "ID,ID"}
    parser.flag("--allow", "Serve these senders too: open_ids, or Telegram's user IDs.", **ids)
    parser.flag("--deny", "Take these off the allow-list.", **ids)
    parser.flag("--url", "The service's address, such as https://open.larksuite.com for Lark.")
    parser.flag(
        "--option", "For a plugin's channel; repeatable.", action="append", default=[], metavar="KEY=VALUE"
    )


def _change_of(arguments: Namespace) -> setup.ChannelChange:
    if arguments.variable and arguments.piped:
        raise Failure("INPUT_CONFLICT", "The secret is given in two ways.", "Choose one.")
    if not all("=" in each for each in arguments.option):
        raise Failure("INVALID_ARGUMENT", "An --option has no value.", "Write --option=KEY=VALUE.")
    options = dict(each.split("=", 1) for each in arguments.option)
    options |= {
        key: value.strip() for key in ("app_id", "url") if (value := getattr(arguments, key)) is not None
    }
    secret = (
        key_from_stdin(f"channels enable {arguments.channel}", arguments.piped) if arguments.piped else ""
    )
    allow, deny = (",".join(given).replace(",", " ").split() for given in (arguments.allow, arguments.deny))
    return setup.ChannelChange(options, arguments.variable or "", secret, allow, deny)


def _enable(arguments: Namespace) -> None:
    name, change = arguments.channel, _change_of(arguments)
    with opened_home() as home:
        config = setup.enable(home, name, change)
    terminal.out(
        f"{name}/enable: saved, senders={len(config.allow)}; `batchcode channels test {name}` proves it"
    )
    unset = warning(
        "MISSING_API_KEY", f"{config.secret_env} is empty here. Export it wherever the channel is used."
    )
    terminal.report(
        [*[unset] * config.lacks_secret, *[warning("ALLOW_LIST_EMPTY", _NOBODY)] * (not config.allow)]
    )


def _disable(arguments: Namespace) -> None:
    with opened_home() as home:
        setup.disable(home, arguments.channel)
    terminal.out(f"{arguments.channel}/disable: disabled, settings retained")


def _declare_list(parser: Parser) -> None:
    parser.switch("--json", "Print a JSON array.")


def _described(name: str, config: ChannelConfig, state: str = "") -> dict[str, Any]:
    secret = "stored" if config.secret else f"${config.secret_env}" if config.secret_env else None
    state = state or ("enabled" if config.is_enabled else "disabled")
    return {"name": name, "state": state, "secret": secret, "allow": config.allow, "options": config.options}


def _list(arguments: Namespace) -> None:
    from batchcode.plugins.catalog import providers_of

    rows, problems = list[dict[str, Any]](), list[Diagnostic]()
    with opened_home() as home:
        for name in dict.fromkeys((*BUILT_IN, *providers_of(home, "channels"), *configured(home))):
            try:
                rows.append(_described(name, config_of(home, name)))
            except Failure as failure:
                rows.append(_described(name, ChannelConfig(), "damaged"))
                problems.append(warning(failure.code, failure.message))
    cells = ([row["name"], row["state"], row["secret"], ",".join(row["allow"]) or None] for row in rows)
    heading = ["NAME", "STATE", "SECRET", "ALLOW"]
    terminal.out(*([codec.compact(rows)] if arguments.json else terminal.table([heading, *cells])))
    terminal.report(problems)


def _declare_test(parser: Parser) -> None:
    about = "CHANNEL for the first sender on its allow-list; or CHANNEL:CHAT, or a webhook, as for --deliver."
    parser.add_argument("target", metavar="TARGET", help=about)


def _test(arguments: Namespace) -> None:
    with opened_home() as home:
        setup.send_trial(home, target := setup.trial_target(home, arguments.target))
    terminal.out(terminal.flat(f"{target.channel}/test: delivered to {target.label}"))


def _declare_outbox(parser: Parser) -> None:
    parser.flag(
        "--retry", "Send this failed message again; repeatable.", action="append", default=[], metavar="ID"
    )
    parser.switch("--all", f"List every delivered message of the last week, not only {_LISTED_DELIVERED}.")
    parser.switch("--json", "Print a JSON array of all of them.")


def _outbox(arguments: Namespace) -> int:
    undelivered: list[Diagnostic] = []
    with opened_home() as home:
        outbox = Outbox(home)
        if arguments.retry:
            from batchcode.api.delivery import await_delivery

            undelivered = await_delivery(home, list(map(outbox.retry, dict.fromkeys(arguments.retry))))
        deliveries, problems = outbox.everything()
    if arguments.json:
        terminal.out(codec.compact([each.public() for each in deliveries]))
    else:
        terminal.out(*_outbox_lines(deliveries, arguments.all))
    terminal.report([*undelivered, *problems])
    return status_after(0, undelivered)


def _note(delivery: Delivery) -> str | None:
    doubt = "It may have arrived." * delivery.is_in_doubt
    return (
        " ".join(
            filter(None, (delivery.error, doubt, "It may have arrived twice." * delivery.may_be_doubled))
        )
        or None
    )


def _outbox_lines(deliveries: list[Delivery], has_all: bool) -> list[str]:
    routine = [each.id for each in deliveries if each.state == DELIVERED and not each.may_be_doubled]
    hidden = set() if has_all else set(routine[:-_LISTED_DELIVERED])
    rows = [
        (each.id, each.state, codec.timestamp(each.added), each.to, each.about, each.attempts, _note(each))
        for each in deliveries
        if each.id not in hidden
    ]
    counts = (f"{state}={count}" for state, count in counts_of(deliveries).items())
    heading = ("ID", "STATE", "ADDED", "TO", "ABOUT", "ATTEMPTS", "NOTE")
    return [f"[outbox {', '.join(counts)}]", *(terminal.table([heading, *rows]) if rows else ())]


_ENABLE = """batchcode channels enable feishu --app-id=cli_x --app-secret-env=FEISHU_APP_SECRET --allow=OPEN_ID
batchcode channels enable telegram --token-env=TELEGRAM_TOKEN --allow=USER_ID"""
_ABOUT_ENABLE = """Save a channel's settings and turn it on. Only senders on its allow-list are served.
What you leave out stays as it was, and a running gateway follows at once. See `batchcode help channels`."""
_MEMBERS = {
    "enable": Command(_ABOUT_ENABLE, _ENABLE, _declare_enable, _enable),
    "disable": Command("Turn a channel off.", "batchcode channels disable feishu", _declare_name, _disable),
    "list": Command(
        "List the channels and their allow-lists.", "batchcode channels list", _declare_list, _list
    ),
    "test": Command("Send a real message.", "batchcode channels test feishu", _declare_test, _test),
    "outbox": Command(
        "List the pending, delivered and failed messages.",
        "batchcode channels outbox",
        _declare_outbox,
        _outbox,
    ),
}
COMMANDS = {"channels": Group("Set up Feishu or Telegram, and see the outbox.", _ENABLE, _MEMBERS)}
