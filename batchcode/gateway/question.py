"""Asks a message's sender in their chat whether a tool may run."""

import time
from contextlib import suppress

from batchcode import codec
from batchcode.channels.outbox import DELIVERED, FAILED, Delivery, Outbox
from batchcode.failure import Failure
from batchcode.gateway.chat_state import ChatState
from batchcode.gateway.inbox import Received
from batchcode.tasks.events import ConfirmationWanted, Verdict

_TOO_EARLY = "That yes is from before my question, so it does not count. Please answer again."


class Question:
    """Waits for one answer. Silence is a no, and a yes holds for this one call, if it came after the question."""

    def __init__(self, chat: ChatState, asker: Received, wanted: ConfirmationWanted) -> None:
        self._chat, self._asker, self._wanted = chat, asker, wanted
        seconds, where = chat.services.confirm_seconds, ", and mention me" * asker.message.is_group
        how = f"Reply yes, or no and why{where}. {seconds:g} s of silence is a no."
        text = f"May I run {wanted.tool}?\n\n{codec.visible(wanted.detail)}\n\n{how}"
        self._part, self._due = f"?{time.time_ns()}", time.monotonic() + seconds
        self._passed_over = set(chat.waiting[:])
        # An answer can overtake the service's confirmation. So each is noted with the send that was under way.
        self._came_during: dict[Received, int] = {}
        self._id = chat.say(asker.reply(text, self._part)._replace(about="question", seconds=seconds)).id

    def settle(self) -> bool:
        """Gives the run its answer if there is one by now, and returns whether there was."""
        waiting, delivery = self._chat.waiting[:], Outbox(self._chat.services.home).find(self._id)
        if delivery and any(self._takes(each, delivery) for each in waiting if each not in self._passed_over):
            return True
        if not self.is_overdue and delivery and delivery.state != FAILED:
            return False
        self.give_up()
        return True

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= self._due

    def give_up(self) -> None:
        """Gives the run a no, even if the chat cannot be told."""
        self._wanted.answer(Verdict(False, "They did not answer in time."))
        text = f"No answer came, so {self._wanted.tool} was not run."
        with suppress(Failure, OSError):
            self._chat.say(self._asker.reply(text, f"{self._part}."))

    def _takes(self, received: Received, question: Delivery) -> bool:
        """Passes the message on as the answer, if it is that."""
        message, is_out = received.message, question.state == DELIVERED
        send = self._came_during.setdefault(received, question.attempts * (is_out or question.is_in_doubt))
        if not (is_out and received.is_plain_text and message.sender == self._asker.message.sender):
            return False
        verdict = Verdict.typed(message.text) or Verdict(False, message.text)
        # A service may deliver a message hours late, such as a yes to a question from before a restart.
        is_blind = send != question.attempts if verdict.is_yes else not send
        if is_blind or (message.written or float("inf")) < question.added:
            self._passed_over.add(received)
            if verdict.is_yes:
                self._chat.finish(received, _TOO_EARLY)
            return False
        self._chat.finish(received)
        self._wanted.answer(verdict._replace(is_lasting=False))
        return True
