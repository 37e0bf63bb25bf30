"""Chooses a run's tools, runs their calls and shapes the results into feedback."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.context.compile import READ_AS, Call
from batchcode.context.exchange import ToolSpec
from batchcode.failure import did_you_mean
from batchcode.settings.loading import load_object
from batchcode.settings.merge import Effective
from batchcode.settings.tools import TOOLS, ToolEntry
from batchcode.tools import submit
from batchcode.tools.guidance import guidance_for
from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import Arguments, Shown, Tool, ToolContext, WithMedia

_TYPES = {"string": str, "integer": int}
Confirm = Callable[[str, Callable[[], str]], None]  # takes a tool's name and preview; raises Refusal for a no


class Feedback(NamedTuple):
    """Feedback holds the result that the model is sent for a tool call, and the refusal if it failed."""

    content: str
    refusal: Refusal | None = None
    media: Sequence[Shown] = ()
    is_all_media: bool = False


def _loaded(effective: Effective, name: str, entry: ToolEntry) -> Tool:
    if entry.plugin:
        from batchcode.tools.plugin_tools import plugin_tool

        return plugin_tool(effective.home, name)
    tool: Tool = load_object(entry.code)
    return tool


def chosen_tools(effective: Effective, answer_schema: str | None = None) -> list[Tool]:
    """Returns the tools that a run with these settings is offered, but for an MCP server's."""
    choice, table = effective.tools, TOOLS
    if choice.others:
        from batchcode.tools.plugin_tools import with_plugins

        table = with_plugins(effective)
    if effective.settings.answer_via != "tool" and not choice.offers_any:
        return []
    tools = [
        _loaded(effective, name, entry)
        for name, entry in table.items()
        if entry.code and (name in choice.wanted or entry.offered == "always")
        if effective.search or not entry.needs_search
        if not entry.needs_skills or guidance_for(effective).skills
        if name != submit.NAME or effective.settings.answer_via == "tool"
    ]
    tools = [tool.variant(effective.settings, answer_schema) if tool.variant else tool for tool in tools]
    confirmed = effective.tools.confirmed
    return [tool._replace(needs_confirming=True) if tool.spec.name in confirmed else tool for tool in tools]


def arguments_of(call: Call) -> dict[str, Any]:
    if isinstance(read := call.event.extra.get(READ_AS), dict):
        return read
    try:
        arguments = codec.parse(call.arguments.strip() or "{}")
    except ValueError as error:
        message = f"The arguments are not JSON: {codec.explain(error)}."
        raise Refusal("INVALID_TOOL_ARGUMENTS", message) from None
    if not isinstance(arguments, dict):
        raise Refusal("INVALID_TOOL_ARGUMENTS", "The arguments must be a JSON object.")
    return arguments


def _check_fields(spec: ToolSpec, arguments: Arguments) -> None:
    properties, required = spec.parameters["properties"], spec.parameters["required"]
    given = {name: value for name, value in arguments.items() if value is not None}
    if not all(name in given for name in required) or not all(
        name in properties and type(value) is _TYPES[properties[name]["type"]]
        for name, value in given.items()
    ):
        kinds = properties.items()
        fields = (f"{name}{'' if name in required else '?'}: {kind['type']}" for name, kind in kinds)
        raise Refusal("INVALID_ARGUMENT", f"{spec.name} takes ({', '.join(fields)}).")


class Toolbox:
    """A Toolbox holds one run's tools, checks each call's arguments, runs it and limits the result's size."""

    def __init__(self, tools: Iterable[Tool], context: ToolContext, confirm: Confirm) -> None:
        self.context, self._confirm = context, confirm
        self._tools = {tool.spec.name: tool for tool in tools}
        self.specs = tuple(tool.spec for tool in self._tools.values())

    def add(self, tool: Tool) -> None:
        if tool.spec.name not in self._tools:
            self._tools[tool.spec.name] = tool
            self.specs += (tool.spec,)

    def is_repeatable(self, call: Call) -> bool:
        return call.name in self._tools and self._tools[call.name].repeatable

    def run(self, call: Call) -> Feedback:
        try:
            result = self._result(call)
        except Refusal as refusal:
            return self.refused(refusal)
        fields, media, is_all_media = result if isinstance(result, WithMedia) else (result, (), False)
        content = codec.compact(fields)
        return Feedback(
            content if call.name == submit.NAME else self._bounded(content), None, media, is_all_media
        )

    def refused(self, refusal: Refusal) -> Feedback:
        failed = {"error": refusal.code, "message": refusal.message, **refusal.details}
        return Feedback(self._bounded(codec.compact(failed)), refusal)

    def _result(self, call: Call) -> dict[str, Any] | WithMedia:
        tool = self._tools.get(call.name)
        if tool is None:
            hint = f"{did_you_mean(call.name, self._tools)}There are: {', '.join(self._tools) or 'none'}."
            raise Refusal("INVALID_TOOL", f"There is no tool {codec.shorten(call.name, 80)}. {hint}")
        arguments = arguments_of(call)
        if not tool.validates_arguments:
            _check_fields(tool.spec, arguments)
        try:
            if tool.needs_confirming:
                self._confirm(call.name, partial(self._preview, tool, arguments))
            return tool.run(self.context, arguments)
        except OSError as error:
            raise Refusal.of(error, call.name, arguments.get("path")) from None

    def _preview(self, tool: Tool, arguments: Arguments) -> str:
        return str(self.context.effective.secrets.hidden_in(tool.preview(self.context, arguments)))

    def _bounded(self, content: str) -> str:
        limit = kept = self.context.effective.settings.max_tool_result_chars
        bounded = content
        while len(bounded) > limit and kept:
            excerpt = {"truncated": True, "original_chars": len(content), "excerpt": content[:kept]}
            bounded = codec.compact(excerpt)
            kept = min(kept - 1, kept * limit // len(bounded))
        return codec.well_formed(bounded)
