"""Builds requests for the Chat Completions API."""

import re
from typing import Any

from batchcode import codec
from batchcode.context.compile import Call, Message
from batchcode.context.exchange import Request
from batchcode.context.history import CALL, REASONING, TEXT
from batchcode.providers.chat_reply import ChatAssembler
from batchcode.providers.wire import Adapter, Assembler, as_object, open_object, replayable_arguments

_SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty")


class Chat(Adapter):
    """This adapter builds Chat Completions requests, applying the quirks in the provider's preset."""

    name = "chat"

    def begin(self, request: Request) -> None:
        tools = [{"type": "function", "function": spec._asdict()} for spec in request.tools]
        fields = {**self._options(), "tools": tools} if tools else self._options()
        system = codec.encode({"role": "system", "content": request.system})
        self._parts, self._role = [open_object(fields, "messages") + system], "system"

    def _options(self) -> dict[str, object]:
        settings, preset = self.settings, self.effective.preset
        options: dict[str, object] = {"model": settings.model, "stream": settings.stream}
        if settings.stream and preset.stream_options:
            options["stream_options"] = {"include_usage": True}
        options.update((name, value) for name in _SAMPLING if (value := getattr(settings, name)) is not None)
        if preset.thinking_switch and settings.thinking not in (None, "auto"):
            options["thinking"] = {"type": settings.thinking}
        if settings.reasoning_effort not in (None, "auto"):
            options["reasoning_effort"] = settings.reasoning_effort
        if settings.max_output_tokens:
            options[preset.output_cap] = settings.max_output_tokens
        return options | self.extra_body()

    def append(self, message: Message) -> None:
        if self.effective.preset.reply_after_results and (self._role, message.role) == ("tool", "user"):
            self._parts.append(codec.encode({"role": "assistant", "content": "(No reply.)"}))
        self._role = message.role
        record: dict[str, Any] = {"role": message.role, "content": message.text}
        if message.role == "tool":
            record["tool_call_id"] = self.answered_id(message)
        elif message.role == "assistant":
            self._add_calls(record, message)
            self._add_reasoning(record, message)
        record.update((key, message.native[key]) for key in ("name", "refusal") if key in message.native)
        self._parts.append(codec.encode(record))

    def _add_calls(self, record: dict[str, Any], message: Message) -> None:
        # Null, empty and absent stay distinct, but a message needs content or calls.
        if not message.calls:
            record["content"] = message.text or ""
        elif not message.has(TEXT):
            del record["content"]
        if message.calls:
            first, *others = map(self._call, message.calls)
            record["tool_calls"] = [{**self.effective.preset.foreign_call_fields, **first}, *others]
        elif message.has(CALL):
            record["tool_calls"] = next(event.value for event in message.events if event.kind == CALL)

    def _call(self, call: Call) -> dict[str, Any]:
        unknown = self.native_of(call.event, self.origin)
        function = {"name": call.name, "arguments": replayable_arguments(call)}
        if "function" in unknown:
            function = {**as_object(unknown["function"]), **function}
        return {**unknown, "id": self.wire_id(call), "type": "function", "function": function}

    def _add_reasoning(self, record: dict[str, Any], message: Message) -> None:
        replayed = False
        for event in message.events:
            if event.kind == REASONING and (details := self.native_of(event, self.signed_origin)):
                record.update(details)
                replayed = True
        if self.effective.preset.thinking_switch:
            record["reasoning_content"] = message.reasoning or ""
        elif message.reasoning and not replayed:
            self.omit("Earlier reasoning")

    def accepts_id(self, call_id: str) -> bool:
        return bool(re.fullmatch(self.effective.preset.call_ids, call_id))

    def finish(self) -> bytes:
        return b",".join(self._parts) + b"]}"

    def assembler(self) -> Assembler:
        return ChatAssembler(self.origin, self.signed_origin)
