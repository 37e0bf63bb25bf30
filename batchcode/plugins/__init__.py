"""Defines what a plugin can add: a tool, a sandbox or a memory backend. `batchcode help plugins` explains them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

__all__ = [
    "Command",
    "MemoryBackend",
    "MemoryFactory",
    "Note",
    "PluginError",
    "Sandbox",
    "Tool",
    "ToolContext",
]


class PluginError(Exception):
    """Carries a plugin's own explanation: a tool's to the model, and any other to the user."""


class ToolContext(Protocol):
    """Gives a tool what it needs to know of the run that calls it."""

    @property
    def seconds_left(self) -> float:
        """The time that the task still has. Nothing stops a tool that takes longer."""

    def read(self, path: str) -> bytes:
        """Returns a file's content. If the agent may not read it, the call ends and the model is told why."""

    def write(self, path: str, content: bytes) -> str:
        """Saves a file as write_file would, and returns where it is."""


class Tool(NamedTuple):
    """Describes a function for the model. `run` gets arguments that fit `parameters`, and returns a JSON object."""

    description: str
    parameters: Mapping[str, Any]  # a JSON Schema of an object
    run: Callable[[Mapping[str, Any], ToolContext], Mapping[str, Any]]
    repeatable: bool = False  # it has no side effects, so it may run again after a kill


class Command(NamedTuple):
    """Says what to run in a sandbox, and all that it may use. Where paths nest, the deepest decides."""

    argv: Sequence[str]
    folder: str  # where it starts
    environment: Mapping[str, str]
    readable: Sequence[str]  # beside the system's own programs and libraries
    writable: Sequence[str]
    blocked: Sequence[str]  # inside those
    network: bool


# Returns the argv of a program that runs the command confined, and passes on its output and exit status.
# It raises PluginError if it cannot enforce all of the command's limits.
Sandbox = Callable[[Command], Sequence[str]]


class Note(NamedTuple):
    """Holds the gist of one run's request and answer."""

    id: str
    sessionid: str
    run_id: str
    msg_id: int  # of the input
    time: str  # of the input
    request: str
    answer: str


class MemoryBackend(Protocol):
    """Keeps the notes of one scope. Several threads and processes may use it at once."""

    def add(self, note: Note) -> None:
        """Stores a note durably, in place of any with its ID."""

    def search(self, text: str, limit: int) -> Sequence[Note]:
        """Returns notes that bear on a request, best first."""


# Takes a scope's name, and a folder in the home that is this backend's own.
MemoryFactory = Callable[[str, str], MemoryBackend]
