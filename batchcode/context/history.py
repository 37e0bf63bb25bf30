"""Defines a session's history, events (evts) grouped into messages (msgs), and its form in ctx.json."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.failure import Failure

USER, TEXT, REASONING = "user_content", "assistant_content", "reasoning_content"
CALL, RESULT = "tool_call", "tool"
ROLES = {USER: "user", TEXT: "assistant", REASONING: "assistant", CALL: "assistant", RESULT: "tool"}
CLEARED = "cleared"
FORMAT = "chat_completions"
EMPTY: Mapping[str, Any] = {}


class Block(NamedTuple):
    """A Block is the content of an event before it has an ID and a timestamp."""

    kind: str
    value: Any
    extra: Mapping[str, Any] = EMPTY


class Event(NamedTuple):
    """An Event is one stored piece of a conversation: a text, some reasoning, a tool call or its result."""

    id: int
    timestamp: str
    kind: str
    value: Any
    extra: Mapping[str, Any] = EMPTY  # every other key, kept as it was found

    def to_json(self) -> dict[str, Any]:
        own = {"evt_id": self.id, "timestamp": self.timestamp, "kind": self.kind, "value": self.value}
        return {**own, **self.extra}

    @classmethod
    def from_json(cls, record: Any) -> "Event":
        extra = dict(record) if isinstance(record, dict) else {}
        number, stamp, kind = extra.pop("evt_id", None), extra.pop("timestamp", None), extra.pop("kind", None)
        if not (_is_id(number) and isinstance(stamp, str) and isinstance(kind, str) and "value" in extra):
            cause = "An evt lacks a valid evt_id, timestamp, kind or value."
            raise damaged("EVT_SCHEMA", cause, evt_id=number)
        return cls(number, stamp, kind, extra.pop("value"), extra or EMPTY)


class Msg(NamedTuple):
    """A Msg is one stored message, which lists the IDs of its events."""

    id: int
    evt_ids: tuple[int, ...]
    extra: Mapping[str, Any] = EMPTY  # format, complete, native and unknown keys

    @property
    def complete(self) -> bool:
        return bool(self.extra.get("complete", True))

    def to_json(self) -> dict[str, Any]:
        return {"msg_id": self.id, "evt_ids": self.evt_ids, **self.extra}

    @classmethod
    def from_json(cls, record: Any) -> "Msg":
        extra = dict(record) if isinstance(record, dict) else {}
        number, evt_ids = extra.pop("msg_id", None), extra.pop("evt_ids", None)
        listed = isinstance(evt_ids, list) and all(map(_is_id, evt_ids))
        optional = isinstance(extra.get("complete", True), bool) and isinstance(extra.get("native", {}), dict)
        if not (_is_id(number) and listed and optional):
            cause = "A msg has an invalid msg_id, evt_ids, complete or native."
            raise damaged("MSG_SCHEMA", cause, msg_id=number)
        return cls(number, tuple(evt_ids), extra)


class Turn(NamedTuple):
    """A Turn pairs a msg with its events."""

    msg: Msg
    events: tuple[Event, ...]


class History(NamedTuple):
    """A History holds all the msgs and events of a session."""

    msgs: tuple[Msg, ...] = ()  # in logical order
    events: Mapping[int, Event] = {}  # in file order
    evt_high: int = 0  # the highest IDs ever given out, so that none is used twice
    msg_high: int = 0
    extra: Mapping[str, Any] = EMPTY

    @property
    def context_start(self) -> int:
        """Returns the position after the last msg marked `cleared`; the model sees nothing before it."""
        return next((at for at in range(len(self.msgs), 0, -1) if self.msgs[at - 1].extra.get(CLEARED)), 0)

    def turn(self, msg: Msg) -> Turn:
        return Turn(msg, tuple(map(self.events.__getitem__, msg.evt_ids)))

    def turns(self) -> Iterator[Turn]:
        return map(self.turn, self.msgs)

    def extended(self, turns: Sequence[Turn]) -> "History":
        msgs, events, evt_high, msg_high = list(self.msgs), dict(self.events), self.evt_high, self.msg_high
        for msg, own in turns:
            msgs.append(msg)
            msg_high = msg.id if msg.id > msg_high else msg_high
            for event in own:
                events[event.id] = event
                evt_high = event.id if event.id > evt_high else evt_high
        return History(tuple(msgs), events, evt_high, msg_high, self.extra)

    def emptied(self) -> "History":
        return History(evt_high=self.evt_high, msg_high=self.msg_high)


class Numbering:
    """A Numbering gives IDs to the msgs and events that a run appends."""

    def __init__(self, history: History) -> None:
        self.evt_high, self.msg_high = history.evt_high, history.msg_high

    def turn(self, blocks: Iterable[Block], now: str, **extra: object) -> Turn:
        ids, events = [], []
        for kind, value, keys in blocks:
            self.evt_high += 1
            ids.append(self.evt_high)
            events.append(Event(self.evt_high, now, kind, value, keys))
        self.msg_high += 1
        keys = {"format": FORMAT, "complete": True, **extra}
        return Turn(Msg(self.msg_high, tuple(ids), keys), tuple(events))


def _is_id(value: Any) -> bool:
    return codec.is_integer(value) and value >= 1


def damaged(code: str, cause: str, **where: object) -> Failure:
    hint = "Look with `batchcode session get ctx`; mend ctx.json (CONTEXT.md), or pay to rerun one input."
    return Failure(code, cause, hint, **{key: value for key, value in where.items() if _is_id(value)})


def document_of(data: bytes) -> dict[str, Any]:
    """Parses ctx.json and checks its outer shape, but not its records."""
    try:
        document = codec.parse_stored(data)
    except ValueError as error:
        cause = f"It is not valid JSON: {codec.explain(error)}."
        hint = "Mend it, or start afresh with `batchcode session del ctx`."
        raise Failure("CTX_SCHEMA", cause, hint) from None
    is_known = isinstance(document, dict) and document.get("schema_version") == 1
    if not (is_known and all(isinstance(document.get(key), list) for key in ("msgs", "events"))):
        raise damaged("CTX_SCHEMA", "It is not an object with schema_version 1, msgs and events.")
    return dict(document)


def load(data: bytes, evt_high: int = 0, msg_high: int = 0) -> History:
    """Parses ctx.json, checking that every event is in exactly one msg."""
    document = document_of(data)
    events: dict[int, Event] = {}
    for event in map(Event.from_json, document.pop("events")):
        if events.setdefault(event.id, event) is not event:
            raise damaged("DUPLICATE_EVT", "Two evts have one ID.", evt_id=event.id)
    msgs: dict[int, Msg] = {}
    unclaimed = set(events)
    for msg in map(Msg.from_json, document.pop("msgs")):
        if msgs.setdefault(msg.id, msg) is not msg:
            raise damaged("DUPLICATE_MSG", "Two msgs have one ID.", msg_id=msg.id)
        for number in msg.evt_ids:
            if number not in events:
                cause = "A msg lists an evt that is absent."
                raise damaged("MISSING_EVT", cause, msg_id=msg.id, evt_id=number)
            if number not in unclaimed:
                raise damaged("SHARED_EVT", "An evt is listed twice.", msg_id=msg.id, evt_id=number)
            unclaimed.remove(number)
    if unclaimed:
        raise damaged("ORPHAN_EVT", "An evt is in no msg.", evt_id=min(unclaimed))
    del document["schema_version"]
    return History(tuple(msgs.values()), events, max(evt_high, *events, 0), max(msg_high, *msgs, 0), document)


def dump(history: History) -> bytes:
    msgs = ",\n".join(codec.compact(msg.to_json()) for msg in history.msgs)
    events = ",\n".join(codec.compact(event.to_json()) for event in history.events.values())
    extra = "," + codec.compact(history.extra)[1:-1] if history.extra else ""
    return codec.utf8(f'{{"schema_version":1{extra},"msgs":[\n{msgs}\n],"events":[\n{events}\n]}}\n')
