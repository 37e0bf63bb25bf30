"""Defines a tool and the context in which it is called."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.context.exchange import ToolSpec
from batchcode.deadline import Deadline
from batchcode.documents.blobs import Blob, Load
from batchcode.failure import Diagnostic
from batchcode.home import Home
from batchcode.net.network import Network
from batchcode.settings.merge import Effective
from batchcode.settings.table import Settings
from batchcode.tools.guidance import Skill
from batchcode.tools.path_policy import PathPolicy

Arguments = Mapping[str, Any]
TEXT = {"type": "string"}
INTEGER = {"type": "integer"}
# Raises Failure if a tool could not work with a task's paths. The roots given last need no second look.
PathCheck = Callable[[Home, Settings, PathPolicy, tuple[str, ...]], None]


class Child(NamedTuple):
    """Holds a task that the model delegates."""

    content: str
    tools: frozenset[str] | None  # if it is to have only these of its parent's


class ToolContext(NamedTuple):
    """A ToolContext holds the settings, paths, network and deadline that one run's tools may use."""

    effective: Effective
    paths: PathPolicy
    network: Network
    deadline: Deadline
    on_artifact: Callable[[str], None]
    on_warning: Callable[[Diagnostic], object]
    skills: Sequence[Skill] = ()
    run_children: Callable[[Sequence[Child]], list[dict[str, Any]]] | None = None  # returns their results


class Shown(NamedTuple):
    """Holds a picture or a PDF that a tool gives the model."""

    name: str
    blob: Blob
    load: Load


class WithMedia(NamedTuple):
    """Holds a tool's result, and the media that follow it."""

    fields: dict[str, Any]
    media: Sequence[Shown]
    is_all_media: bool = False  # without them, the call has failed


class Tool(NamedTuple):
    """A Tool is a function that the model can call, together with what the model is told about it."""

    spec: ToolSpec
    run: Callable[[ToolContext, Arguments], dict[str, Any] | WithMedia]
    repeatable: bool = False  # it has no side effects, so a call of unknown outcome may run again
    validates_arguments: bool = False  # its schema is more than a flat list of strings and integers
    # Returns the form of the tool for a run's settings and answer schema.
    variant: Callable[[Settings, str | None], "Tool"] | None = None
    pre_check: PathCheck | None = None
    # Returns what a call would do, for a person to confirm. By default they are shown its arguments.
    preview: Callable[[ToolContext, Arguments], str] = lambda _, arguments: codec.indented(arguments)
    needs_confirming: bool = False


def spec(name: str, description: str, required: Arguments, optional: Arguments | None = None) -> ToolSpec:
    properties = {**required, **(optional or {})}
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return ToolSpec(name, description, parameters)
