"""Reads replies from the Anthropic Messages API."""

from typing import Any

from batchcode import codec
from batchcode.context.exchange import Reply
from batchcode.context.history import REASONING, TEXT, Block
from batchcode.providers.assembler import (
    UNFINISHED,
    Assembler,
    ErrorInReply,
    finished_call_block,
    malformed,
    native,
    unknown_fields,
)
from batchcode.providers.lenient import as_arguments, as_list, as_object, as_text
from batchcode.providers.usage import UsageReader
from batchcode.settings.habits import Preset

_COMPLETE_REASONS = ("end_turn", "tool_use", "stop_sequence", "pause_turn")
# Each kind of delta: the type of its block, and its field.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("thinking", "signature"),
    "input_json_delta": ("tool_use", "partial_json"),
}
_OUTPUT_KEYS = ("text", "thinking", "partial_json", "input")
_CALL_KEYS = ("type", "id", "name", "input", "partial_json")


def signed_digest(prefix: str, thinking: str) -> str:
    """Hashes what a thinking block's signature covers: the request before the block, and its own text."""
    return codec.digest(codec.utf8(prefix + thinking))[:32]


class AnthropicAssembler(Assembler):
    """This assembler builds a reply from Anthropic Messages events or from an unstreamed message."""

    def __init__(self, origin: str, signed_origin: str, prefix: str, preset: Preset) -> None:
        self._origin, self._signed_origin, self._prefix = origin, signed_origin, prefix
        self._blocks: list[dict[str, Any]] = []
        self._by_index: dict[str, dict[str, Any]] = {}
        self._stop = self._refusal = ""
        self._is_in_block = False
        self.usage = UsageReader(preset.usage_fields, input_has_cache=False)

    @property
    def has_stopped(self) -> bool:
        return bool(self._stop) and not self._is_in_block

    @property
    def is_working(self) -> bool:
        return self._is_in_block

    def chars(self) -> int:
        return sum(len(as_arguments(block.get(key))) for block in self._blocks for key in _OUTPUT_KEYS)

    def take(self, event: dict[str, Any]) -> bool:
        kind, index = as_text(event.get("type")), as_text(event.get("index"))
        if kind == "error" or event.get("error"):
            raise ErrorInReply(event)
        if kind == "content_block_delta":
            self._take_delta(index, as_object(event.get("delta")))
        elif kind == "content_block_start":
            self._open(index, as_object(event.get("content_block")))
        elif kind == "message_start":
            self._take_message(as_object(event.get("message")))
        elif kind == "message_delta":
            self._take_message({**as_object(event.get("delta")), "usage": event.get("usage")})
        elif kind == "message_stop":
            self.ended = True
        if is_data := kind.startswith(("message_", "content_block_")):
            self._is_in_block = kind in ("content_block_start", "content_block_delta")
        return is_data

    def take_document(self, document: dict[str, Any]) -> None:
        if not isinstance(document.get("content"), (list, str)):
            raise malformed("it has no content")
        self._take_message(document)
        self.ended = True

    def _take_message(self, message: dict[str, Any]) -> None:
        content, details = message.get("content"), as_object(message.get("stop_details"))
        is_plain = content and isinstance(content, str)
        blocks = [{"type": "text", "text": content}] if is_plain else as_list(content)
        for index, block in enumerate(blocks):
            self._open(str(index), as_object(block))
        self.usage.take(message.get("usage"))
        reasons = filter(None, (as_text(details.get(key)) for key in ("category", "explanation")))
        self._refusal = ": ".join(reasons) or self._refusal
        self._stop = as_text(message.get("stop_reason")) or self._stop

    def _open(self, index: str, block: dict[str, Any]) -> dict[str, Any]:
        opened: dict[str, Any] = self._by_index.get(index, {})
        if block.get("id") and all(block.get(key) == opened.get(key) for key in ("id", "name", "input")):
            return opened  # the server repeated this block's start event
        self._blocks.append(block)
        self._by_index[index] = block
        return block

    def _take_delta(self, index: str, delta: dict[str, Any]) -> None:
        if known := _DELTAS.get(as_text(delta.get("type"))):
            kind, field = known
            block = self._by_index.get(index) or (self._blocks[-1] if self._blocks else {})
            if kind != "tool_use" and block.get("type") != kind:
                block = self._open(index, {"type": kind})
            elif kind == "tool_use" and "name" not in block:
                block = self._latest_call()
            block[field] = as_text(block.get(field)) + as_arguments(delta.get(field))

    def _latest_call(self) -> dict[str, Any]:
        calls = [block for block in self._blocks if "name" in block]
        if not calls:
            raise malformed("a call's arguments came before its name")
        return calls[-1]

    def text(self) -> str:
        return "".join(as_text(block.get("text")) for block in self._blocks if block.get("type") == "text")

    def reply(self) -> Reply:
        unstated = "" if self.ended and self._blocks else UNFINISHED
        cut = "" if self._stop in _COMPLETE_REASONS else self._stop or unstated
        used: set[str] = set()
        finished = self._blocks[:-1] if cut else self._blocks  # the last one is where it was cut
        blocks = tuple(filter(None, (self._block(block, used) for block in finished)))
        notes = unknown_fields({"paused": self._stop == "pause_turn" or None, "refusal": self._refusal}, ())
        cut = "length" if cut == "max_tokens" else cut
        return Reply(blocks, self.usage.usage(), cut, notes, self.usage.cache_writes())

    def _block(self, block: dict[str, Any], used_ids: set[str]) -> Block | None:
        kind = as_text(block.get("type"))
        if kind == "text":
            return Block(TEXT, codec.well_formed(as_text(block.get("text"))))
        if kind == "tool_use":
            arguments = as_text(block.get("partial_json")) or as_arguments(block.get("input"))
            extra = native(self._origin, unknown_fields(block, _CALL_KEYS))
            call_id, name = as_text(block.get("id")), as_text(block.get("name"))
            return finished_call_block(call_id, name, arguments, used_ids, extra)
        if not kind:
            return None
        # Thinking, and any block that we do not know, is for the model alone and goes back as it came.
        rest = {key: value for key, value in block.items() if key != "thinking"}
        if kind == "thinking":
            rest["signature"] = as_text(rest.get("signature"))
        elif arguments := as_text(rest.pop("partial_json", "")):
            rest["input"] = _parsed(arguments)
        text = codec.well_formed(as_text(block.get("thinking")))
        signed = {"block": rest, "seal": signed_digest(self._prefix, text)}
        return Block(REASONING, text, native(self._signed_origin, signed))


def _parsed(arguments: str) -> object:
    try:
        return codec.parse(arguments)
    except ValueError:
        return {}
