"""Reads a history's msgs as steps for a person or a program to follow. It refuses nothing, however odd."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from batchcode import codec
from batchcode.context.compile import SENT, Call, opens_a_run
from batchcode.context.history import CALL, REASONING, RESULT, USER, Event, Turn
from batchcode.failure import Failure

_ATTACHED = r'(?s)<file path="([^\n]*)">\n.*?</file>\n\n'


class Step(NamedTuple):
    """Holds one evt as text."""

    msg_id: int
    kind: str  # input, message (sent meanwhile), reminder, reasoning, text, call, result or answer
    text: str  # of a call, its arguments
    tool: str = ""
    call_id: str = ""  # which a call, or an answer, shares with its result
    is_cut: bool = False


def steps_of(turn: Turn) -> Iterator[Step]:
    for event in turn.events:
        if event.value:
            yield _step(turn, event)._replace(is_cut=not turn.msg.complete)


def _step(turn: Turn, event: Event) -> Step:
    msg_id, native, value = turn.msg.id, turn.msg.extra.get("native", {}), event.value
    if event.kind == USER:
        kind = "input" if opens_a_run(native) else "message" if SENT in native else "reminder"
        return Step(msg_id, kind, re.sub(_ATTACHED, r"[\1]\n", codec.cell_text(value)))
    if event.kind == RESULT and isinstance(value, dict):
        text, call_id = (codec.cell_text(value.get(key)) for key in ("content", "tool_call_id"))
        return Step(msg_id, "result", text, call_id=call_id)
    if event.kind == CALL:
        return _call(msg_id, event)
    return Step(msg_id, "reasoning" if event.kind == REASONING else "text", codec.cell_text(value))


def _call(msg_id: int, event: Event) -> Step:
    try:
        call = Call.of(event)
    except Failure:
        return Step(msg_id, "call", codec.compact(event.value))
    step = Step(msg_id, "call", call.arguments, call.name, call.id)
    if call.name == "submit_answer" and list(fields := fields_of(step)) == ["answer"]:
        return step._replace(kind="answer", text=codec.cell_text(fields["answer"]))
    return step


def fields_of(step: Step) -> dict[str, object]:
    """Returns a call's arguments or a result's keys, or none if its text is no JSON object."""
    try:
        fields = codec.parse(step.text)
    except ValueError:
        return {}
    return fields if isinstance(fields, dict) else {}


def call_line(step: Step) -> str:
    """Returns a call's tool and its first argument, which is its path, command or query."""
    first = next(iter(fields_of(step).values()), step.text)
    return f"{step.tool} {codec.one_line(codec.cell_text(first), 200)}"
