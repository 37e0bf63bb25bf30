"""Finds the plugins of the home and of installed packages, and reads their manifests. It imports none of them."""

import functools
import os
import re
import sys
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import NamedTuple

from batchcode import codec
from batchcode.failure import Failure, as_failure, did_you_mean
from batchcode.home import Home
from batchcode.settings.field import Field
from batchcode.settings.rules import is_part_name
from batchcode.settings.table import Settings
from batchcode.settings.tools import TOOLS

MANIFEST = "batchcode-plugin.json"
_GROUP = "batchcode.plugins"
_FORMAT = 1
_BUILT_IN = {
    "tools": (*TOOLS, "none"),
    "sandboxes": Settings.sandbox.rule.choices,
    "memory_backends": Settings.memory_backend.rule.choices,
    "channels": ("feishu", "telegram", "http", "https", "env"),  # the last three begin a webhook's address
}
KINDS = tuple(_BUILT_IN)
BACKEND_KINDS = {"sandbox": "sandboxes", "memory_backend": "memory_backends"}  # by the setting that names one


class Plugin(NamedTuple):
    """Describes a plugin as its manifest does. One with a `problem` gives nothing."""

    name: str
    folder: str
    package: str = ""  # that Python knows it by, if it is installed
    version: str = ""
    parts: Mapping[str, Mapping[str, str]] = {}  # MODULE:NAME in its folder, by kind and then by name
    problem: str = ""


def _invalid(cause: str) -> Failure:
    return Failure("PLUGIN_BROKEN", f"{MANIFEST}: {cause}")


def _parts_in(manifest: object) -> dict[str, dict[str, str]]:
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise _invalid(f'It must be an object with "format": {_FORMAT}.')
    for key in manifest.keys() - {"format", "version", "description", *KINDS}:
        raise _invalid(f"The key {key[:60]} is unknown. {did_you_mean(key[:60], KINDS)}".rstrip())
    parts = {kind: manifest[kind] for kind in KINDS if kind in manifest}
    for kind, rows in parts.items():
        if not isinstance(rows, dict):
            raise _invalid(f'{kind} must be an object such as {{"name": "module:NAME"}}.')
        for name, code in rows.items():
            if not is_part_name(name):
                raise _invalid(f"{name[:70]} is no name: use up to 64 letters, digits, - and single _.")
            if name in _BUILT_IN[kind]:
                raise _invalid(f"The name {name} is built in.")
            if not (isinstance(code, str) and re.fullmatch(r"\w+(\.\w+)*:\w+", code)):
                raise _invalid(f'The code of {name} must be given as "module:NAME".')
    return parts


def _described(plugin: Plugin) -> Plugin:
    try:
        with open(path := f"{plugin.folder}/{MANIFEST}", "rb") as file:
            manifest = codec.parse_input(file.read(), path)
        return plugin._replace(parts=_parts_in(manifest), version=str(manifest.get("version", "")))
    except (Failure, OSError) as error:
        return plugin._replace(problem=as_failure(error).cause)


def _in_home(home: Home) -> Iterator[Plugin]:
    top = home.path("plugins")
    for name in sorted(os.listdir(top)) if os.path.isdir(top) else ():
        if name[0] not in "._" and os.path.isdir(f"{top}/{name}"):
            yield _described(Plugin(name, f"{top}/{name}"))


def _installed() -> Iterator[Plugin]:
    from importlib.metadata import distributions

    # Python puts the current folder, or a script's, first on its path, and that may be a stranger's checkout.
    has_own_folder = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    untrusted = {os.path.realpath(path) for path in (".", *sys.path[: int(has_own_folder)])}
    trusted = [path for path in sys.path if os.path.realpath(path) not in untrusted]
    points = (
        point for each in distributions(path=trusted) for point in each.entry_points.select(group=_GROUP)
    )
    for name, package in sorted({point.name: point.value for point in reversed(list(points))}.items()):
        spec = find_spec(package) if package.isidentifier() else None  # a dotted name would import its parent
        folder = next(iter(spec.submodule_search_locations or ()), "") if spec else ""
        if not folder:
            yield Plugin(name, "", package, problem=f"Its entry point, {package}, is no top-level package.")
        elif os.path.realpath(os.path.dirname(folder)) in untrusted:
            yield Plugin(
                name,
                folder,
                package,
                problem="It would be imported from the current folder. Run from another.",
            )
        else:
            yield _described(Plugin(name, folder, package))


@functools.lru_cache(maxsize=8)
def plugins_of(home: Home) -> list[Plugin]:
    """Returns the home's plugins, and then the installed ones. Of two parts with one name, the first counts."""
    return [*_in_home(home), *_installed()]


def providers_of(home: Home, kind: str) -> dict[str, Plugin]:
    """Returns the plugin for each name of a kind."""
    return {name: plugin for plugin in reversed(plugins_of(home)) for name in plugin.parts.get(kind, ())}


def provider_of(home: Home, setting: Field[str], name: str) -> Plugin:
    """Returns the plugin with the sandbox or the memory backend that a setting names, or raises Failure."""
    providers = providers_of(home, BACKEND_KINDS[setting.name])
    if name not in providers:
        known = (*setting.rule.choices, *providers)
        hint = f"{did_you_mean(name, known)}Use: {', '.join(known)}.{hint_at_broken(home)}"
        raise Failure("INVALID_CONFIG", f"{setting.name} cannot be {name}.", hint)
    return providers[name]


def hint_at_broken(home: Home) -> str:
    """Returns a sentence on a plugin whose manifest cannot be read, as a part that is missing may be its."""
    broken = next((plugin for plugin in plugins_of(home) if plugin.problem), None)
    return f" The plugin {broken.name} is broken: {broken.problem}" if broken else ""
