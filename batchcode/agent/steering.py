"""Puts the messages that were sent to a running agent into its history, between its steps."""

from collections.abc import Iterable

from batchcode.agent.run_log import RunLog
from batchcode.context.compile import SENT
from batchcode.failure import warning
from batchcode.store.audit import Audit
from batchcode.store.inbox import SentMessage

_UNREAD = "It ended before it read a message that it was sent. The session's next run gets that message."
_NOT_REVISED = "This answer is from before a later message to the model, which submitted no other."


def add_leftovers(log: RunLog) -> None:
    """Adds what an earlier run was sent and did not read, which belongs ahead of a new input."""
    if (inbox := log.recorder.inbox) and not inbox.is_empty():
        _add(log, (each for each in inbox.messages() if not each.is_early))


def deliver(log: RunLog) -> bool:
    """Adds the messages that have come, and returns whether there were any."""
    if not (inbox := log.recorder.inbox) or inbox.is_empty():
        return False
    with inbox.taken() as messages:
        return _add(log, messages)


def may_end(log: RunLog) -> bool:
    """Stops taking messages and returns True, unless one has come at the last moment."""
    while inbox := log.recorder.inbox:
        log.recorder.take_messages(False)
        if inbox.is_empty():
            break
        log.recorder.take_messages(True)
        if deliver(log):
            return False
    return True


def warn_of_unread(log: RunLog) -> None:
    if inbox := log.recorder.inbox:
        log.recorder.take_messages(False)
        if not inbox.is_empty():
            log.audit.note(warning("MESSAGE_UNREAD", _UNREAD))


def settle_outdated_answer(audit: Audit, is_a_submission: bool) -> None:
    """Deals with an answer from before a message. A submission stands, as the model was asked for another."""
    if is_a_submission:
        audit.submitted = True
        audit.note(warning("ANSWER_NOT_REVISED", _NOT_REVISED))
    else:
        audit.answer_evt = None


def _add(log: RunLog, messages: Iterable[SentMessage]) -> bool:
    # A kill may have come between recording a message and taking it out of the inbox.
    msgs = (*log.history.msgs, *(turn.msg for turn in log.turns))
    known = {msg.extra.get("native", {}).get(SENT) for msg in msgs}
    new = [each for each in messages if each.id not in known]
    for message in new:
        log.audit.submitted = False  # an answer from before the message does not answer it
        log.audit.reminders = 0
        log.add_remark(message.text, {SENT: message.id}, message.time)
    return bool(new)
