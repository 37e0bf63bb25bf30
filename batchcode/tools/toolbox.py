"""One run's tools: runs a call and shapes what comes of it into feedback."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.context.compile import Call
from batchcode.context.exchange import ToolSpec
from batchcode.failure import did_you_mean
from batchcode.settings.merge import Effective
from batchcode.settings.tool_choice import WEB
from batchcode.tools import submit
from batchcode.tools.file_tools import LIST_DIRECTORY, READ_FILE, WRITE_FILE, WRITE_FILE_IN_ROOTS
from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import Arguments, Tool, ToolContext

_LOADED_ON_DEMAND = {
    "web_search": "web",
    "fetch_url": "web",
    "search_files": "search",
    "edit_file": "edit",
    "exec_command": "exec",
}
_TYPES = {"string": str, "integer": int}


class Feedback(NamedTuple):
    content: str
    refusal: Refusal | None = None


def chosen_tools(effective: Effective, answer_schema: str | None = None) -> list[Tool]:
    """Our own; those of MCP servers come after them."""
    wanted = effective.tools.wanted - (set() if effective.search else set(WEB))
    write = (
        WRITE_FILE_IN_ROOTS if effective.settings.write_roots or effective.settings.worktree else WRITE_FILE
    )
    tools = [tool for tool in (READ_FILE, LIST_DIRECTORY, write) if tool.spec.name in wanted]
    tools.append(submit.typed(answer_schema) if answer_schema else submit.SUBMIT_ANSWER)
    for name, module in _LOADED_ON_DEMAND.items():
        if name in wanted:
            tools.append(getattr(import_module(f"batchcode.tools.{module}"), name.upper()))
    return tools


def arguments_of(call: Call) -> dict[str, Any]:
    try:
        arguments = codec.parse(call.arguments.strip() or "{}")
    except ValueError as error:
        raise Refusal(
            "INVALID_TOOL_ARGUMENTS", f"The arguments are not JSON: {codec.explain(error)}."
        ) from None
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
        fields = (
            f"{name}{'' if name in required else '?'}: {kind['type']}" for name, kind in properties.items()
        )
        raise Refusal("INVALID_ARGUMENT", f"{spec.name} takes ({', '.join(fields)}).")


class Toolbox:
    def __init__(self, tools: Iterable[Tool], context: ToolContext) -> None:
        self.context = context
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
            content = codec.compact(self._result(call))
        except Refusal as refusal:
            failed = {"error": refusal.code, "message": refusal.message, **refusal.details}
            return Feedback(self._bounded(codec.compact(failed)), refusal)
        return Feedback(content if call.name == submit.NAME else self._bounded(content))

    def _result(self, call: Call) -> dict[str, Any]:
        tool = self._tools.get(call.name)
        if tool is None:
            hint = f"{did_you_mean(call.name, self._tools)}There are: {', '.join(self._tools)}."
            raise Refusal("INVALID_TOOL", f"There is no tool {codec.shorten(call.name, 80)}. {hint}")
        arguments = arguments_of(call)
        if not tool.checks_itself:
            _check_fields(tool.spec, arguments)
        try:
            return tool.run(self.context, arguments)
        except OSError as error:
            raise Refusal.of(error, call.name, arguments.get("path")) from None

    def _bounded(self, content: str) -> str:
        limit = kept = self.context.effective.settings.max_tool_result_chars
        bounded = content
        while len(bounded) > limit and kept:
            bounded = codec.compact(
                {"truncated": True, "original_chars": len(content), "excerpt": content[:kept]}
            )
            kept = min(kept - 1, kept * limit // len(bounded))
        return codec.well_formed(bounded)
