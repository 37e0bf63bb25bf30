"""Enables, disables and tests a channel."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from batchcode.channels.catalog import BUILT_IN, Channels, OpenChannel, check_channel_name
from batchcode.channels.config import ChannelConfig, config_of, enabled_config, save_config
from batchcode.channels.target import Target
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.plugins import ChannelError, Outgoing
from batchcode.settings.rules import VARIABLE

_TRIAL = "This is a test message from batchcode."


class ChannelChange(NamedTuple):
    """Holds what is to be different in a channel's settings. All else stays."""

    options: Mapping[str, str] = {}
    secret_env: str = ""
    secret: str = ""
    allow: Sequence[str] = ()
    deny: Sequence[str] = ()

    def applied_to(self, config: ChannelConfig) -> ChannelConfig:
        if not VARIABLE.accepts(self.secret_env):
            raise Failure(
                "INVALID_CONFIG", "That is not the name of a variable.", "Give its name, with no $."
            )
        for sender in (each for each in self.allow if not re.fullmatch(r"[^\s*@][^\s*]*", each)):
            hint = "Give each sender's own ID, which the gateway's log shows once they write."
            raise Failure("INVALID_CONFIG", f"{sender[:60]!r} cannot be on the allow-list.", hint)
        for sender in (each for each in self.deny if each not in config.allow):
            hint = "Nothing is changed. `batchcode channels list` shows who is."
            raise Failure("NOT_FOUND", f"{sender[:60]} is not on the allow-list.", hint)
        if self.secret or self.secret_env:
            config = config._replace(secret=self.secret, secret_env=self.secret_env)
        allowed = (each for each in dict.fromkeys((*config.allow, *self.allow)) if each not in self.deny)
        options = {key: value for key, value in {**config.options, **self.options}.items() if value}
        return config._replace(is_enabled=True, allow=tuple(allowed), options=options)


def enable(home: Home, name: str, change: ChannelChange) -> ChannelConfig:
    """Saves settings that the channel takes. It contacts nobody."""
    config = change.applied_to(config_of(home, check_channel_name(home, name)))
    # Only the gateway needs to have the variable, so a secret of the usual form stands in for it.
    if name in BUILT_IN or not config.lacks_secret:
        OpenChannel.named(home, name, config._replace(secret="0:absent") if config.lacks_secret else config)
    save_config(home, name, config)
    return config


def enable_if_it_works(home: Home, name: str, change: ChannelChange) -> Target:
    """Enables a channel and sends a test message. If that fails, its settings are put back."""
    before = config_of(home, name)
    try:
        enable(home, name, change)
        send_trial(home, target := Target(name, change.allow[0]))
    except BaseException:
        save_config(home, name, before)
        raise
    return target


def disable(home: Home, name: str) -> None:
    """Keeps its settings, and its pending messages until they expire."""
    if (config := config_of(home, check_channel_name(home, name))).is_enabled:
        save_config(home, name, config._replace(is_enabled=False))


def trial_target(home: Home, text: str) -> Target:
    """Reads a target, or a channel's name, which stands for the first sender on its allow-list."""
    if ":" in text:
        return Target.parse(home, text)
    allowed = enabled_config(home, check_channel_name(home, text)).allow
    if not allowed:
        raise Failure(
            "INVALID_ARGUMENT", "The allow-list has nobody to send to.", f"Name a chat: {text}:CHAT."
        )
    return Target(text, allowed[0])


def send_trial(home: Home, target: Target) -> None:
    """Sends at once and not through the outbox, so that a failed test does not arrive later."""
    try:
        target.opened(Channels(home)).send(Outgoing(os.urandom(16).hex(), target.chat, _TRIAL))
    except ChannelError as error:
        hint = "Check the secret, the chat's ID, and that the bot may write there."
        hint = f"Try again in {error.wait:g} s, as the service asks." if error.wait else hint
        raise Failure(
            "DELIVERY_FAILED", f"The test message to {target.label} has failed. {error}", hint
        ) from None
