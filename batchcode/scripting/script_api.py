"""Defines the object that a script calls. Python's `main(batch)` gets it; the Lua and Node shims forward to it."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, overload

from batchcode import codec
from batchcode.api.run import Result
from batchcode.bulk.templates import Template, doubled_braces
from batchcode.failure import Failure, did_you_mean
from batchcode.scripting.request import request_of, wrong
from batchcode.scripting.tabs import Tabs

NODE_ENDINGS = (".js", ".mjs", ".ts", ".mts")


class Script(NamedTuple):
    """Names a script's file, its arguments and the folder that it starts in."""

    path: str  # absolute, like the workdir
    args: list[str]
    workdir: str

    @property
    def is_node(self) -> bool:
        return self.path.lower().endswith(NODE_ENDINGS)

    def failure(self, cause: str, place: str = "", next_step: str = "") -> Failure:
        """Returns a script error. `place` is a file and line, perhaps in a module that the script loaded."""
        where = place if place.startswith(self.path) else f"{self.path} ({place})" if place else self.path
        return Failure("SCRIPT_ERROR", f"Batch script error in {where}: {cause}", next_step)


class ScriptApi:
    """This is the `batch` that a Python script's `main(batch)` receives."""

    def __init__(self, script: Script, tabs: Tabs, run: Callable[[], list[Result]]) -> None:
        self._script, self._tabs, self._run = script, tabs, run

    @overload
    def open_tab(self, options: Mapping[str, Any], /) -> None: ...

    @overload
    def open_tab(
        self,
        /,
        *,
        name: str,
        prompt: str | None = None,
        prompts: Sequence[str] | None = None,
        workdir: str | os.PathLike[str] | None = None,
        model: str | None = None,
        thinking: str | None = None,
        context_limit: int | str | None = None,
        system_prompt: str | None = None,
        mode: Literal["append", "clear", "delete"] | None = None,
    ) -> None: ...

    def open_tab(self, options: Mapping[str, Any] | None = None, /, **fields: Any) -> None:
        """Makes or reuses the session `name`, and queues its `prompt` or `prompts`."""
        if not isinstance(options or {}, Mapping):
            raise wrong("A tab's options are not given by name.", "Give at least its name.")
        given = {**(options or {}), **fields}
        if isinstance(given.get("workdir"), os.PathLike):
            given["workdir"] = os.fspath(given["workdir"])
        try:
            self._tabs.add(request_of(given, camel_case=self._script.is_node))
        except Failure as failure:
            name = given.get("name")
            raise (failure.within(f"tab {name}") if isinstance(name, str) else failure) from None

    def run(self) -> list[Result]:
        """Runs what is collected so far, and returns a result for each of those prompts."""
        return self._run()

    def args(self) -> list[str]:
        return list(self._script.args)

    def current_workdir(self) -> str:
        return self._script.workdir

    def script_dir(self) -> str:
        return os.path.dirname(self._script.path)

    def tab_exists(self, name: str) -> bool:
        if not isinstance(name, str):
            raise wrong("A tab's name is not a string.")
        return self._tabs.exists(name)

    def list_tabs(self) -> list[dict[str, Any]]:
        return self._tabs.listed()

    def list_models(self) -> list[dict[str, Any]]:
        return [model.public() for model in self._tabs.catalog.models]

    def resolve_model(self, query: str) -> str:
        """Returns a model's ID, as `provider/modelId`."""
        return self._tabs.catalog.resolve(query).id

    def render(self, template: str, variables: Mapping[str, Any] | None = None, /, **more: Any) -> str:
        """Fills in each {name}; {{ and }} are literal braces."""
        if not isinstance(template, str) or not isinstance(variables or {}, Mapping):
            raise wrong("render takes a string and its variables by name.")
        parsed, values = Template(template, "The template"), {**(variables or {}), **more}
        for name in parsed.names:
            if values.get(name) is None:
                hint = f"{did_you_mean(name, map(str, values))}Write {{{{ and }}}} for literal braces."
                raise wrong(f"The template's variable {name} has no value.", hint)
        self._tabs.warnings += doubled_braces([parsed], map(str, values))
        texts = {
            name: codec.compact(value) if isinstance(value, (bool, dict, list)) else str(value)
            for name, value in values.items()
        }
        return parsed.render(texts)
