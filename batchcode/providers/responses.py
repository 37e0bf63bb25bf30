"""Builds stateless requests for the OpenAI Responses API: each one sends the whole history."""

from collections.abc import Iterator
from typing import Any

from batchcode import codec
from batchcode.context.compile import Message
from batchcode.context.exchange import Request
from batchcode.context.history import REASONING, TEXT
from batchcode.providers.responses_reply import ResponsesAssembler
from batchcode.providers.wire import Adapter, Assembler, open_object, replayable_arguments


class Responses(Adapter):
    """This adapter builds OpenAI Responses requests."""

    name = "responses"

    def begin(self, request: Request) -> None:
        settings = self.settings
        fields = {"model": settings.model, "stream": settings.stream, "store": False, **self.sampling()}
        if settings.reasoning_effort not in (None, "auto"):
            fields["reasoning"] = {"effort": settings.reasoning_effort}
            # Only with an effort: OpenAI sends it anyway, and refuses `include` if the model does not reason.
            fields["include"] = ["reasoning.encrypted_content"]
        if settings.max_output_tokens:
            fields["max_output_tokens"] = settings.max_output_tokens
        fields = self.with_extra_body(fields, "input", "instructions")
        fields["instructions"] = request.system
        if request.tools:
            specs = (spec._asdict() for spec in request.tools)
            fields["tools"] = [{"type": "function", **spec, "strict": False} for spec in specs]
        self._head = open_object(fields, "input")
        self._items: list[bytes] = []

    def append(self, message: Message) -> None:
        if message.role == "assistant":
            items = list(self._assistant_items(message))
            while items and items[-1].get("type") == "reasoning":
                items.pop()  # it is refused without the item that it led to
        elif message.role == "tool":
            call_id = self.answered_id(message)
            items = [{"type": "function_call_output", "call_id": call_id, "output": message.text}]
        else:
            items = [{"role": "user", "content": message.text}]
        self._items += map(codec.encode, items)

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

    def finish(self) -> bytes:
        return b"".join((self._head, b",".join(self._items), b"]}"))

    def assembler(self) -> Assembler:
        return ResponsesAssembler(self.signed_origin)
