"""Reads and shows where a message goes: a chat of a channel, or a webhook."""

import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from batchcode import codec
from batchcode.channels.catalog import Channels, OpenChannel, check_channel_name
from batchcode.channels.config import ChannelConfig, enabled_config
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.merge import endpoint_host
from batchcode.settings.rules import VARIABLE

_WEBHOOKS, _IN_A_VARIABLE = ("http", "https"), "env"
_FORMS = (
    "Give CHANNEL:CHAT, as in feishu:oc_123 or telegram:123, a webhook's URL, or env:VARIABLE that holds one."
)


class Target(NamedTuple):
    """Holds the two halves of an address as it is typed."""

    channel: str
    chat: str

    @classmethod
    def parse(cls, home: Home, text: str) -> "Target":
        """Raises Failure unless it is a webhook, or a chat of an enabled channel."""
        channel, _, chat = text.strip().partition(":")
        if not re.fullmatch(r"[^\s]{1,2000}", chat) or (
            channel == _IN_A_VARIABLE and not VARIABLE.accepts(chat)
        ):
            raise Failure("INVALID_ARGUMENT", "That is no place to deliver to.", _FORMS)
        target = cls(channel, chat)
        if "," in chat and not target.url:
            raise Failure("INVALID_ARGUMENT", "A target is one chat.", "For several, repeat --deliver.")
        if target.url:
            try:
                endpoint_host(target.url, allow_http=True)
            except Failure as failure:
                raise Failure(failure.code, f"The webhook is refused. {failure.cause}", _FORMS) from None
        elif channel != _IN_A_VARIABLE:
            enabled_config(home, check_channel_name(home, channel))
        return target

    def resolved(self, home: Home) -> "Target":
        """Returns the webhook that a variable names here, as it may name another in the process that sends."""
        if self.channel != _IN_A_VARIABLE:
            return self
        if not (url := os.environ.get(self.chat, "").strip()).startswith(("http://", "https://")):
            cause = f"The variable {self.chat} holds no webhook's URL in the process that needs it."
            raise Failure("INVALID_ARGUMENT", cause, "Export it there; a gateway must then be restarted.")
        return self.parse(home, url)

    @property
    def url(self) -> str:
        return ":".join(self) if self.channel in _WEBHOOKS else ""

    @property
    def key(self) -> str:
        """Returns a hash that can be part of a file's name."""
        return codec.digest(codec.encode(self))[:16]

    @property
    def label(self) -> str:
        """Returns the address without a webhook's path and query, which are often its password."""
        return f"{self.channel}://{urlsplit(self.url).netloc}/…" if self.url else ":".join(self)

    def opened(self, channels: Channels) -> OpenChannel:
        """Raises Failure if this process cannot send there."""
        if self.channel not in (*_WEBHOOKS, _IN_A_VARIABLE):
            return channels.get(self.channel)
        from batchcode.channels.webhook import Webhook

        return OpenChannel("webhook", Webhook, ChannelConfig(secret=self.resolved(channels.home).url))
