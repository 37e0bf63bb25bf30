"""Asks a message's sender in their chat whether a tool may run."""

import time

from batchcode import codec
from batchcode.channels.outbox import DELIVERED, FAILED, Outbox
from batchcode.gateway.chat_state import ChatState
from batchcode.gateway.inbox import Received
from batchcode.tasks.events import ConfirmationWanted, Verdict


class Question:
    """Waits for one answer. Silence is a no, and a yes holds for this one call."""

    def __init__(self, chat: ChatState, asker: Received, wanted: ConfirmationWanted) -> None:
        self._chat, self._asker, self._wanted = chat, asker, wanted
        seconds = chat.services.confirm_seconds
        how = f"Reply yes, or no and why{', and mention me' * asker.message.is_group}. {seconds:g} s of silence is a no."
        text = f"May I run {wanted.tool}?\n\n{codec.visible(wanted.detail)}\n\n{how}"
        self._part, self.due = f"?{time.time_ns()}", time.monotonic() + seconds
        self._too_early = set(chat.waiting[:])  # a yes must come after what it is a yes to
        self._id = chat.say(asker.reply(text, self._part)._replace(about="question", seconds=seconds)).id

    def settle(self) -> bool:
        """Gives the run its answer if there is one by now, and returns whether there was."""
        waiting, delivery = self._chat.waiting[:], Outbox(self._chat.services.home).find(self._id)
        is_out = delivery and (delivery.state == DELIVERED or delivery.in_doubt_since is not None)
        for each in waiting:
            if not is_out:
                self._too_early.add(each)
            elif each not in self._too_early and each.is_plain_text and self._is_of_the_asker(each):
                self._chat.finish(each)
                verdict = Verdict.typed(each.message.text) or Verdict(False, each.message.text)
                self._wanted.answer(verdict._replace(is_lasting=False))
                return True
        if time.monotonic() < self.due and not (delivery and delivery.state == FAILED):
            return False
        self._chat.say(
            self._asker.reply(f"No answer came, so {self._wanted.tool} was not run.", f"{self._part}.")
        )
        self._wanted.answer(Verdict(False, "They did not answer in time."))
        return True

    def _is_of_the_asker(self, received: Received) -> bool:
        return received.message.sender == self._asker.message.sender
