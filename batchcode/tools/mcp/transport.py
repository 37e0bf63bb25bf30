"""What stdio and HTTP have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from batchcode.deadline import Deadline
from batchcode.tools.mcp.protocol import Message


class Terms(NamedTuple):
    """How one request is to be sent."""

    deadline: Deadline
    seconds: float  # for the answer, or from one report of progress to the next
    repeatable: bool = True
    mirrored: Mapping[str, str] = {}  # arguments that HTTP also carries as headers


class Transport(Protocol):
    """Safe to share between threads."""

    revision: str | None

    @property
    def is_open(self) -> bool: ...

    def exchange(self, request: Message, terms: Terms) -> Message:
        """The response. Raises Trouble, or the deadline's Failure."""

    def notify(self, message: Message, terms: Terms) -> None: ...

    def cancel(self, number: int) -> None:
        """Says that nobody waits for that request any more. Never raises."""

    def last_words(self) -> str:
        """The end of the server's log, unmasked."""

    def close(self) -> None: ...
