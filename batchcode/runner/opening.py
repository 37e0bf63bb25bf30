"""How a run begins: what its action makes of the session's history."""

from __future__ import annotations

from typing import NamedTuple

from batchcode import codec
from batchcode.context.compile import Transcript
from batchcode.context.edits import Target, cleared, cut_for_rerun, edit_evt
from batchcode.context.history import History
from batchcode.failure import warning
from batchcode.runner.job import Job
from batchcode.runner.result import Result
from batchcode.runner.task import Action, Chore, Rerun
from batchcode.store.folder import Stored


class Opening(NamedTuple):
    history: History
    transcript: Transcript


def check_history(action: Action, stored: Stored) -> Opening:
    """Raises what would stop the action, and writes nothing."""
    history = stored.history
    if isinstance(action, Chore) and action.job == "clear":
        history = cleared(history)
    if not isinstance(action, Rerun):
        return Opening(history, Transcript(history))
    if action.evt_id is not None and action.content is not None:
        history = edit_evt(
            history, action.evt_id, action.content, codec.timestamp(), drop_suffix=True
        ).history
    history = cut_for_rerun(history, action.target)
    transcript = Transcript(history)
    dropped = len(stored.history.events) - len(history.events)
    text = f"The {dropped} evts after this input are discarded; what their tools did is not undone."
    transcript.warnings.append(warning("HISTORY_TRUNCATED", text, msg_id=history.msgs[-1].id))
    return Opening(history, transcript)


def opening_of(job: Job, stored: Stored) -> Opening:
    if job.pickup is None:
        return check_history(job.task.action, stored)
    history = stored.history
    if job.pickup.restart:
        history = cut_for_rerun(history, Target(msg_id=job.pickup.audit.input_msg_id))
    return Opening(history, Transcript(history))


def quoted(result: Result, about: str = "") -> str:
    """One task's answer, for another task to read."""
    artifacts = "".join(f"\n<artifact>{path}</artifact>" for path in result.artifacts)
    label = f"input={codec.compact(about)}" if about else f"task={codec.compact(result.name)}"
    return f"<result {label}>\n{result.answer_text}{artifacts}\n</result>\n\n"


def briefing(job: Job) -> str:
    """The answers of the tasks that this one needs, apart from those in its own session."""
    return "".join(
        quoted(result._replace(name=needed.task.alias or result.name))
        for needed in job.needs
        if (result := needed.result) and result.sessionid != job.session_id
    )
