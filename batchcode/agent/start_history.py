"""Works out the history that a run starts from: its action may cut, edit or clear the stored one."""

from typing import NamedTuple

from batchcode import codec
from batchcode.agent.spec import RunSpec
from batchcode.context.attachments import ReadAttachment
from batchcode.context.compile import SENT, Transcript
from batchcode.context.edits import Target, cleared, cut_for_rerun, edit_evt
from batchcode.context.history import History
from batchcode.failure import warning
from batchcode.tasks.task import Action, Chore, Rerun


class Start(NamedTuple):
    """Holds a history and its compiled messages."""

    history: History
    transcript: Transcript


def start_for(action: Action, stored: History, read: ReadAttachment | None = None) -> Start:
    """Raises what would stop the action, and writes nothing."""
    history = stored
    if isinstance(action, Chore) and action.job == "clear":
        history = cleared(history)
    if not isinstance(action, Rerun):
        return Start(history, Transcript(history, read))
    if action.evt_id is not None and action.content is not None:
        edit = edit_evt(history, action.evt_id, action.content, codec.timestamp(), drop_suffix=True)
        history = edit.history
    history = cut_for_rerun(history, action.target)
    transcript = Transcript(history, read)
    dropped = len(stored.events) - len(history.events)
    text = f"The {dropped} evts after this input are discarded; what their tools did is not undone."
    transcript.warnings.append(warning("HISTORY_TRUNCATED", text, msg_id=history.msgs[-1].id))
    return Start(history, transcript)


def start_of(spec: RunSpec, history: History, read: ReadAttachment) -> Start:
    if spec.checkpoint is None:
        return start_for(spec.action, history, read)
    if spec.checkpoint.restart:
        # The messages that it was sent must stay, so it goes back only as far as the last of them.
        start = spec.checkpoint.audit.input_msg_id
        sent = (msg.id for msg in history.msgs if msg.id > start and SENT in msg.extra.get("native", ()))
        history = cut_for_rerun(history, Target(msg_id=max(sent, default=start)))
    return Start(history, Transcript(history, read))
