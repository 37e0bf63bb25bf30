"""Adds plugins' tools to the table of tools, and runs them as a built-in one is run."""

import functools
import inspect
import json
import time
from typing import Any

from batchcode import codec, plugins
from batchcode.context.exchange import ToolSpec
from batchcode.documents.text import MAX_INPUT_BYTES, read_stream
from batchcode.failure import Failure, did_you_mean
from batchcode.home import Home
from batchcode.plugins.catalog import hint_at_broken, providers_of
from batchcode.plugins.loading import PluginBroken, contained, load
from batchcode.schema.schema import schema_of
from batchcode.settings.merge import Effective
from batchcode.settings.tools import ALWAYS, TOOLS, ToolEntry
from batchcode.tools.file_tools import write
from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import Arguments, Tool, ToolContext


def with_plugins(effective: Effective) -> dict[str, ToolEntry]:
    """Returns the table with every plugin's rows. A name that is misspelt fails, or its tool might run unconfirmed."""
    choice, providers = effective.tools, sorted(providers_of(effective.home, "tools").items())
    table = TOOLS | {name: ToolEntry(each.parts["tools"][name], plugin=each.name) for name, each in providers}
    for name in (name for name in choice.others if name not in table):
        known = [each for each in (*table, *choice.servers) if each not in ALWAYS]
        hint = f"{did_you_mean(name, (*known, *ALWAYS))}There are: {', '.join(known)}.{hint_at_broken(effective.home)}"
        failure = Failure("TOOL_UNAVAILABLE", f"There is no tool {name[:80]}.", hint)
        raise failure if name in choice.named | choice.removed else failure.within("confirm")
    return table


class _Context:
    def __init__(self, context: ToolContext) -> None:
        self._context = context

    @property
    def seconds_left(self) -> float:
        return self._context.deadline.at - time.monotonic()

    def read(self, path: str) -> bytes:
        try:
            with open(self._context.paths.open_readable(path), "rb") as file:
                return read_stream(file, path, MAX_INPUT_BYTES)
        except OSError as error:
            raise Refusal.of(error, "read", path) from None

    def write(self, path: str, content: bytes) -> str:
        return str(write(self._context, path, content)["saved"])


def _run(tool: plugins.Tool, schema: str, context: ToolContext, arguments: Arguments) -> dict[str, Any]:
    if problem := schema_of(schema).problem(arguments, "arguments"):
        raise Refusal("INVALID_ARGUMENT", problem)
    hidden = context.effective.secrets.hidden_in
    try:
        with contained(Refusal):
            result = json.loads(json.dumps(tool.run(arguments, _Context(context)), allow_nan=False))
    except plugins.PluginError as error:
        raise Refusal("PLUGIN_FAILED", hidden(str(error))) from None
    fields: dict[str, Any] = hidden(result if isinstance(result, dict) else {"result": result})
    return fields


@functools.lru_cache(maxsize=256)
def plugin_tool(home: Home, name: str) -> Tool:
    plugin = providers_of(home, "tools")[name]
    tool: plugins.Tool = load(plugin, "tools", name)
    try:
        with contained(Failure):
            parameters = json.loads(schema := codec.compact(dict(tool.parameters)))
            schema_of(schema)
    except (Failure, plugins.PluginError) as error:
        cause = error.cause if isinstance(error, Failure) else f"{error}."
        raise PluginBroken(plugin, f"The parameters of {name} are no JSON Schema: {cause}") from None
    if parameters.get("type") != "object" or not isinstance(tool.description, str):
        raise PluginBroken(plugin, f'{name} needs a description, and parameters with "type": "object".')
    if inspect.iscoroutinefunction(tool.run):
        raise PluginBroken(plugin, f"The function of {name} is async; call asyncio.run from a plain one.")
    spec = ToolSpec(name, tool.description, {"properties": {}, **parameters})
    return Tool(spec, functools.partial(_run, tool, schema), bool(tool.repeatable), validates_arguments=True)
