"""Runs the agent for a chat's oldest message, and deals with the messages that come meanwhile.

Every step can be repeated after a kill. The oldest message is forgotten last, so until then a restart comes back here.
"""

import io
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

from batchcode import codec
from batchcode.api.conversation import warnings_of
from batchcode.api.handle import Handle
from batchcode.api.remote_chat import Exchanges, RemoteChat, TurnRecord, steer
from batchcode.channels.outbox import Outbox, id_for
from batchcode.failure import Diagnostic, Failure, cancelled, interrupted
from batchcode.gateway.chat_state import ChatState
from batchcode.gateway.commands import AT_ONCE, answer_command
from batchcode.gateway.inbox import Received
from batchcode.gateway.question import Question
from batchcode.plugins import ChannelError, IncomingFile
from batchcode.tasks.attachment import Attachment
from batchcode.tasks.events import ConfirmationWanted, Event, StepRecorded
from batchcode.tasks.result import Outcome, Result

_WITHOUT_WORDS = "(Sent without a comment.)"
_SETTINGS_CHANGED = "The operator has changed my settings, so this is a new session."
_CANNOT_GO_ON = (
    "I was stopped midway, and my settings or this session have changed since. Some of it may be done."
)
_IF_IT_LASTS = "If it fails again, /new starts a new session."
_DOWNLOAD_PAUSES = (1, 4, 15)
_LOOK_SECONDS = 0.25


class Turn:
    """Answers one message that is for the model."""

    def __init__(self, chat: ChatState, head: Received) -> None:
        self._chat, self._head, self._services, self._home = chat, head, chat.services, chat.services.home
        self._record = TurnRecord(self._home, head.key)
        self._session, self._offered = "", set[Received]()
        self._events: deque[Event] = deque()
        self._question: Question | None = None
        self.was_stopped = False

    def run(self) -> None:
        """Returns with the message answered, unless the gateway is stopping."""
        result, is_answered = None, Outbox(self._home).find(id_for(self._chat.target, self._head.key))
        try:
            if not is_answered:
                result = self._record.result() or self._follow(self._admit())
        except Failure as failure:
            result = Result(0, "", None).failed(failure)
        if result and result.status == "interrupted" and self._services.stopping.is_set():
            return
        self.was_stopped &= result is not None and result.status == "interrupted"
        if result:
            self._log(result)
        while True:
            try:
                return self._end(result)
            except (Failure, OSError) as error:  # the result is paid for, so only this is repeated
                if not self._chat.pause_after(error):
                    return

    def _admit(self) -> Handle[Outcome]:
        head, remote = self._head, RemoteChat(self._services.access(), self._chat.target.key)
        link = self._chat.link()
        is_outdated = bool(link and not remote.may_continue(link.session, link.reach))
        is_denied = self._record.has_begun and head in self._chat.denied(start=0)
        if is_denied or (self._record.has_run() and (is_outdated or not self._record.is_intact())):
            raise Failure("INTERRUPTED", _CANNOT_GO_ON, "Send it again if you still want it.")
        if is_outdated:
            self._chat.say(head.reply(_SETTINGS_CHANGED, "!"))
            self._record.forget()
            link = None
        self._session = link.session if link else self._chat.open_session(head, remote.reach)
        if self._record.has_begun:
            return remote.resume(self._record, self._session)
        attachments = list(map(self._attachment, head.message.files))
        return remote.admit(self._record, self._session, head.message.text or _WITHOUT_WORDS, attachments)

    def _attachment(self, file: IncomingFile) -> Attachment:
        name, pauses = codec.one_line(codec.well_formed(file.name), 200), iter(_DOWNLOAD_PAUSES)
        while True:
            try:
                content = self._services.channels.get(self._head.channel).download(file)
                return self._services.access().read_sent(name, io.BytesIO(content))
            except ChannelError as error:
                if error.is_final or not (pause := next(pauses, 0)):
                    cause = f"{name} could not be downloaded. {error}"
                    raise Failure("DOWNLOAD_FAILED", cause, "Send it again, or a smaller one.") from None
            if self._services.stopping.wait(pause):
                raise interrupted()

    def _follow(self, handle: Handle[Outcome]) -> Result:
        with handle:
            self._heed_stops(handle)
            handle.listen(self._note, self._chat.changed.set)
            while not handle.has_ended:
                self._chat.changed.clear()
                self._heed_stops(handle)
                try:
                    self._look()
                except (Failure, OSError) as error:  # which is no reason to give up the run
                    self._wait_out(error)
                if not handle.has_ended:
                    self._chat.changed.wait(_LOOK_SECONDS)
        return handle.outcome().results[0]

    def _wait_out(self, error: Exception) -> None:
        """Silence after a question stays a no, however long the error lasts."""
        self._chat.pause_after(error)
        if self._question and self._question.is_overdue:
            self._question.give_up()
            self._question = None

    def _note(self, event: Event) -> None:
        if isinstance(event, ConfirmationWanted) or (isinstance(event, StepRecorded) and self._offered):
            self._events.append(event)
            self._chat.changed.set()

    def _heed_stops(self, handle: Handle[Outcome]) -> None:
        if self._services.stopping.is_set():
            handle.cancel(interrupted())
        elif self._chat.stop_request:
            self.was_stopped = True
            handle.cancel(cancelled("run"))

    def _look(self) -> None:
        if denied := self._chat.denied(start=1):
            self._record.take_back([each.key for each in denied])
            for each in denied:
                self._chat.finish(each)
        while self._events:
            if isinstance(event := self._events[0], ConfirmationWanted):
                self._question = Question(self._chat, self._head, event)
            else:
                self._pass_on(self._record.exchanges())
            self._events.popleft()
        commands = [each for each in self._chat.waiting[1:] if each.command in AT_ONCE]
        if self._question and self._question.settle():
            self._question = None
        for each in () if self._question or self.was_stopped else self._steering():
            if not steer(self._home, self._session, each.key, each.message.text):
                break
            self._offered.add(each)
        for each in commands:
            answer_command(self._chat, each, is_running=True)

    def _steering(self) -> Iterator[Received]:
        """Yields the messages to offer the run. One with files needs a turn of its own, and holds up those after it."""
        later = (each for each in self._chat.waiting[1:] if each.command not in AT_ONCE)
        ahead = takewhile(lambda each: each.is_plain_text, later)
        return (each for each in ahead if each not in self._offered)

    def _pass_on(self, exchanges: Exchanges) -> None:
        """Sends the replies that a later message has overtaken."""
        for msg_id, text in exchanges.replies:
            self._chat.say(self._head.reply(text, f"#{msg_id}"))

    def _end(self, result: Result | None) -> None:
        later, exchanges = self._chat.waiting[1:], Exchanges()
        if later or self._offered:
            with suppress(Failure):  # a damaged session is reported by the turn of each of them
                self._record.take_back([each.key for each in later])
                exchanges = self._record.exchanges()
        self._pass_on(exchanges)
        if result and not self.was_stopped:
            self._chat.say(self._head.reply(_reply_for(result)))
        for each in later:
            if each.key in exchanges.read_ids:
                self._chat.finish(each)
        self._chat.finish(self._head, keeps_record=bool(result and result.is_unsaved))

    def _log(self, result: Result) -> None:
        where = (("chat", self._chat.target.label), ("session", result.name or "none"))
        done = Diagnostic(
            "info", "TURN_ENDED", f"{result.status}, {result.usage.total} tokens, {result.elapsed:.1f}s"
        )
        for each in (*warnings_of(result), result.error or done):
            self._services.log(each._replace(where=where))


def _reply_for(result: Result) -> str:
    notes = [f"({each.text})" for each in result.omissions]
    error = f"That failed. {result.error.code}: {result.error.text}" if result.error else ""
    answer = result.answer_text if result.has_whole_answer else ""
    # The history keeps what the model has refused, such as a picture, and a chat cannot edit it.
    is_refused = result.error is not None and result.error.code == "API_HTTP_ERROR"
    hint = _IF_IT_LASTS if is_refused or result.has_overflowed else ""
    return "\n\n".join(filter(None, (answer, *notes, error, hint)))
