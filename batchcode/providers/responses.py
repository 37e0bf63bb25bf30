"""Builds stateless requests for the OpenAI Responses API: each one sends the whole history."""

from collections.abc import Iterator
from typing import Any

from batchcode.context.attachments import Media
from batchcode.context.compile import Message
from batchcode.context.exchange import Request
from batchcode.context.history import REASONING, TEXT
from batchcode.providers.assembler import Assembler
from batchcode.providers.lenient import as_object
from batchcode.providers.responses_reply import ResponsesAssembler
from batchcode.providers.wire import (
    CACHE_MARKS,
    Adapter,
    Opening,
    data_url,
    file_fields,
    replayable_arguments,
)


class Responses(Adapter):
    """This adapter builds OpenAI Responses requests."""

    name = "responses"
    messages_key, cap_key, text_type = "input", "max_output_tokens", "input_text"

    def begin(self, request: Request) -> Opening:
        settings = self.settings
        fields = {"model": settings.model, "stream": settings.stream, "store": False, **self.sampling()}
        if settings.reasoning_effort not in (None, "auto"):
            fields["reasoning"] = {"effort": settings.reasoning_effort}
            # Only with an effort: OpenAI sends it anyway, and refuses `include` if the model does not reason.
            fields["include"] = ["reasoning.encrypted_content"]
        elif self.asks_logprobs:  # a model that reasons has none
            fields["include"] = ["message.output_text.logprobs"]
        if settings.max_output_tokens:
            fields["max_output_tokens"] = settings.max_output_tokens
        if self.preset.cache_marks == "cache_control":
            fields |= self.cache_mark
        fields = self.with_extra_body(fields, "input", "instructions")
        if request.system:
            fields["instructions"] = request.system
        if request.output:
            form = {"type": "json_schema", **self.named_schema(request.output.schema)}
            fields["text"] = as_object(fields.get("text")) | {"format": form}
        if request.tools:
            specs = (spec._asdict() for spec in request.tools)
            fields["tools"] = [{"type": "function", **spec, "strict": False} for spec in specs]
        return self.opening(fields)

    @property
    def part_mark(self) -> dict[str, Any]:
        # This protocol has cache_control at the top level alone.
        return CACHE_MARKS["breakpoint"] if "cache_control" in self.cache_mark else self.cache_mark

    def append(self, message: Message) -> None:
        if message.role == "assistant":
            items = list(self._assistant_items(message))
            while items and items[-1].get("type") == "reasoning":
                items.pop()  # it is refused without the item that it led to
            for item in items:
                self.add(item)
        elif message.role == "tool":
            output = self.text_or_content(message)
            self.add({"type": "function_call_output", "call_id": self.answered_id(message), "output": output})
        else:
            self.add_input(message)

    def media_part(self, media: Media, encoded: str) -> dict[str, Any]:
        if not media.is_picture:
            return {"type": "input_file", **file_fields(media, encoded)}
        detail = self.preset.media.detail or "auto"
        return {"type": "input_image", "image_url": data_url(media, encoded), "detail": detail}

    def _assistant_items(self, message: Message) -> Iterator[dict[str, Any]]:
        calls, after_reasoning = {call.event.id: call for call in message.calls}, False
        for event in message.events:
            own = dict(self.native_of(event, self.signed_origin))
            if event.kind != REASONING and not after_reasoning:
                own.pop("id", None)  # with its ID, an item is refused unless its reasoning comes too
            if event.kind == REASONING and (own.get("encrypted_content") or own.get("content")):
                after_reasoning = True
                yield own
            elif event.kind == REASONING:
                after_reasoning = False
                self.omit("Earlier reasoning")
            elif event.kind == TEXT and event.value:
                parts = [{"type": "output_text", "text": event.value, "annotations": []}]
                yield {**own, "type": "message", "role": "assistant", "content": parts}
            elif call := calls.get(event.id):
                arguments = replayable_arguments(call)
                fields = {"call_id": self.wire_id(call), "name": call.name, "arguments": arguments}
                yield {**own, "type": "function_call", **fields}

    def accepts_id(self, call_id: str) -> bool:
        return len(call_id) <= 64 and call_id.isascii() and call_id not in self._used_ids

    def assembler(self) -> Assembler:
        return ResponsesAssembler(self.signed_origin, self.preset)
