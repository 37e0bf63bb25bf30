"""Builds requests for the Chat Completions API."""

import re
from typing import Any

from batchcode.context.attachments import Media, Part
from batchcode.context.compile import Call, Message
from batchcode.context.exchange import CACHEABLE_CHARS, Request
from batchcode.context.history import CALL, REASONING, TEXT
from batchcode.providers.assembler import Assembler
from batchcode.providers.chat_reply import ChatAssembler
from batchcode.providers.lenient import as_object
from batchcode.providers.wire import Adapter, Opening, data_url, file_fields, replayable_arguments

_NO_REPLY = "(No reply.)"
_SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty")


class Chat(Adapter):
    """This adapter builds Chat Completions requests, applying the habits in the provider's preset."""

    name = "chat"
    output_formats = ("schema", "json")
    _last_opening: tuple[object, Opening] | None = None  # with no tools: all rows of a map have the same

    def begin(self, request: Request) -> Opening:
        self.cap_key, self._role = self.preset.output_cap, "system"
        self._of_results: list[Part] = []
        # By itself, as the time that opens each input keeps separate calls from sharing more.
        if len(request.system) >= CACHEABLE_CHARS and self.part_mark:
            marked = {"type": "text", "text": request.system, **self.part_mark}
            self.add({"role": "system", "content": [marked]})
        elif request.system:
            self.add({"role": "system", "content": request.system})
        if request.tools:
            return self.opening(self._fields_for(request))
        key, last = (
            (self.settings, self.preset.cache_marks, self.asks_logprobs, request.output),
            Chat._last_opening,
        )
        if not (last and last[0] == key):
            last = Chat._last_opening = key, self.opening(self._fields_for(request))
        return last[1]

    def _fields_for(self, request: Request) -> dict[str, object]:
        fields = self._options()
        if request.output and request.output.schema:
            schema = self.named_schema(request.output.schema)
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif request.output:
            fields["response_format"] = {"type": "json_object"}
        if request.tools:
            fields["tools"] = [{"type": "function", "function": spec._asdict()} for spec in request.tools]
        return fields

    def _options(self) -> dict[str, object]:
        settings, preset = self.settings, self.preset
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
        if self.asks_logprobs:
            options["logprobs"] = True
        if preset.cache_marks == "cache_control":  # the server moves this one to the last part
            return options | self.extra_body("cache_control") | self.cache_mark
        return options | self.extra_body()

    def append(self, message: Message) -> None:
        if message.role != "tool":
            self.end_results()
        self._turn_to(message.role)
        kept = {key: message.native[key] for key in ("name", "refusal") if key in message.native}
        if message.role == "user":
            return self.add_input(message, **kept)
        record: dict[str, Any] = {"role": message.role, "content": message.text}
        if message.role == "tool":
            record["tool_call_id"] = self.answered_id(message)
            for _, media in message.media:
                self._of_results += f"[From a tool's result above: {media.name}]", media
        else:
            self._add_calls(record, message)
            self._add_reasoning(record, message)
        return self.add(record | kept)

    def _turn_to(self, role: str) -> None:
        if self.preset.reply_after_results and (self._role, role) == ("tool", "user"):
            self.add({"role": "assistant", "content": _NO_REPLY})
        self._role = role

    def end_results(self) -> None:
        """A result can hold only text here, so the media of all results follow them as one user message."""
        if self._of_results:
            self._turn_to("user")
            self.add({"role": "user", "content": self.content(self._of_results)})
            self._of_results = []

    def media_part(self, media: Media, encoded: str) -> dict[str, Any]:
        if media.is_picture:
            detail = {"detail": self.preset.media.detail} if self.preset.media.detail else {}
            return {"type": "image_url", "image_url": {"url": data_url(media, encoded), **detail}}
        if self.preset.pdf_as_url:
            return {"type": "document_url", "document_url": data_url(media, encoded)}
        return {"type": "file", "file": file_fields(media, encoded)}

    def _add_calls(self, record: dict[str, Any], message: Message) -> None:
        # Null, empty and absent stay distinct, but a message needs content or calls.
        if not message.calls:
            is_fit = self.preset.takes_empty_reply or (message.text or "").strip()
            record["content"] = (message.text or "") if is_fit else _NO_REPLY
        elif not message.has(TEXT):
            del record["content"]
        if message.calls:
            first, *others = map(self._call, message.calls)
            record["tool_calls"] = [{**self.preset.foreign_call_fields, **first}, *others]
        elif message.has(CALL):
            record["tool_calls"] = next(event.value for event in message.events if event.kind == CALL)

    def _call(self, call: Call) -> dict[str, Any]:
        unknown = self.native_of(call.event, self.origin)
        function = {"name": call.name, "arguments": replayable_arguments(call)}
        if "function" in unknown:
            function = {**as_object(unknown["function"]), **function}
        return {**unknown, "id": self.wire_id(call), "type": "function", "function": function}

    def _add_reasoning(self, record: dict[str, Any], message: Message) -> None:
        if self.preset.thinking_switch:
            record["reasoning_content"] = message.reasoning or ""
            return
        chunks = []
        for event in (event for event in message.events if event.kind == REASONING):
            own, text = self.native_of(event, self.signed_origin), event.value or ""
            if "reasoning_details" in own:
                record["reasoning_details"] = own["reasoning_details"]
            elif not (text or "signature" in own):
                continue
            elif "field" not in own or self.preset.reasoning_field is None:
                self.omit("Earlier reasoning")
            elif (field := self.preset.reasoning_field or own["field"]) == "content":
                signed = {"signature": own["signature"]} if "signature" in own else {}
                chunks.append({"type": "thinking", "thinking": [{"type": "text", "text": text}], **signed})
            elif field in ("reasoning", "reasoning_content"):
                record[field] = record.get(field, "") + text
        if chunks:
            said = [{"type": "text", "text": record["content"]}] if record.get("content") else []
            record["content"] = chunks + said

    def accepts_id(self, call_id: str) -> bool:
        return bool(re.fullmatch(self.preset.call_ids, call_id))

    def assembler(self) -> Assembler:
        return ChatAssembler(self.origin, self.signed_origin, self.preset)
