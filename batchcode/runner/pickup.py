"""Where an unfinished run is taken up again."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from batchcode.context.compile import message_of
from batchcode.context.history import USER, History, Turn
from batchcode.failure import Failure
from batchcode.runner.job import Job, Pickup
from batchcode.runner.summary import summarise
from batchcode.runner.task import Resume
from batchcode.store.audit import Audit
from batchcode.store.sessions import Session
from batchcode.tools import submit

_MODEL_FAILED = ("EMPTY_ANSWER", "MODEL_INCOMPLETE", "ANSWER_INVALID")


def pick_up(job: Job, session: Session) -> None:
    """Sets the job's `pickup`, or `adopted` if the run had completed, or neither if it is to begin afresh."""
    asked = isinstance(job.task.action, Resume)
    audit = session.audit(job.run_id) if job.recorded and not session.seed else None
    if audit is None and not asked:
        return
    info, history = session.stored()
    audit = audit or session.audit(info.extra.get("run_id") or "")
    if asked and (audit is None or not _stands_in(history, audit)):
        # A fork that never started has only its source's runs.
        audit = _from_last_input(job, History() if session.seed and not audit else history)
    assert audit
    if audit.answer_evt not in history.events:
        audit.submitted, audit.answer_evt = False, None
    job.run_id, job.earlier = audit.run_id, summarise(job.blank_result(), audit, history)
    if audit.status == "completed" and job.earlier.has_answer:
        job.adopted = job.earlier
    elif asked or (info.extra.get("run_id") == audit.run_id and _stands_in(history, audit)):
        job.pickup = Pickup(audit, restart=audit.error in _MODEL_FAILED and not audit.submitted)
    else:
        job.run_id = os.urandom(16).hex()  # the session has moved on, so the task is put to it anew


def _stands_in(history: History, audit: Audit) -> bool:
    """Whether the history has the run's input, and nothing that came after the run."""
    newest = max(audit.evt_end, audit.new_evt_start - 1)
    has_input = any(msg.id == audit.input_msg_id and msg.evt_ids for msg in history.msgs)
    return has_input and max(history.events) <= newest


def _from_last_input(job: Job, history: History) -> Audit:
    """For a history that was edited since its last run, or whose run left no audit."""
    assert job.session
    turns = [turn for turn in history.turns() if turn.events]
    inputs = [turn.msg for turn in turns if turn.events[0].kind == USER]
    if not inputs:
        hint = "Give it a task with --content; `batchcode batch resume` starts one that was still queued."
        raise Failure("NOTHING_TO_RESUME", f"The session {job.session.name} has no run to go on with.", hint)
    audit, msg = Audit(job.run_id, job.session.id), inputs[-1]
    audit.input_msg_id, audit.input_evt_ids, audit.attempt = msg.id, list(msg.evt_ids), 0
    later = [turn.events[0].id for turn in turns[[turn.msg for turn in turns].index(msg) + 1 :]]
    audit.evt_start, audit.evt_end = msg.evt_ids[0], turns[-1].events[-1].id
    audit.new_evt_start = min(later, default=history.evt_high + 1)
    submissions = list(_submissions(turns[len(turns) - len(later) :]))
    if submissions:
        audit.submitted, audit.submits, audit.answer_evt = True, len(submissions), submissions[-1]
    return audit


def _submissions(turns: Iterable[Turn]) -> Iterator[int]:
    """The evt IDs of the submissions that got a receipt."""
    offered: dict[str, int] = {}
    for message in map(message_of, turns):
        if message.role == "assistant":
            offered = {call.id: call.event.id for call in message.calls if call.name == submit.NAME}
        elif message.call_id in offered and re.match(r'{\s*"submitted":\s*true', message.text or ""):
            yield offered[message.call_id]
