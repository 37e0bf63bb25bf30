"""Opens a channel by its name, built in or a plugin's, so that its errors hold no secret."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from batchcode import codec
from batchcode.channels.config import ChannelConfig, enabled_config
from batchcode.failure import Failure, did_you_mean
from batchcode.home import Home
from batchcode.plugins import ChannelError, ChannelFactory, IncomingFile, Listener, Outgoing, PluginError
from batchcode.plugins.loading import contained, load
from batchcode.settings.loading import load_object
from batchcode.settings.secrets import secrets_of

BUILT_IN = {"feishu": "batchcode.channels.feishu:Feishu", "telegram": "batchcode.channels.telegram:Telegram"}


def check_channel_name(home: Home, name: str) -> str:
    if name in BUILT_IN:
        return name
    from batchcode.plugins.catalog import hint_at_broken, providers_of

    if name not in (known := [*BUILT_IN, *providers_of(home, "channels")]):
        hint = f"{did_you_mean(name[:80], known)}Choose from: {', '.join(known)}.{hint_at_broken(home)}"
        hint = "Use feishu, with --url=https://open.larksuite.com." if name == "lark" else hint
        raise Failure("NOT_FOUND", f"There is no channel {name.partition(':')[0][:40]}.", hint)
    return name


def _factory_of(home: Home, name: str) -> ChannelFactory:
    if code := BUILT_IN.get(check_channel_name(home, name)):
        return cast(ChannelFactory, load_object(code))
    from batchcode.plugins.catalog import providers_of

    return cast(ChannelFactory, load(providers_of(home, "channels")[name], "channels", name))


class OpenChannel:
    """Wraps a channel so that it raises only ChannelError. Making it raises Failure if its settings are unfit."""

    def __init__(self, name: str, factory: ChannelFactory, config: ChannelConfig) -> None:
        self.config, secret = config, config.secret_value(name)
        self._secrets = secrets_of([secret], (), {})
        try:
            with self._guarded():
                self._channel = factory(config.options, secret)
                self.limits = self._channel.limits
        except ChannelError as error:
            hint = "See `batchcode channels enable --help`."
            raise Failure("INVALID_CONFIG", f"The channel {name} cannot be used. {error}", hint) from None

    @classmethod
    def named(cls, home: Home, name: str, config: ChannelConfig) -> "OpenChannel":
        return cls(name, _factory_of(home, name), config)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with contained(Failure):
                yield
        except (PluginError, Failure) as error:
            text = self._secrets.hidden_in_error(error.message if isinstance(error, Failure) else str(error))
            # After an error that the channel did not expect, nobody knows how far a send has come.
            own = error if isinstance(error, ChannelError) else ChannelError("", may_have_arrived=True)
            own.args = (codec.one_line(text, 600),)
            raise own from None

    def listen(self, listener: Listener) -> None:
        with self._guarded():
            self._channel.listen(listener)

    def send(self, message: Outgoing) -> None:
        with self._guarded():
            self._channel.send(message)

    def download(self, file: IncomingFile) -> bytes:
        with self._guarded():
            return self._channel.download(file)


class Channels:
    """Keeps a home's enabled channels open, each for as long as its settings stay the same."""

    def __init__(self, home: Home) -> None:
        self.home, self._lock, self._open = home, threading.Lock(), dict[str, OpenChannel]()

    def get(self, name: str) -> OpenChannel:
        config = enabled_config(self.home, name)._replace(allow=())  # a new sender needs no new connection
        with self._lock:
            if name not in self._open or self._open[name].config != config:
                self._open[name] = OpenChannel.named(self.home, name, config)
            return self._open[name]
