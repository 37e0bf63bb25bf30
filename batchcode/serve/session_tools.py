"""Carries out the server's tools that act on one running agent."""

from collections.abc import Callable, Mapping
from typing import Any

from batchcode import codec
from batchcode.api import steering
from batchcode.api.watching import SessionWatcher
from batchcode.context.steps import Step, steps_of
from batchcode.home import Home
from batchcode.serve.call import PendingCall
from batchcode.store.index import SessionRef
from batchcode.tasks.result import public_problem

_MOST_TURNS, _MOST_CHARS = 50, 1000  # the host pays for all that it reads
Given = Mapping[str, Any]


def _public(step: Step) -> dict[str, object]:
    optional = {"tool": step.tool, "cut": step.is_cut}
    shown = {"msg_id": step.msg_id, "kind": step.kind, "text": codec.shorten(step.text, _MOST_CHARS)}
    return shown | {key: value for key, value in optional.items() if value}


def _follow(home: Home, ref: SessionRef, given: Given, call: PendingCall) -> dict[str, Any]:
    after = int(given["after"]) if "after" in given else None
    for view, turns in SessionWatcher(home, ref.id).follow(given.get("timeout", 0), after):  # noqa: B007
        if turns or call.cancelled:
            break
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


SESSION_TOOLS: dict[str, Callable[[Home, SessionRef, Given, PendingCall], dict[str, Any]]] = {
    "follow_session": _follow,
    "send_message": lambda home, ref, given, _: steering.send(home, ref.id, given["text"])._asdict(),
    "cancel_session": lambda home, ref, *_: steering.cancel(home, ref.id)._asdict(),
}
