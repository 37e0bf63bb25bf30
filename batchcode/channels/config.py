"""Keeps each channel's settings: its options, where its secret is, and who may use it."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from batchcode import files
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.store.value_file import ValueFile, stems_in


class ChannelConfig(NamedTuple):
    """Holds what `channels enable` has saved."""

    is_enabled: bool = False
    allow: tuple[str, ...] = ()
    options: Mapping[str, str] = {}
    secret_env: str = ""
    secret: str = ""

    @property
    def lacks_secret(self) -> bool:
        return bool(self.secret_env) and not (self.secret or os.environ.get(self.secret_env, "").strip())

    def secret_value(self, name: str) -> str:
        value = self.secret or os.environ.get(self.secret_env, "").strip()
        if self.lacks_secret:
            cause = f"The variable {self.secret_env}, for the {name} channel, is empty in the process that needs it."
            raise Failure("MISSING_API_KEY", cause, "Export it there; a gateway must then be restarted.")
        if not (value.isascii() and value.isprintable()) or " " in value:
            cause = f"The secret of the channel {name} has a space or a character beyond ASCII."
            raise Failure("INVALID_CONFIG", cause, "Copy it in again.")
        return value


_FILE = ValueFile(
    ChannelConfig, "CHANNEL_CORRUPT", "Mend it, or delete it and run `batchcode channels enable`."
)


def _path(home: Home, name: str) -> str:
    return home.path("state", "channels", f"{name}.json")


def configured(home: Home) -> list[str]:
    return stems_in(home.path("state", "channels"))


def config_of(home: Home, name: str) -> ChannelConfig:
    """Returns a disabled one for a channel that was never set up."""
    return _FILE.read(_path(home, name)) or ChannelConfig()


def enabled_config(home: Home, name: str) -> ChannelConfig:
    if not (config := config_of(home, name)).is_enabled:
        hint = "See `batchcode channels enable --help`."
        raise Failure("CHANNEL_DISABLED", f"The channel {name} is not enabled.", hint)
    return config


def save_config(home: Home, name: str, config: ChannelConfig) -> None:
    with files.locked(home.lock("channels")):
        _FILE.write(_path(home, name), config)
