"""Shortens messages for compaction, naming the event from which the `recall` tool can get the rest."""

from collections.abc import Sequence

from batchcode import codec
from batchcode.context.compile import Call, Message, call_block
from batchcode.context.history import CALL, REASONING, TEXT, Event
from batchcode.context.tokens import estimate, fitting_start

_MESSAGE_TOKENS, _CALL_TOKENS = 8, 18  # the overhead of each message and each call
_LINE_TOKENS = 24  # the shortest useful line of an extract


def size_of(message: Message) -> int:
    calls = sum(_CALL_TOKENS + estimate(call.name + call.id + call.arguments) for call in message.calls)
    text = (message.text or "") + (message.reasoning or "") + message.call_id
    return _MESSAGE_TOKENS + estimate(text) + calls + sum(each.tokens for _, each in message.media)


def clipped(text: str, tokens: int, note: str) -> str:
    """Returns the text if it fits in `tokens`, or else its start and end with the note between them."""
    if estimate(text) <= max(tokens, estimate(note) + 2):
        return text
    room = tokens - estimate(note) - 2
    if room < 4:
        return note
    return f"{fitting_start(text, room * 2 // 3)}\n{note}\n{fitting_start(text[: -room * 4 : -1], room // 3)[::-1]}"


def _note(event: Event, text: str) -> str:
    return f"[hidden: evt {event.id}, {len(text)} chars; use recall]"


def _smaller_call(call: Call, tokens: int) -> Call:
    """Shortens a call's arguments but keeps them a JSON object, which providers require."""
    note = _note(call.event, call.arguments)
    if estimate(call.arguments) <= max(tokens, estimate(note) + 4):
        return call
    try:
        fields = codec.parse(call.arguments).items()
        share = tokens // len(fields) - 4
        cut = {key: clipped(part, share, note) if isinstance(part, str) else part for key, part in fields}
        arguments = codec.compact(cut)
    except (ValueError, AttributeError, ZeroDivisionError):
        arguments = call.arguments
    if estimate(arguments) > max(tokens * 5 // 4, estimate(note) + 20):
        arguments = codec.compact({"hidden": note})
    return Call.of(call.event._replace(value=call_block(call.id, call.name, arguments).value))


def shrunk(message: Message, tokens: int) -> Message:
    """Returns the message without reasoning, its text and each call's arguments cut to about `tokens`."""
    first = next((event for event in message.events if event.kind == TEXT), message.events[0])
    text = message.text and clipped(message.text, tokens, _note(first, message.text))
    if message.media and (size_of(message) > tokens or text is not message.text):
        names = codec.shorten(", ".join(each.name for _, each in message.media), 200)
        return message._replace(text=f"{text}\n[no longer shown: {names}]", media=())
    if message.role != "assistant":
        return message if text is message.text else message._replace(text=text)
    calls = tuple(_smaller_call(call, tokens) for call in message.calls)
    if text is message.text and calls == message.calls and not message.reasoning:
        return message
    events = (*([first._replace(value=text)] if first.kind == TEXT else []), *(call.event for call in calls))
    return message._replace(text=text, reasoning=None, calls=calls, events=events)


def readable(event: Event) -> str:
    """Returns an event's content as plain text."""
    if not isinstance(event.value, dict):
        return event.value if isinstance(event.value, str) else ""
    if event.kind == CALL:
        call = Call.of(event)
        return f"{call.name} {call.arguments}"
    return str(event.value.get("content"))


def extract(messages: Sequence[Message], tokens: int) -> str:
    """Lists events one to a line within `tokens`, cutting long ones first and then dropping the oldest."""
    events = ((each.role, event) for each in messages for event in each.events if event.kind != REASONING)
    lines = [f"[evt {event.id} {role}] {text}" for role, event in events if (text := readable(event))]
    sizes = [estimate(line) + 1 for line in lines]
    least = [min(size, _LINE_TOKENS) for size in sizes]
    start, total = 0, sum(least)
    while total > tokens and start < len(lines):
        total, start = total - least[start], start + 1
    lines, room, cap = lines[start:], tokens, tokens
    for done, size in enumerate(sorted(sizes[start:])):
        cap = room // (len(lines) - done)
        if size > cap:
            break
        room -= size
    return "\n".join(clipped(line, cap - 1, "…") for line in lines)
