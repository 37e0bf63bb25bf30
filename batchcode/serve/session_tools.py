"""Carries out the server's tools that act on one running agent."""

from collections.abc import Mapping
from typing import Any

from batchcode import codec
from batchcode.api import steering
from batchcode.api.remote import RemoteAccess
from batchcode.api.watching import SessionWatcher
from batchcode.context.steps import Step, steps_of
from batchcode.serve.call import PendingCall
from batchcode.tasks.result import public_problem

_MOST_TURNS, _MOST_CHARS = 50, 1000  # the host pays for all that it reads
Given = Mapping[str, Any]
Document = dict[str, Any]


def _public(step: Step) -> dict[str, object]:
    optional = {"tool": step.tool, "cut": step.is_cut}
    shown = {"msg_id": step.msg_id, "kind": step.kind, "text": codec.shorten(step.text, _MOST_CHARS)}
    return shown | {key: value for key, value in optional.items() if value}


def _follow(access: RemoteAccess, given: Given, call: PendingCall) -> Document:
    home, ref = access.home, access.session(given["session"])
    after = int(given["after"]) if "after" in given else None
    for view, turns in SessionWatcher(home, ref.id).follow(given.get("timeout", 0), after):  # noqa: B007
        if turns or call.cancelled:
            break
    access.session(ref.id)  # another caller may have begun a run in it meanwhile
    page, start = turns[:_MOST_TURNS], view.before_last_run if after is None else after
    return {
        "name": ref.name,
        "sessionid": ref.id,
        "status": view.status,
        "run_error": view.error and public_problem(view.error),
        "steps": [_public(step) for turn in page for step in steps_of(turn) if step.kind != "reasoning"],
        "next": max((turn.msg.id for turn in page), default=start),
        "more": len(turns) > len(page),
    }


def _send(access: RemoteAccess, given: Given, _: PendingCall) -> Document:
    return steering.send(access.home, given["session"], given["text"], access.check_session)._asdict()


def _cancel(access: RemoteAccess, given: Given, _: PendingCall) -> Document:
    return steering.cancel(access.home, access.session(given["session"]).id)._asdict()


SESSION_TOOLS = {"follow_session": _follow, "send_message": _send, "cancel_session": _cancel}
