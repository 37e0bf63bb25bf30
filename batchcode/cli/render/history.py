"""Prints a session's msgs for a person to read, with their IDs."""

from collections.abc import Iterator

from batchcode import codec
from batchcode.context.attachments import Reference, references_of
from batchcode.context.compile import Call
from batchcode.context.history import CALL, REASONING, RESULT, ROLES, Event, Turn
from batchcode.failure import Failure

_FOLD_CHARS = 200


def _text(value: object) -> str:
    return value if isinstance(value, str) else codec.compact(value)


def _folded(text: str, full: bool) -> str:
    if full or len(text) <= _FOLD_CHARS:
        return text
    return f"{codec.one_line(text, _FOLD_CHARS)} [{len(text)} chars]"


def _call(event: Event, full: bool) -> str:
    try:
        call = Call.of(event)
        arguments = codec.parse(call.arguments)
    except (Failure, ValueError):
        return f"call {_folded(_text(event.value), full)}"
    if call.name == "submit_answer" and isinstance(arguments, dict) and list(arguments) == ["answer"]:
        return f"submit_answer: {_text(arguments['answer'])}"
    return f"{call.name} {_folded(codec.compact(arguments), full)}"


def _event(event: Event, full: bool) -> str:
    if event.kind == REASONING:
        thought = event.value or ""
        return f"[reasoning] {thought}" if full else f"[reasoning, {len(_text(thought))} chars]"
    if event.kind == CALL:
        return f"→ {_call(event, full)}" if event.value else "[no calls]"
    if event.kind == RESULT and isinstance(event.value, dict):
        labels = (f" {_label(each)}" for each in references_of(event))
        return f"← {_folded(_text(event.value.get('content')), full)}{''.join(labels)}"
    text = _text(event.value)
    for each in reversed(references_of(event)):
        text = text[: each["at"]] + _label(each) + text[each["at"] :]
    return text


def _label(reference: Reference) -> str:
    pixels = f"{reference['width']}x{reference.get('height')}" if "width" in reference else ""
    page = f"page {reference['page']}" if "page" in reference else ""
    facts = (
        reference.get("type"),
        pixels,
        page,
        f"{reference.get('size')} bytes",
        str(reference.get("sha256"))[:12],
    )
    return f"[{', '.join(map(str, filter(None, facts)))}]"


def _note(note: object, full: bool) -> str:
    if not isinstance(note, dict) or full:
        return f"[background] {_text(note)}"
    return f"[background {note.get('id')}] {codec.one_line(_text(note.get('request')), 60)}"


def turn_lines(turn: Turn, width: int, full: bool) -> Iterator[str]:
    msg, events = turn
    about = f"{ROLES.get(events[0].kind, 'unknown')}  {events[0].timestamp}" if events else "empty"
    yield ""
    yield f"msg {msg.id}  {about}{'' if msg.complete else '  (cut off, not sent)'}"
    notes = msg.extra.get("memory")
    for note in notes if isinstance(notes, list) else ():
        yield f"  {'note':<{width + 4}} │ {_note(note, full)}"
    for event in events:
        margin = f"  evt {event.id:<{width}} │"
        for line in _event(event, full).split("\n"):
            yield f"{margin} {line}".rstrip()
            margin = f"{'│':>{len(margin)}}"
