"""Defines the interface that each model protocol implements, and lenient readers for servers' JSON."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import urlsplit

from batchcode import codec
from batchcode.context.compile import Call, Message, call_block
from batchcode.context.exchange import Reply, Request
from batchcode.context.history import Block, Event
from batchcode.failure import Diagnostic, warning
from batchcode.settings.merge import Effective


class Assembler(ABC):
    """An Assembler builds one reply from parsed events. It does no I/O, and raises only Fault."""

    ended = False  # the protocol's end marker has come

    @abstractmethod
    def take(self, event: dict[str, Any]) -> bool:
        """Adds a streamed event, and returns whether it was data rather than a heartbeat."""

    @abstractmethod
    def take_document(self, document: dict[str, Any]) -> None:
        """Reads a reply that was not streamed."""

    @abstractmethod
    def text(self) -> str:
        """Returns what the model has said so far, without its reasoning and its calls."""

    @abstractmethod
    def reply(self) -> Reply:
        """Returns the reply so far; its `cut` is UNFINISHED until the server says that it has ended."""


UNFINISHED = "unfinished"


class Adapter(ABC):
    """An Adapter builds one run's requests in one protocol, encoding each message only once."""

    name: str
    key_header = "Authorization"
    fixed_headers: Mapping[str, str] = {}

    def __init__(self, effective: Effective) -> None:
        self.effective, self.settings = effective, effective.settings
        self.origin = f"{self.name} {urlsplit(self.settings.url).netloc}"
        self.signed_origin = f"{self.origin} {self.settings.model}"  # a signature holds for one model only
        self.omitted: Diagnostic | None = None
        self._last = Request("", (), [])
        self._encoded: list[Message] = []
        self._wire_ids: dict[str, str] = {}
        self._used_ids: set[str] = set()

    def body(self, request: Request) -> bytes:
        done = len(self._encoded)
        if request[:2] != self._last[:2] or list(request.messages[:done]) != self._encoded or not done:
            self._encoded, self._wire_ids, self._used_ids = [], {}, set()
            self.begin(request)
        self._last = request
        for message in request.messages[len(self._encoded) :]:
            self.append(message)
            self._encoded.append(message)
        return self.finish()

    @abstractmethod
    def begin(self, request: Request) -> None:
        """Starts a new request body with everything but the messages."""

    @abstractmethod
    def append(self, message: Message) -> None: ...

    @abstractmethod
    def finish(self) -> bytes: ...

    @abstractmethod
    def assembler(self) -> Assembler: ...

    def headers(self) -> dict[str, str]:
        key, name = self.effective.key, self.effective.preset.key_header or self.key_header
        if name == "Authorization" or self.settings.auth == "bearer":
            name, key = "Authorization", key and f"Bearer {key}"
        own = {**self.fixed_headers, **({name: key} if key else {})}
        replaced = set(map(str.lower, self.settings.headers))
        kept = {name: value for name, value in own.items() if name.lower() not in replaced}
        return kept | self.settings.headers

    def sampling(self) -> dict[str, object]:
        """Returns temperature and top_p unless 1, which newer models refuse, and warns of any penalty."""
        if self.settings.presence_penalty or self.settings.frequency_penalty:
            text = f"The {self.name} protocol has no presence or frequency penalty."
            self.omitted = warning("PROVIDER_FIELD_OMITTED", text)
        values = {"temperature": self.settings.temperature, "top_p": self.settings.top_p}
        return {name: value for name, value in values.items() if value not in (None, 1)}

    def extra_body(self, *own_keys: str) -> dict[str, object]:
        dropped = ("max_tokens", "max_completion_tokens", *own_keys)
        return {key: value for key, value in self.settings.extra_body.items() if key not in dropped}

    def with_extra_body(self, fields: Mapping[str, object], *own_keys: str) -> dict[str, object]:
        """Merges the extra_body setting into the fields: objects are merged, and a null removes a field."""
        merged = dict(fields)
        for key, value in self.extra_body(*own_keys).items():
            merged[key] = as_object(merged.get(key)) | value if isinstance(value, dict) else value
        return {key: value for key, value in merged.items() if value is not None}

    @abstractmethod
    def accepts_id(self, call_id: str) -> bool: ...

    def wire_id(self, call: Call) -> str:
        """Returns the call's ID, or a stable replacement if this provider would refuse it."""
        wire = (
            call.id if self.accepts_id(call.id) else codec.digest(codec.encode([call.id, call.event.id]))[:9]
        )
        self._wire_ids[call.id] = wire
        self._used_ids.add(wire)
        return wire

    def answered_id(self, message: Message) -> str:
        return self._wire_ids.get(message.call_id, message.call_id)

    def native_of(self, event: Event, origin: str) -> dict[str, Any]:
        """Returns the event's provider-specific data, or warns and returns {} if it has another origin."""
        native = as_object(event.extra.get("native"))
        if native and native.get("origin") != origin:
            self.omit("Data from another provider or model")
            return {}
        return as_object(native.get("data"))

    def omit(self, what: str) -> None:
        text = f"{what} is kept in the history but cannot be sent to this provider."
        self.omitted = self.omitted or warning("PROVIDER_FIELD_OMITTED", text)


def native(origin: str, data: Mapping[str, Any]) -> dict[str, Any]:
    """Wraps provider-specific data as an event's extra keys, labelled with its origin."""
    return {"native": {"origin": origin, "data": data}} if data else {}


def open_object(fields: Mapping[str, object], last_key: str) -> bytes:
    """Encodes a JSON object up to the "[" that opens its last value, so that items can be appended."""
    return codec.encode({**fields, last_key: []})[:-2]


def replayable_arguments(call: Call) -> str:
    """Returns the arguments as a JSON object, as some servers refuse a history with any other kind."""
    try:
        if isinstance(codec.parse(call.arguments), dict):
            return call.arguments
    except ValueError:
        pass
    return codec.compact({"invalid_arguments": call.arguments} if call.arguments.strip() else {})


def finished_call_block(
    call_id: str, name: str, arguments: str, used_ids: set[str], extra: Mapping[str, Any]
) -> Block:
    """Returns the block that records a tool call, replacing a blank or repeated ID and other blanks."""
    if not call_id.strip() or call_id in used_ids:
        call_id = new_call_id()
    used_ids.add(call_id)
    arguments = codec.well_formed(arguments) if arguments.strip() else "{}"
    return call_block(call_id, name or "unnamed", arguments, extra)


def unknown_fields(fields: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in known and value not in (None, "", {})}


def new_call_id() -> str:
    return os.urandom(5).hex()[:9]  # nine alphanumerics suit every provider


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else str(value) if codec.is_integer(value) else ""


def as_count(value: object) -> int:
    try:
        return min(max(0, int(value)), 2**48) if isinstance(value, (int, float, str)) else 0
    except (ValueError, OverflowError):
        return 0


def as_arguments(value: object) -> str:
    return codec.compact(value) if isinstance(value, (dict, list)) else as_text(value)


def is_complete_json(text: str) -> bool:
    if not text.rstrip().endswith("}"):
        return False
    try:
        codec.parse_tolerantly(codec.utf8(text))
    except ValueError:
        return False
    return True
