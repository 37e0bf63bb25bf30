"""Acts on the session behind one tab: runs its turns, steers and stops its agent, and watches its files."""

import os
import re
import threading
from collections.abc import Callable
from functools import partial

from batchcode.api import steering
from batchcode.api.attachments import AttachmentReader
from batchcode.api.conversation import Conversation, warnings_of
from batchcode.api.watching import SessionWatcher
from batchcode.chat.commands import SKILL
from batchcode.chat.mentions import mentioned
from batchcode.chat.messages import Described, ForTab, News, Notice, TurnEnded, Undelivered
from batchcode.chat.worker import Worker
from batchcode.documents.text import Encoding
from batchcode.failure import Diagnostic, Failure, as_failure
from batchcode.settings.profiles import Change
from batchcode.tasks.events import ConfirmationWanted, Event, Verdict
from batchcode.tasks.options import Options
from batchcode.tasks.parse import TaskParser
from batchcode.tasks.steering import SessionView
from batchcode.tasks.task import Chore, Rerun, Task


def _compacted(report: str) -> str:
    if sizes := re.findall(r"[0-9]+", report):
        return f"The context had about {sizes[0]} tokens, and now has {sizes[1]}."
    return "There is nothing to compact."


class OpenSession:
    """Stands behind one tab. Its methods run on the worker's thread, and give what takes long a thread of its own."""

    def __init__(self, number: int, conversation: Conversation, worker: Worker, encoding: Encoding) -> None:
        self.number, self.conversation, self._worker, self._encoding = number, conversation, worker, encoding
        self._is_own_turn = False
        self.turn: threading.Thread | None = None  # that follows this chat's last turn in it
        self._question: ConfirmationWanted | None = None
        self._sent: list[str] = []  # the IDs of steering messages
        self._watcher: SessionWatcher | None = None
        self._seen: SessionView | Failure | None = None

    @property
    def folder(self) -> str:
        """Returns where its relative paths start."""
        workdir = self.conversation.settings().workdir
        return self.conversation.home.resolve(workdir) if workdir else os.getcwd()

    def described(self) -> Described:
        ref, settings = self.conversation.ref, self.conversation.settings()
        return Described(ref.name if ref else "", settings.model, settings.context_budget)

    def post(self, news: News) -> None:
        self._worker.post(ForTab(self.number, news))

    def start(self, text: str) -> None:
        self._begin(partial(self._task_of, text))

    def rerun(self, msg_id: int) -> None:
        self._begin(lambda: Task(Rerun(msg_id=msg_id)))

    def compact(self) -> None:
        self._begin(lambda: Task(Chore("compact")))

    def _task_of(self, text: str) -> Task:
        found = dict(mentioned(text, folder := self.folder))
        for path in (path for path, is_file in found.items() if not is_file):
            self.post(Notice(f"@{path} is no file, so nothing is attached for it.", "warning"))
        parser = TaskParser(Change(), AttachmentReader(self._encoding, folder).read)
        attach = [path for path, is_file in found.items() if is_file]
        if text.startswith(SKILL):
            name, rest = [*text.removeprefix(SKILL).split(None, 1), "", ""][:2]
            attach.insert(0, self.conversation.skill_file(name))
            text = f"Follow the skill {name}.\n{rest}".rstrip()
        return parser.task({"content": text, "attach": attach})

    def _begin(self, make_task: Callable[[], Task]) -> None:
        try:
            self.conversation.checked()
            self.conversation.start(task := make_task(), Options(can_confirm=True))
        except Exception as error:
            return self._end(TurnEnded("failed", [as_failure(error).diagnostic()]))
        self._is_own_turn = True
        self.turn = self._worker.spawn(partial(self._follow, task))
        return self.post(self.described())

    def _follow(self, task: Task) -> None:
        try:
            result = self.conversation.follow(self._relay)
            if isinstance(task.action, Chore) and result.has_answer:
                self.post(Notice(_compacted(result.answer_text)))
            problems: list[Diagnostic] = [*warnings_of(result), *filter(None, [result.error])]
            ended = TurnEnded(result.status, [each for each in problems if each.code != "MESSAGE_UNREAD"])
        except Exception as error:
            ended = TurnEnded("failed", [as_failure(error).diagnostic()])
        self._worker.submit(partial(self._end, ended))

    def _relay(self, event: Event) -> None:
        if isinstance(event, ConfirmationWanted):
            self._question = event
        self.post(event)

    def _end(self, ended: TurnEnded) -> None:
        self._is_own_turn, self._seen = False, None
        self.post(ended)
        self._withdraw()

    def _withdraw(self) -> None:
        """Takes back this chat's messages that were not read, or a later run would get them unawares."""
        sent, self._sent, ref = self._sent, [], self.conversation.ref
        if sent and ref and (texts := steering.withdraw(self.conversation.home, ref.id, sent)):
            self.post(Undelivered("\n\n".join(texts)))

    def send(self, text: str) -> None:
        try:
            if any(is_file for _, is_file in mentioned(text, self.folder)):
                raise Failure(
                    "INPUT_CONFLICT", "A steering message cannot have a file.", "Alt+Enter queues it."
                )
            if not (ref := self.conversation.ref):
                raise Failure("TOO_LATE", "The run could not begin.", "Send it again.")
            self._sent.append(steering.send(self.conversation.home, ref.id, text).message_id)
        except Exception as error:
            self.post(Undelivered(text, as_failure(error).diagnostic()))

    def answer(self, verdict: Verdict) -> None:
        if self._question:
            self._question.answer(verdict)

    def stop(self) -> None:
        if self._is_own_turn:
            self.conversation.stop()
        elif ref := self.conversation.ref:
            self._withdraw()
            self._worker.spawn(partial(steering.cancel, self.conversation.home, ref.id))

    def poll(self) -> None:
        """Posts the session if it has changed. A turn of this chat's own sends its steps by itself."""
        if self._is_own_turn or not (ref := self.conversation.ref):
            return
        try:
            self._watcher = self._watcher or SessionWatcher(self.conversation.home, ref.id)
            if (view := self._watcher.view()) is not self._seen:
                self._seen = view
                self.post(view)
        except (Failure, OSError) as error:
            if not isinstance(self._seen, Failure):
                self._seen = as_failure(error)
                self.post(Notice.of(self._seen.diagnostic()))
