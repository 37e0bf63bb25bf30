"""Finds where an unfinished run goes on, from what its session holds."""

import os
import re
from collections.abc import Iterable, Iterator

from batchcode.agent.result_builder import build_result
from batchcode.agent.spec import Checkpoint
from batchcode.context.compile import message_of
from batchcode.context.history import USER, History, Turn
from batchcode.failure import Failure
from batchcode.runner.plan.matching import Match
from batchcode.runner.plan.states import PastRun
from batchcode.store.audit import Audit
from batchcode.store.folder import Info
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Session
from batchcode.tasks.result import Result
from batchcode.tasks.task import Resume
from batchcode.tools import submit

_MODEL_FAILED = ("EMPTY_ANSWER", "MODEL_INCOMPLETE", "ANSWER_INVALID")


def must_restart(audit: Audit) -> bool:
    """Says whether a run goes on from its input, as its steps led the model astray."""
    return audit.error in _MODEL_FAILED and not audit.submitted


def find_past_run(match: Match, recorded: PastRun, identity: Result, session: Session) -> PastRun:
    """Returns what the session knows of the task's run, which after a kill is more than was `recorded`."""
    is_asked = isinstance(match.task.action, Resume)
    audit = session.audit(recorded.run_id) if match.entry and not session.seed else None
    if audit is None and not is_asked:
        return recorded
    info, history = session.stored()
    audit = audit or session.audit(info.extra.get("run_id") or "")
    if audit is None or (is_asked and not _stands_in(history, audit)):
        own = History() if session.seed and not audit else history  # an unstarted fork has its source's runs
        audit = _from_last_input(recorded.run_id, session.ref, own)
    if audit.answer_evt not in history.events:
        audit.submitted, audit.answer_evt = False, None
    result = build_result(recorded.blank(identity), audit, history)
    # A run that cannot go on to a new check is kept, with the warning that its settings have changed.
    is_unchecked = result.lacks_check(match.task.change.values.get("check")) and "check" not in match.changed
    if audit.status == "completed" and result.has_answer and not is_unchecked:
        return PastRun(audit.run_id, result, is_complete=True)
    if is_asked or is_last(audit, info, history):
        return PastRun(audit.run_id, result, Checkpoint(audit, must_restart(audit)))
    return PastRun(os.urandom(16).hex(), result)  # the session has moved on, so the task is put to it anew


def can_go_on(session: Session, run_id: str) -> bool:
    """Says whether a run is its session's last, with its history as it left it."""
    audit, (info, history) = session.audit(run_id), session.stored()
    if audit is None:
        return False
    return is_last(audit, info, history) and (audit.answer_evt or audit.fallback_evt) in history.events


def is_last(audit: Audit, info: Info, history: History) -> bool:
    """Says whether nothing has happened to the session since this run."""
    return info.extra.get("run_id") == audit.run_id and _stands_in(history, audit)


def _stands_in(history: History, audit: Audit) -> bool:
    """Says whether the history has the run's input, and nothing that came after the run."""
    newest = max(audit.evt_end, audit.new_evt_start - 1)
    has_input = any(msg.id == audit.input_msg_id and msg.evt_ids for msg in history.msgs)
    return has_input and max(history.events) <= newest


def _from_last_input(run_id: str, session: SessionRef, history: History) -> Audit:
    """Makes an audit for a history that was edited since its last run, or whose run left no audit."""
    turns = [turn for turn in history.turns() if turn.events]
    inputs = [turn.msg for turn in turns if turn.events[0].kind == USER]
    if not inputs:
        hint = "Give it a task with --content; `batchcode batch resume` starts one that was still queued."
        raise Failure("NOTHING_TO_RESUME", f"The session {session.name} has no run to go on with.", hint)
    audit, msg = Audit(run_id, session.id), inputs[-1]
    audit.input_msg_id, audit.input_evt_ids, audit.attempt = msg.id, list(msg.evt_ids), 0
    later = [turn.events[0].id for turn in turns[[turn.msg for turn in turns].index(msg) + 1 :]]
    audit.evt_start, audit.evt_end = msg.evt_ids[0], turns[-1].events[-1].id
    audit.new_evt_start = min(later, default=history.evt_high + 1)
    submissions = list(_submissions(turns[len(turns) - len(later) :]))
    if submissions:
        audit.submitted, audit.submits, audit.answer_evt = True, len(submissions), submissions[-1]
    return audit


def _submissions(turns: Iterable[Turn]) -> Iterator[int]:
    """Yields the evt IDs of the submissions that got a receipt."""
    offered: dict[str, int] = {}
    for message in map(message_of, turns):
        if message.role == "assistant":
            offered = {call.id: call.event.id for call in message.calls if call.name == submit.NAME}
        elif message.call_id in offered and re.match(r'{\s*"submitted":\s*true', message.text or ""):
            yield offered[message.call_id]
