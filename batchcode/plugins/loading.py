"""Imports the code of a plugin's part when it is named, and says what went wrong in it."""

import ast
import functools
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from batchcode import codec
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.plugins import PluginError, Tool
from batchcode.plugins.catalog import BACKEND_KINDS, Plugin, provider_of
from batchcode.settings.field import Field

_loaded: set[str] = set()  # the plugins' folders


class PluginBroken(Failure):
    """Says that a part of a plugin cannot be used. `problem` says why, without the plugin's name."""

    def __init__(self, plugin: Plugin, problem: str) -> None:
        hint = f"Mend or remove it; `batchcode plugins {plugin.name}` tries it again."
        super().__init__("PLUGIN_BROKEN", f"The plugin {plugin.name} is broken. {problem}", hint)
        self.problem = problem


@contextmanager
def contained(*passed_on: type[Exception]) -> Iterator[None]:
    """Turns whatever else a plugin's code raises into a PluginError, so that it ends no more than its call."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, (PluginError, KeyboardInterrupt, GeneratorExit, *passed_on)):
            raise
        frames = [
            each
            for each in traceback.extract_tb(error.__traceback__)
            if each.filename.startswith((*_loaded,))
        ]
        place = f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
        raise PluginError(f"{type(error).__name__}: {codec.one_line(str(error), 300)}{place}") from None


def _package_of(plugin: Plugin) -> str:
    """Returns the name to import it by. A folder of the home becomes a package, and stays off Python's path."""
    if plugin.package:
        return plugin.package
    name = f"batchcode_plugin_{codec.digest(os.fsencode(plugin.folder))[:12]}"
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [plugin.folder]
    sys.modules.setdefault(name, module_from_spec(spec))
    return name


def load(plugin: Plugin, kind: str, name: str) -> Any:
    """Returns the object that the manifest names, or raises Failure."""
    module, _, attribute = (code := plugin.parts[kind][name]).partition(":")
    _loaded.add(f"{plugin.folder}/")
    try:
        with contained():
            part = getattr(import_module(f"{_package_of(plugin)}.{module}"), attribute)
    except PluginError as error:
        cause = str(error).replace(f"{_package_of(plugin)}.", "")
        raise PluginBroken(plugin, f"{code} cannot be loaded: {cause.rstrip('.')}.") from None
    if not (isinstance(part, Tool) if kind == "tools" else callable(part)):
        raise PluginBroken(
            plugin, f"{code} is not {'a batchcode.plugins.Tool' if kind == 'tools' else 'callable'}."
        )
    return part


@functools.lru_cache(maxsize=64)
def load_backend(home: Home, setting: Field[str], name: str) -> Any:
    """Returns the sandbox or the memory backend that a setting names, or raises Failure."""
    return load(provider_of(home, setting, name), BACKEND_KINDS[setting.name], name)


def check_source(plugin: Plugin, code: str) -> None:
    """Raises Failure if a part's module is missing or is not Python, which can be told without running it."""
    stem = f"{plugin.folder}/{code.partition(':')[0].replace('.', '/')}"
    if not (path := next(filter(os.path.isfile, (f"{stem}/__init__.py", f"{stem}.py")), None)):
        raise PluginBroken(plugin, f"There is no {stem}.py.")
    try:
        with contained(), open(path, "rb") as file:
            ast.parse(file.read(), path)
    except PluginError as error:
        raise PluginBroken(plugin, f"{error}.") from None
