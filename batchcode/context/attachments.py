"""Fills an event's references to stored attachments with what they stand for: text, pictures or PDFs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from batchcode import codec
from batchcode.context.history import RESULT, Event, Turn, damaged

ATTACHMENTS = "attachments"  # on an evt: references, each with the place `at` which it belongs in the text
Reference = Mapping[str, Any]
T = TypeVar("T")


class Media(NamedTuple):
    """Stands for a picture or a PDF in a message. Its bytes are loaded only to build a request."""

    name: str
    type: str  # its media type
    tokens: int  # estimated
    load: Callable[[], bytes]
    size: int = 0  # in bytes, if that is known before it is loaded
    side: int = 0  # a picture's longer one, in pixels
    pages: int = 1

    @property
    def is_picture(self) -> bool:
        return self.type.startswith("image/")


Part = str | Media
Placed = tuple[int, Media]  # with its offset in a message's text
ReadAttachment = Callable[[Reference], Sequence[Part]]


def has_attachments(turn: Turn) -> bool:
    return any(ATTACHMENTS in event.extra for event in turn.events)


def text_of(event: Event) -> str:
    text = (
        event.value.get("content") if event.kind == RESULT and isinstance(event.value, dict) else event.value
    )
    return text if isinstance(text, str) else ""


def references_of(event: Event) -> Sequence[Reference]:
    """Returns them in the order of their places."""
    found, size = event.extra.get(ATTACHMENTS, ()), len(text_of(event))
    if not isinstance(found, list | tuple) or not all(
        isinstance(each, dict) and codec.is_integer(each.get("at")) and 0 <= each["at"] <= size
        for each in found
    ):
        raise damaged("EVT_SCHEMA", "An attachment has no place in its evt's text.", evt_id=event.id)
    return sorted(found, key=lambda each: each["at"])


def filled(
    turn: Turn, read: Callable[[Reference], Sequence[str | T]]
) -> tuple[Turn, list[list[tuple[int, T]]]]:
    """Returns the turn with the texts in place, and for each event the other parts with their new offsets."""
    events, others, native = list[Event](), [], turn.msg.extra.get("native", {})
    shared = end = native.get("shared")
    for event in turn.events:
        source, text, done, placed = text_of(event), "", 0, []
        for reference in references_of(event):
            text, done = text + source[done : reference["at"]], reference["at"]
            for part in read(reference):
                if not isinstance(part, str):
                    placed.append((len(text), part))
                    continue
                text += part
                if codec.is_integer(shared) and done < shared and not events:
                    end += len(part)
        if ATTACHMENTS in event.extra:
            text += source[done:]
            value = {**event.value, "content": text} if isinstance(event.value, dict) else text
            extra = {key: kept for key, kept in event.extra.items() if key != ATTACHMENTS}
            event = event._replace(value=value, extra=extra)
        events.append(event)
        others.append(placed)
    msg = (
        turn.msg
        if end == shared
        else turn.msg._replace(extra={**turn.msg.extra, "native": {**native, "shared": end}})
    )
    return Turn(msg, tuple(events)), others


def parts_between(text: str, media: Sequence[Placed], start: int, end: int) -> Iterator[Part]:
    """Yields a stretch of a text with the media in it. Blank text is left out, as providers refuse it."""
    for at, each in media:
        if start <= at < end or at == end == len(text):
            yield from filter(str.strip, [text[start:at]])
            yield each
            start = at
    yield from filter(str.strip, [text[start:end]])
