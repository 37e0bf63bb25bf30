"""Finds out what is wrong with plugins."""

from collections.abc import Iterator

from batchcode.failure import Failure, did_you_mean
from batchcode.home import Home
from batchcode.plugins.catalog import Plugin, plugins_of, providers_of
from batchcode.plugins.loading import PluginBroken, check_source, load
from batchcode.tools.plugin_tools import plugin_tool


def _problems(home: Home, plugin: Plugin, may_import: bool) -> Iterator[str]:
    for kind, rows in plugin.parts.items():
        for name, code in rows.items():
            try:
                if (first := providers_of(home, kind)[name]) is not plugin:
                    yield f"Its {name} is not used, as {first.folder} has one of that name."
                elif not may_import:
                    check_source(plugin, code)
                elif kind == "tools":
                    plugin_tool(home, name)
                else:
                    load(plugin, kind, name)
            except PluginBroken as failure:
                yield failure.problem


def examined(home: Home, name: str | None) -> list[Plugin]:
    """Returns every plugin with the problems that its files show, or one with those that loading it shows."""
    plugins = [each for each in plugins_of(home) if name in (None, each.name)]
    if name and not plugins:
        hint = (
            f"{did_you_mean(name, [each.name for each in plugins_of(home)])}`batchcode plugins` lists them."
        )
        raise Failure("NOT_FOUND", f"There is no plugin {name[:80]}.", hint)
    return [
        each._replace(problem=each.problem or " ".join(dict.fromkeys(_problems(home, each, bool(name)))))
        for each in plugins
    ]
