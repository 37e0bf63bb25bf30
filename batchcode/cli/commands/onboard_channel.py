"""Offers to connect a messaging channel, as the last step of `onboard`."""

from contextlib import suppress

from batchcode.channels import setup
from batchcode.channels.catalog import BUILT_IN
from batchcode.cli import terminal
from batchcode.cli.questions import Keyboard
from batchcode.failure import Failure
from batchcode.home import Home

_OFFER = f"Also talk to it through a chat app? Type {' or '.join(BUILT_IN)}, or press Enter to skip: "
_SENDER = "Your own ID there, for the allow-list (Enter if you do not know it): "


def _change_for(name: str, person: Keyboard) -> setup.ChannelChange:
    options = {}
    if name == "feishu":
        options["app_id"] = person.require("App ID: ")
    secret = person.require_unseen(f"{'App secret' if options else 'Bot token'} (not shown): ")
    lark = "; Lark's is https://open.larksuite.com" * (name == "feishu")
    options["url"] = person.require(f"Service's URL (Enter for the usual one{lark}): ")
    return setup.ChannelChange(
        options, secret=secret, allow=person.require(_SENDER).replace(",", " ").split()
    )


def _connect(home: Home, name: str, change: setup.ChannelChange) -> None:
    if change.allow:
        target = setup.enable_if_it_works(home, name, change)
        terminal.out(terminal.flat(f"A test message was delivered to {target.label}."))
    else:
        setup.enable(home, name, change)
        terminal.out("Saved, but not tested. Write to the bot, and the gateway's log shows how to admit you.")


def offer_channel(home: Home, person: Keyboard) -> list[str]:
    """Returns the commands to try next. The profile is saved by now, so Ctrl-C only skips this."""
    with suppress(KeyboardInterrupt):
        while (name := person.require(_OFFER).lower()) not in ("", "n", "no"):
            try:
                if name in BUILT_IN:
                    _connect(home, name, _change_for(name, person))
                    return ["gateway"]
            except Failure as failure:
                terminal.err(terminal.flat(f"That failed, and is not saved. {failure.cause}"))
    return []
