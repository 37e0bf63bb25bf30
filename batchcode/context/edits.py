"""Edits a history. Each function returns a new history, or raises Failure and changes nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from batchcode.context.attachments import ATTACHMENTS, references_of
from batchcode.context.compile import role_of
from batchcode.context.history import CALL, CLEARED, RESULT, USER, Event, History, Msg
from batchcode.failure import Failure


class Target(NamedTuple):
    """A Target names one event or one msg by its ID; exactly one of the two is set."""

    evt_id: int | None = None
    msg_id: int | None = None


def locate(history: History, target: Target) -> int:
    """Returns the position of the msg that is, or holds, the target."""
    for position, msg in enumerate(history.msgs):
        if msg.id == target.msg_id or target.evt_id in msg.evt_ids:
            return position
    missing = f"evt {target.evt_id}" if target.evt_id is not None else f"msg {target.msg_id}"
    raise Failure("NOT_FOUND", f"The session has no {missing}.", "`batchcode session show` prints the IDs.")


def locate_user(history: History, target: Target) -> int:
    position = locate(history, target)
    role = role_of(history.turn(history.msgs[position]))
    if role not in ("user", None):
        cause = f"msg {history.msgs[position].id} is the {role}'s."
        raise Failure("USER_ONLY", cause, "Only user messages can be edited or rerun.")
    return position


def with_msgs(history: History, msgs: Sequence[Msg]) -> History:
    """Returns the history with only these msgs and the events that they list."""
    listed = {number for msg in msgs for number in msg.evt_ids}
    events = {number: event for number, event in history.events.items() if number in listed}
    return history._replace(msgs=tuple(msgs), events=events)


def cut_for_rerun(history: History, target: Target) -> History:
    """Drops everything after the user msg that is, or holds, the target."""
    position = locate_user(history, target)
    if not history.msgs[position].evt_ids:
        hint = "Add text with `batchcode session evt add`."
        raise Failure("EMPTY_USER", f"msg {target.msg_id} is empty.", hint)
    msg = history.msgs[position]
    extra = {key: value for key, value in msg.extra.items() if key != CLEARED}
    return with_msgs(history, (*history.msgs[:position], msg._replace(extra=extra)))


def cleared(history: History) -> History:
    """Returns the history marked so that the model sees none of it, although every event is kept."""
    if not history.msgs:
        return history
    last = history.msgs[-1]
    return history._replace(msgs=(*history.msgs[:-1], last._replace(extra={**last.extra, CLEARED: True})))


class Edit(NamedTuple):
    """An Edit holds the changed history and the IDs of the msg and events that the change concerned."""

    history: History
    msg_id: int
    evt_ids: tuple[int, ...]  # added or targeted


def _replaced(history: History, position: int, evt_ids: tuple[int, ...], drop_suffix: bool) -> History:
    msg = history.msgs[position]._replace(evt_ids=evt_ids)
    suffix = () if drop_suffix else history.msgs[position + 1 :]
    return with_msgs(history, (*history.msgs[:position], msg, *suffix))


def _with_text(event: Event, text: str) -> Event:
    """Replaces the text, attached text included. Pictures and PDFs stay, ahead of it, as nobody can type them."""
    media = [{**each, "at": 0} for each in references_of(event) if each.get("type") != "text/plain"]
    extra = {key: value for key, value in event.extra.items() if key != ATTACHMENTS}
    return event._replace(value=text, extra=extra | {ATTACHMENTS: media} if media else extra)


def edit_evt(history: History, evt_id: int, text: str, now: str, drop_suffix: bool) -> Edit:
    position = locate_user(history, Target(evt_id))
    msg, event = history.msgs[position], _with_text(history.events[evt_id], text)._replace(timestamp=now)
    kept = msg.evt_ids[: msg.evt_ids.index(evt_id) + 1] if drop_suffix else msg.evt_ids
    edited = history._replace(events={**history.events, evt_id: event})
    return Edit(_replaced(edited, position, kept, drop_suffix), msg.id, (evt_id,))


def delete_evt(history: History, evt_id: int, drop_suffix: bool) -> Edit:
    position = locate_user(history, Target(evt_id))
    msg = history.msgs[position]
    at = msg.evt_ids.index(evt_id)
    kept = msg.evt_ids[:at] + (() if drop_suffix else msg.evt_ids[at + 1 :])
    return Edit(_replaced(history, position, kept, drop_suffix), msg.id, (evt_id,))


def delete_msg(history: History, msg_id: int, drop_suffix: bool) -> Edit:
    position = locate_user(history, Target(msg_id=msg_id))
    kept = history.msgs[:position] + (() if drop_suffix else history.msgs[position + 1 :])
    return Edit(with_msgs(history, kept), msg_id, history.msgs[position].evt_ids)


def _require_no_open_call(history: History, position: int) -> None:
    """Raises if inserting before this position would separate a tool call from its result."""
    waiting: list[object] = []
    for msg in history.msgs[:position]:
        events = history.turn(msg).events if msg.complete else ()
        values = [(event.kind, event.value) for event in events if isinstance(event.value, dict)]
        answered = [value.get("tool_call_id") for kind, value in values if kind == RESULT]
        waiting = [call_id for call_id in waiting if call_id not in answered]
        waiting += (value.get("id") for kind, value in values if kind == CALL)
        waiting = [] if msg.extra.get(CLEARED) else waiting
    if waiting:
        hint = "Insert after the last of its results, or rerun an earlier input."
        raise Failure("TOOL_SEQUENCE", "That place is between a tool call and its result.", hint)


def _inserted(history: History, position: int, at: int, text: str, now: str) -> Edit:
    event, msg = Event(history.evt_high + 1, now, USER, text), history.msgs[position]
    if not msg.complete:  # an empty, cut-off reply: while marked incomplete it would never be sent
        msg = msg._replace(extra={**msg.extra, "complete": True})
    msg = msg._replace(evt_ids=(*msg.evt_ids[:at], event.id, *msg.evt_ids[at:]))
    msgs = (*history.msgs[:position], msg, *history.msgs[position + 1 :])
    grown = history._replace(msgs=msgs, events={**history.events, event.id: event}, evt_high=event.id)
    return Edit(grown, msg.id, (event.id,))


def add_msg(history: History, after_msg: int, text: str | None, now: str) -> Edit:
    """Inserts a user msg after `after_msg`, or at the start if that is 0. With no text it is empty."""
    position = locate(history, Target(msg_id=after_msg)) + 1 if after_msg else 0
    _require_no_open_call(history, position)
    msg = Msg(history.msg_high + 1, ())
    grown = history._replace(msgs=(*history.msgs[:position], msg, *history.msgs[position:]), msg_high=msg.id)
    return Edit(grown, msg.id, ()) if text is None else _inserted(grown, position, 0, text, now)


def add_evt(history: History, after: Target, text: str, now: str) -> Edit:
    position = locate(history, after) if after.evt_id else locate_user(history, after)
    msg = history.msgs[position]
    at = msg.evt_ids.index(after.evt_id) + 1 if after.evt_id else len(msg.evt_ids)
    is_user = role_of(history.turn(msg)) in ("user", None)
    if not is_user and at < len(msg.evt_ids):
        hint = f"Insert after its last evt, {msg.evt_ids[-1]}."
        raise Failure("MSG_BOUNDARY", f"evt {after.evt_id} is in the middle of msg {msg.id}.", hint)
    _require_no_open_call(history, position + 1)
    if is_user:
        return _inserted(history, position, at, text, now)
    for following, later in enumerate(history.msgs[position + 1 :], position + 1):
        if later.evt_ids and later.complete:
            if role_of(history.turn(later)) == "user":
                return _inserted(history, following, 0, text, now)
            break
    return add_msg(history, msg.id, text, now)
