"""Builds a run's result from its audit and history alone, so that no finished run is repeated to get it."""

import json
from typing import Any

from batchcode.context.compile import Call, message_of
from batchcode.context.history import CALL, TEXT, Event, History
from batchcode.store.audit import Audit
from batchcode.tasks.result import CheckOutcome, Result, Trace
from batchcode.tools import submit
from batchcode.tools.refusal import Refusal
from batchcode.tools.toolbox import arguments_of

_TRACED = ("path", "query", "url", "offset")


def build_result(blank: Result, audit: Audit, history: History) -> Result:
    error, warnings = audit.problems() if audit.diagnostics else (None, ())
    remarks, traces = _steps(audit, history)
    return blank._replace(
        status=audit.status,
        answer=_answer(audit, history),
        submitted=audit.submitted,
        error=error,
        warnings=warnings,
        artifacts=tuple(audit.artifacts),
        usage=audit.tokens,
        shape=audit.shape,
        elapsed=audit.elapsed,
        input_msg_id=audit.input_msg_id,
        input_evt_ids=tuple(audit.input_evt_ids),
        remarks=remarks,
        traces=traces,
        confidence=audit.confidence,
        check=CheckOutcome(**audit.check) if audit.check else None,
        trees=tuple(audit.trees),
        children=tuple(audit.children),
    )


def _steps(audit: Audit, history: History) -> tuple[tuple[tuple[int, str], ...], tuple[Trace, ...]]:
    """Returns the model's remarks and its tool calls, as far as the run's settings ask for them."""
    full, fine = audit.answer == "full", audit.granularity == "fine"
    if not (full or fine):
        return (), ()
    found = map(history.events.get, range(audit.new_evt_start, audit.evt_end + 1))
    events = [event for event in found if event and event.value]
    remarks = tuple((event.id, event.value) for event in events if full and event.kind == TEXT)
    return remarks, tuple(_trace(event) for event in events if fine and event.kind == CALL)


def _answer(audit: Audit, history: History) -> Any:
    if audit.report:
        return audit.report
    if not (event := history.events.get(audit.answer_evt or 0)):
        return _text_around(audit.fallback_evt, history)
    if event.kind == CALL:
        return arguments_of(Call.of(event))["answer"]
    text = _text_around(event.id, history) or ""
    if not audit.answer_schema:
        return text.strip()
    from batchcode.schema.replies import read_reply

    return json.loads(read_reply(audit.answer_schema, text).answer or "null")


def _text_around(evt_id: int | None, history: History) -> str | None:
    for msg in reversed(history.msgs):
        if evt_id in msg.evt_ids:
            return message_of(history.turn(msg)).text
    return None


def _trace(event: Event) -> Trace:
    call = Call.of(event)
    if call.name == submit.NAME:
        return Trace(event.id, call.name, {"answer": "[submission body hidden]"})
    try:
        arguments = arguments_of(call)
    except Refusal:
        arguments = {}
    shown = {key: str(value)[:200] for key, value in arguments.items() if key in _TRACED}
    return Trace(event.id, call.name, shown)
