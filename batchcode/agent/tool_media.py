"""Keeps from a run's history the media of a tool's result that its next request could not hold."""

from batchcode import codec
from batchcode.agent.attachments import Conversions
from batchcode.agent.media_limits import check_media
from batchcode.agent.run_log import RunLog
from batchcode.context.compile import Message
from batchcode.documents.blobs import Blobs
from batchcode.failure import Failure, warning
from batchcode.home import Home
from batchcode.tools.refusal import Refusal
from batchcode.tools.toolbox import Feedback, Toolbox


def with_media_checked(feedback: Feedback, log: RunLog, toolbox: Toolbox, home: Home) -> Feedback:
    """If the model cannot take the media, it is told so instead, and so is the user."""
    context, blobs = toolbox.context, Blobs(home)
    blobs.lend({each.blob: each.load for each in feedback.media})
    read = Conversions(blobs).reader(context.effective, context.deadline, log.audit.note)
    try:
        parts = (part for each in feedback.media for part in read(each.blob.reference(each.name, 0)))
        message = Message("tool", "", media=tuple((0, part) for part in parts if not isinstance(part, str)))
        check_media(context.effective, [*log.transcript.messages, message])
    except Failure as failure:
        context.deadline.check()
        if feedback.is_all_media:
            return toolbox.refused(Refusal(failure.code, failure.cause, failure.next_step))
        log.audit.note(warning("PICTURES_NOT_SENT", failure.message))
        return Feedback(codec.compact({**codec.parse(feedback.content), "not_shown": failure.cause}))
    return feedback
