"""Defines the note that a completed run leaves for later ones, and ties it to its turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from batchcode import plugins
from batchcode.context.compile import Message, opens_a_run
from batchcode.context.history import USER, Event, History

_REQUEST_CHARS, _ANSWER_CHARS = 400, 800


class Note(plugins.Note):
    """Adds to a note's fields, which a plugin sees too, how one is made and shown."""

    __slots__ = ()

    @classmethod
    def of(cls, session_id: str, run_id: str, asked: Message, answer: str) -> Note:
        return cls(f"n_{run_id[:12]}", session_id, run_id, *_turn_key(asked), gist(answer, _ANSWER_CHARS))

    @property
    def text(self) -> str:
        return f"{self.request}\n{self.answer}"

    def as_background(self) -> dict[str, str]:
        return {key: getattr(self, key) for key in ("id", "sessionid", "time", "request", "answer")}


def gist(text: str, limit: int) -> str:
    """Keeps both ends of a text, as the question often follows its material, and the verdict its reasons."""
    text, half = text.strip(), limit // 2
    return text if len(text) <= limit else f"{text[: half - 1]}…{text[-half:]}"


def _turn_key(asked: Message) -> tuple[int, str, str]:
    """Returns a key that is the same in every fork that has the turn."""
    text = "".join(event.value for event in asked.events)
    return asked.msg_id, asked.events[0].timestamp, gist(text, _REQUEST_CHARS)


def new_to(messages: Iterable[Message]) -> Callable[[Note], bool]:
    """Returns a test for notes that these messages hold neither as a turn nor as background."""
    inputs = [message for message in messages if message.role == "user"]
    turns = {_turn_key(message) for message in inputs if message.is_request}
    had = {key for message in inputs if not message.is_request for key in message.native.get("notes", ())}
    return lambda note: note.id not in had and (note.msg_id, note.time, note.request) not in turns


def _turns(history: History) -> dict[int, list[Event]]:
    """Returns, by each input's msg ID, the input and all that follows it up to the next."""
    turns: dict[int, list[Event]] = {}
    current: list[Event] = []
    for msg, events in history.turns():
        if events and events[0].kind == USER and opens_a_run(msg.extra.get("native", {})):
            current = turns[msg.id] = []
        current += events
    return turns


def changed_inputs(before: History, after: History) -> set[int]:
    """Returns the msg IDs of the inputs that were changed or removed, or lost any of their replies."""
    now = _turns(after)
    return {key for key, events in _turns(before).items() if now.get(key, [])[: len(events)] != events}
