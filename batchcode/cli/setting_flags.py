"""Makes a flag of each setting in the settings table."""

import argparse
import functools
from collections.abc import Collection
from typing import Any

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Parser
from batchcode.documents.text import MAX_TASK_BYTES, read_text
from batchcode.failure import Failure
from batchcode.home import locate
from batchcode.settings.field import Field, SettingsTable
from batchcode.settings.profiles import Change, checked_change
from batchcode.settings.table import SearchSettings, Settings

_PREFIX = "setting "  # keeps them apart from a command's own flags
_MORE = "Every setting is a flag too, such as --temperature=0.6: `batchcode help settings` lists them."


def _fields(search_too: bool) -> dict[str, Field[Any]]:
    return {**(SearchSettings.fields if search_too else {}), **Settings.fields}


def add_settings(parser: Parser, shown: Collection[str] = (), search_too: bool = False) -> None:
    """Adds each setting's flag that the command lacks. Only those `shown` appear in the help."""
    for name, field in _fields(search_too).items():
        if field.flag in parser.by_flag or not (name in shown or parser.may_need(field.flag)):
            continue
        choices = field.rule.choices
        parser.flag(
            field.flag,
            field.help if name in shown else argparse.SUPPRESS,
            dest=_PREFIX + name,
            default=argparse.SUPPRESS,
            metavar="|".join(choices) if 0 < len(choices) < 4 else "VALUE",
            **({"nargs": "?", "const": "true"} if choices == ("true", "false") else {}),
        )
    unset = "Remove a stored setting; repeatable."
    parser.flag("--unset", unset, action="append", default=[], metavar="NAME")
    parser.flag("--mcp-config", "Take mcp_servers from this mcpServers JSON file.", metavar="FILE")
    parser.epilog = _MORE


def add_filters(parser: Parser, search_too: bool = False) -> None:
    for name, field in _fields(search_too).items():
        hidden = argparse.SUPPRESS
        parser.flag(field.flag, hidden, dest=_PREFIX + name, action="store_true", default=hidden)
    parser.epilog = "A setting's flag with no value, such as --temperature, shows only that setting."


def given(arguments: argparse.Namespace) -> dict[str, Any]:
    values = vars(arguments)
    return {key.removeprefix(_PREFIX): value for key, value in values.items() if key.startswith(_PREFIX)}


def change_of(arguments: argparse.Namespace, table: type[SettingsTable] = Settings) -> Change:
    values = {name: table.field(name).rule.from_flag(text) for name, text in given(arguments).items()}
    if arguments.mcp_config is not None:
        if "mcp_servers" in values:
            raise Failure("INPUT_CONFLICT", "--mcp-config cannot go with --mcp-servers.", "Choose one.")
        values["mcp_servers"] = _json_file(arguments.mcp_config)
    return _with_known_backends(checked_change(table, values, arguments.unset))


def _with_known_backends(change: Change) -> Change:
    """Refuses a misspelt sandbox or memory backend now, before it is saved."""
    for setting in (Settings.sandbox, Settings.memory_backend):
        if (name := change.values.get(setting.name, setting.default)) not in setting.rule.choices:
            from batchcode.plugins.catalog import provider_of

            provider_of(locate(), setting, str(name))
    return change


@functools.cache  # it may be a pipe, which can be read only once
def _json_file(path: str) -> object:
    return codec.parse_input(read_text(path, MAX_TASK_BYTES), path)


def heredoc(table: type[SettingsTable]) -> Change:
    stdin = terminal.piped_stdin("--heredoc", "echo '{\"temperature\":0.6}' | batchcode … --heredoc")
    values = codec.parse_input(stdin.read(MAX_TASK_BYTES), "Standard input")
    if not isinstance(values, dict):
        raise Failure("INVALID_CONFIG", "Standard input is not a JSON object.", "Give settings by name.")
    return _with_known_backends(Change(table.from_caller(values)))


def key_from_stdin(command: str, flag: str = "--api-key-stdin") -> str:
    example = f'printf %s "$KEY" | batchcode {command} {flag}'
    key = terminal.piped_stdin(flag, example).read(65536).decode("utf-8-sig", "replace").strip()
    if not key or not key.isascii() or not key.isprintable():
        cause = "Standard input does not hold one line with a key."
        raise Failure("INVALID_CONFIG", cause, f"Try: {example}")
    return key
