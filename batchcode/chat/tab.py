"""Holds the state of one session in the chat, and updates it with that session's news."""

from batchcode.chat.editor import Editor
from batchcode.chat.messages import Described, Effect, News, Notice, TurnEnded, Undelivered
from batchcode.chat.transcript import Transcript
from batchcode.context.exchange import Usage
from batchcode.failure import Diagnostic
from batchcode.tasks.events import ConfirmationWanted, Progress, StepRecorded, TextArrived, Verdict
from batchcode.tasks.steering import QUEUED, RUNNING, SessionView

_LATE = "That came too late to steer the run, so it is the next message."


class Tab:
    """Stands for a session that is open, whether this chat runs its agent, another process does, or none."""

    def __init__(self, number: int, history: list[str]) -> None:
        self.number, self.described = number, Described("", "", 0)
        self.transcript, self.editor = Transcript(), Editor(history)
        self.top: int | None = None  # the first line in view, if it does not follow the end
        self.status, self.doing = "inactive", ""
        self.is_own_turn = False
        self.prompt = ""  # of a turn that has yet to record it
        self.reply = ""  # that is arriving
        self.steers: list[str] = []  # sent, and not read yet
        self.follow_ups: list[str] = []
        self._late = 0  # how many of those were meant to steer
        self.question: ConfirmationWanted | None = None
        self.answer = Editor()  # to the question
        self.usage = self._usage_before = Usage()
        self.context_tokens = 0

    @property
    def is_busy(self) -> bool:
        return self.status in (RUNNING, QUEUED)

    @property
    def unsent(self) -> list[str]:
        return list(filter(str.strip, (self.prompt, *self.follow_ups, self.editor.text)))

    @property
    def is_answering(self) -> bool:
        """A question waits for a message that is being typed, or the end of that could pass for a yes."""
        return self.question is not None and bool(self.answer.text or not self.editor.text)

    def note(self, text: str, kind: str = "notice") -> None:
        self.transcript.note(Notice(text, kind))

    def begin(self, effect: Effect) -> list[Effect]:
        """Starts a turn of this chat's own."""
        self.status, self.is_own_turn, self._usage_before = RUNNING, True, self.usage
        self.prompt = effect.text if effect.kind == "start" else ""
        self.doing = "compacting" if effect.kind == "compact" else ""
        return [effect]

    def submit(self, text: str, is_follow_up: bool) -> list[Effect]:
        self.top = None
        if not self.is_busy:
            return self.begin(Effect("start", self.number, text))
        (self.follow_ups if is_follow_up else self.steers).append(text)
        return [] if is_follow_up else [Effect("send", self.number, text)]

    def decide(self, verdict: Verdict) -> list[Effect]:
        assert self.question
        if verdict.is_yes:
            self.note(f"Allowed {self.question.tool}{' for this session' if verdict.is_lasting else ''}.")
        self.question, self.top = None, None
        return [Effect("answer", self.number, verdict=verdict)]

    def stop(self) -> list[Effect]:
        self._unqueue()
        self.doing, self.question = "stopping", None
        return [Effect("stop", self.number)]

    def update(self, news: News) -> list[Effect]:
        match news:
            case TextArrived(offset=offset, text=text):
                self.reply = self.reply[:offset] + text
            case StepRecorded():
                self._add_step(news)
            case Progress(oldest=(activity, *_)) if self.doing != "stopping":
                self.doing = f"{activity.doing} {activity.seconds:.0f}s"
            case ConfirmationWanted() if self.doing != "stopping":
                self.question, self.answer, self.top = news, Editor(), None
            case Described():
                self.described = news
            case Notice():
                self.transcript.note(news)
            case SessionView() if not self.is_own_turn:
                return self._take_view(news)
            case TurnEnded():
                return self._end_turn(news)
            case Undelivered():
                self._take_back(*news)
        return []

    def _add_step(self, recorded: StepRecorded) -> None:
        self.reply, self.usage = "", self._usage_before.plus(recorded.usage)
        self.context_tokens = recorded.context_tokens or self.context_tokens
        for step in self.transcript.add(recorded.turn):
            if step.kind == "input":
                self.prompt = ""
            elif step.kind == "message" and step.text in self.steers:
                self.steers.remove(step.text)

    def _take_view(self, view: SessionView) -> list[Effect]:
        was_busy, is_first = self.is_busy, not self.transcript.turns
        self.transcript = self.transcript.continued_as(list(view.history.turns()))
        self.status, self.usage, self.steers = view.status, view.usage, list(view.unread)
        self.context_tokens = view.context_tokens or self.context_tokens
        if is_first:
            history = self.editor.history
            history[:0] = [step.text for step in self.transcript.said() if step.text not in history]
        if view.error and (was_busy or is_first):
            self.transcript.note(Notice.of(view.error))
        return self._go_on() if was_busy and not view.is_live else []

    def _end_turn(self, ended: TurnEnded) -> list[Effect]:
        self.status, self.is_own_turn = ended.status, False
        for problem in ended.problems:
            self.transcript.note(Notice.of(problem))
        if self.prompt and ended.status != "completed":  # it was never recorded
            self.follow_ups.insert(0, self.prompt)
        self.prompt, self.reply, self.steers, self.question = "", "", [], None
        return self._go_on()

    def _go_on(self) -> list[Effect]:
        """Starts the next follow-up, unless the run that it follows has not completed."""
        self.doing, self._late = "", 0
        if self.status != "completed":
            self._unqueue()
        return self.begin(Effect("start", self.number, self.follow_ups.pop(0))) if self.follow_ups else []

    def _take_back(self, text: str, problem: Diagnostic | None) -> None:
        if text in self.steers:
            self.steers.remove(text)
        if problem and problem.code == "TOO_LATE" and self.is_own_turn:
            self.note(_LATE)
            self.follow_ups.insert(self._late, text)  # ahead of what was meant for later
            self._late += 1
            return
        if problem:
            self.transcript.note(Notice.of(problem))
        self._give_back(text)

    def _give_back(self, *texts: str) -> None:
        """Puts these texts into the editor, ahead of what it has."""
        if any(texts):
            self.editor.set("\n\n".join(filter(None, (*texts, self.editor.text))))

    def _unqueue(self) -> None:
        self._give_back(*self.follow_ups)
        self.follow_ups = []
