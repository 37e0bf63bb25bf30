"""What a tool is, and what the runner hands it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from batchcode.context.exchange import ToolSpec
from batchcode.deadline import Deadline
from batchcode.net.http import Network
from batchcode.settings.merge import Effective
from batchcode.tools.path_policy import PathPolicy

Arguments = Mapping[str, Any]
TEXT = {"type": "string"}
INTEGER = {"type": "integer"}


class ToolContext(NamedTuple):
    """All that one run's tools may use."""

    effective: Effective
    paths: PathPolicy
    network: Network
    deadline: Deadline
    on_artifact: Callable[[str], None]


class Tool(NamedTuple):
    spec: ToolSpec
    run: Callable[[ToolContext, Arguments], dict[str, Any]]
    repeatable: bool = False  # it has no side effects, so a call of unknown outcome may run again
    checks_itself: bool = False  # its schema is more than a flat list of strings and integers


def spec(name: str, description: str, required: Arguments, optional: Arguments | None = None) -> ToolSpec:
    properties = {**required, **(optional or {})}
    return ToolSpec(
        name, description, {"type": "object", "properties": properties, "required": list(required)}
    )
