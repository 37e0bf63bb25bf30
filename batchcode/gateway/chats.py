"""Gives each chat that has unanswered messages a thread, which answers them in order."""

import threading

from batchcode.api.remote_chat import TurnRecord
from batchcode.channels.config import config_of
from batchcode.channels.target import Target
from batchcode.failure import warning
from batchcode.gateway.chat_state import ChatState, Services
from batchcode.gateway.commands import answer_command, answer_stop
from batchcode.gateway.inbox import Received
from batchcode.gateway.turn import Turn
from batchcode.plugins import Incoming


class Chats:
    """Takes the messages of all channels."""

    def __init__(self, services: Services) -> None:
        self._services, self._changed = services, threading.Condition()
        self._active: dict[Target, ChatState] = {}

    @property
    def unanswered(self) -> int:
        return sum(len(chat.waiting) for chat in list(self._active.values()))

    def recover(self) -> None:
        """Takes up what the last gateway has left."""
        found, problems = self._services.inbox.recover()
        for problem in problems:
            self._services.log(problem)
        with self._changed:  # so that no chat begins before all of its messages are there
            for received in found:
                self._enqueue(received)

    def receive(self, channel: str, message: Incoming) -> None:
        """Returns once the message is on disk, or is known to need no answer."""
        if message.sender not in config_of(self._services.home, channel).allow:
            text = (
                "A message is ignored. `batchcode channels enable CHANNEL --allow=SENDER` admits its sender."
            )
            self._services.log(
                warning("SENDER_DENIED", text, channel=channel, sender=message.sender, chat=message.chat)
            )
        elif received := self._services.inbox.add(channel, message):
            with self._changed:
                self._enqueue(received)

    def _enqueue(self, received: Received) -> None:
        chat = self._active.setdefault(received.chat, ChatState(self._services, received.chat))
        chat.waiting.append(received)
        chat.changed.set()
        if not chat.has_thread:
            threading.Thread(target=self._serve, args=(chat,), daemon=True).start()
            chat.has_thread = True

    def _has_work(self, chat: ChatState) -> bool:
        with self._changed:
            if not (has_work := bool(chat.waiting) and not self._services.stopping.is_set()):
                del self._active[chat.target]
                self._changed.notify_all()
        return has_work

    def _serve(self, chat: ChatState) -> None:
        while self._has_work(chat):
            try:
                self._answer_oldest(chat)
            except Exception as error:
                chat.pause_after(error)

    def _answer_oldest(self, chat: ChatState) -> None:
        has_begun = TurnRecord(self._services.home, (head := chat.waiting[0]).key).has_begun
        if not has_begun and (denied := chat.denied(start=0)):
            for each in denied:
                chat.finish(each)
        elif not has_begun and (stop := chat.stop_request):
            answer_stop(chat, stop, has_stopped_a_run=False)
        elif head.command or not (head.message.text or head.message.files):
            answer_command(chat, head)
        else:
            (turn := Turn(chat, head)).run()
            if turn.was_stopped and head not in chat.waiting and (stop := chat.stop_request):
                answer_stop(chat, stop, has_stopped_a_run=True)

    def wait(self, seconds: float) -> None:
        """Once the gateway is stopping, waits for the turns to be saved."""
        with self._changed:
            for chat in self._active.values():
                chat.changed.set()
            self._changed.wait_for(lambda: not self._active, seconds)
