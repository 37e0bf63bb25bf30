"""What goes to a model and what comes back, in no protocol's terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchcode.context.compile import Message
from batchcode.context.history import NOTHING, TEXT, Block

CACHEABLE_CHARS = 4096  # about the least that providers cache


class ToolSpec(NamedTuple):
    name: str
    description: str
    parameters: Mapping[str, Any]  # a JSON Schema


class Request(NamedTuple):
    system: str
    tools: tuple[ToolSpec, ...]
    messages: Sequence[Message]

    @property
    def chars(self) -> int:
        return len(self.system) + sum(message.chars for message in self.messages)

    def cacheable_start(self) -> str | None:
        """Requests with the same one are likely to share a provider's cache entry."""
        start = ""
        for message in self.messages:
            for text in (message.text or "", *(call.arguments for call in message.calls)):
                start += text[: CACHEABLE_CHARS - len(start)]
            if len(start) == CACHEABLE_CHARS:
                return start
        return None


class Usage(NamedTuple):
    input_tokens: int = 0  # the cached ones included
    cached_tokens: int = 0
    output_tokens: int = 0

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens

    def plus(self, other: Usage) -> Usage:
        return Usage(self[0] + other[0], self[1] + other[1], self[2] + other[2])


class Reply(NamedTuple):
    blocks: tuple[Block, ...] = ()
    usage: Usage = Usage()
    cut: str = ""  # why the reply is not whole; then `blocks` holds only those that were finished
    native: Mapping[str, Any] = NOTHING

    @property
    def text(self) -> str:
        return "".join(block.value or "" for block in self.blocks if block.kind == TEXT)
