"""Defines what a plugin can add: a tool, a sandbox, a memory backend or a channel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

__all__ = [
    "Channel",
    "ChannelError",
    "ChannelFactory",
    "ChannelLimits",
    "Command",
    "Incoming",
    "IncomingFile",
    "Listener",
    "MemoryBackend",
    "MemoryFactory",
    "Note",
    "Outgoing",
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


class IncomingFile(NamedTuple):
    """Names a picture or a file in a message, which is downloaded when the message's turn comes."""

    name: str
    reference: str  # whatever the channel needs to download it


class Incoming(NamedTuple):
    """Holds a message to the bot. One with neither text nor files is of a kind that cannot be read."""

    id: str  # the same whenever the service delivers it again, and unlike any other of the channel
    chat: str
    sender: str  # as the allow-list has it
    text: str  # without the bot's own mention
    files: tuple[IncomingFile, ...] = ()
    is_group: bool = False
    written: float | None = None  # a Unix time that is not before the service got it


class Outgoing(NamedTuple):
    """Holds one text to send, which fits the channel's limit and must show as it is, with no markup."""

    id: str  # the same for every try
    chat: str
    text: str
    reply_to: str = ""  # in a group, the ID of the message that it answers
    details: Mapping[str, object] = {}  # facts about a batch's result, for a program


class ChannelLimits(NamedTuple):
    """Says how much a service takes, and how fast."""

    max_length: int  # of one text, in UTF-16 code units
    chat_seconds: float = 0  # between two messages to one chat
    group_seconds: float = 0  # likewise, to a chat for which `is_group` says yes
    any_seconds: float = 0  # between any two messages
    dedupe_seconds: float = 0  # for which the service drops a repeat of an `Outgoing.id`
    is_group: Callable[[str], bool] = lambda _: False


class ChannelError(PluginError):
    """Says why a service could not be used. Unless it `is_final`, it is tried again, after any `wait` in seconds."""

    def __init__(
        self, message: str, *, is_final: bool = False, may_have_arrived: bool = False, wait: float = 0
    ) -> None:
        super().__init__(message)
        self.is_final, self.may_have_arrived, self.wait = is_final, may_have_arrived, wait


class Listener(Protocol):
    """Takes what one connection to a service brings."""

    @property
    def is_wanted(self) -> bool:
        """Once this is false, the connection is to be closed."""

    def alive(self, seconds: float) -> None:
        """Notes that the service has just answered. Without another call within `seconds`, the connection is replaced."""

    def received(self, message: Incoming) -> None:
        """Returns once the message is on disk. Acknowledge it only then."""

    def unreadable(self) -> None:
        """Tells the operator that a message has come in a form which the channel cannot read."""


class Channel(Protocol):
    """Talks to one messaging service. Several threads use it at once."""

    @property
    def limits(self) -> ChannelLimits:
        """What the outbox must keep to."""

    def listen(self, listener: Listener) -> None:
        """Holds one connection, and passes on direct messages and those that mention the bot in a group."""

    def send(self, message: Outgoing) -> None:
        """Returns once the service has confirmed the message."""

    def download(self, file: IncomingFile) -> bytes:
        """Returns the content of a file that came with a message."""


# Takes the options and the secret that `channels enable` was given. It must not use the network.
ChannelFactory = Callable[[Mapping[str, str], str], Channel]
