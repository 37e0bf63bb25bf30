"""Changes to a history. Each returns a new one, or refuses and changes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from batchcode.context.compile import role_of
from batchcode.context.history import USER, History, Msg
from batchcode.failure import Failure


class Target(NamedTuple):
    """Exactly one of the two is set."""

    evt_id: int | None = None
    msg_id: int | None = None


def locate(history: History, target: Target) -> int:
    """The position of the msg that is, or holds, the target."""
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
    """Events that no msg lists any more go too."""
    listed = {number for msg in msgs for number in msg.evt_ids}
    events = {number: event for number, event in history.events.items() if number in listed}
    return history._replace(msgs=tuple(msgs), events=events)


def cut_for_rerun(history: History, target: Target) -> History:
    """Keeps the target's whole msg and all before it."""
    position = locate_user(history, target)
    if not history.msgs[position].evt_ids:
        raise Failure(
            "EMPTY_USER", f"msg {target.msg_id} is empty.", "Add text with `batchcode session evt add`."
        )
    return with_msgs(history, history.msgs[: position + 1])


def edit_evt(history: History, evt_id: int, text: str, now: str, drop_suffix: bool) -> History:
    position = locate_user(history, Target(evt_id))
    event = history.events[evt_id]._replace(timestamp=now, kind=USER, value=text)
    edited = history._replace(events={**history.events, evt_id: event})
    if not drop_suffix:
        return edited
    msg = history.msgs[position]
    kept = msg._replace(evt_ids=msg.evt_ids[: msg.evt_ids.index(evt_id) + 1])
    return with_msgs(edited, (*history.msgs[:position], kept))
