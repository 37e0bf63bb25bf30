"""Fits a run's requests into its model's context. It is loaded only once a run has a limit to keep."""

from collections.abc import Sequence

from batchcode import codec
from batchcode.context.compaction import STUB_FROM, SUMMARISE_FROM, Compaction, Frame, Marks, Summariser
from batchcode.context.compile import Message
from batchcode.context.exchange import Request
from batchcode.context.shrink import readable, size_of
from batchcode.context.tokens import estimate
from batchcode.failure import Failure
from batchcode.settings.table import Settings
from batchcode.store.compaction import Saved
from batchcode.tasks.preview import Explanation
from batchcode.tools import recall

_PLAUSIBLE = (0.5, 4.0)  # a ratio beyond these is a server that counts wrongly
_RECHECK = 0.02  # of the budget: the growth after which marks that stayed put are tried again


def last_input_of(messages: Sequence[Message]) -> int:
    """Returns the position of the user's last input, or -1."""
    return next((at for at in range(len(messages) - 1, -1, -1) if messages[at].is_request), -1)


class TokenWindow:
    """Tracks the size of one run's requests, and compacts their history to keep them within the budget."""

    def __init__(self, settings: Settings, saved: Saved | None, messages: Sequence[Message], known: int = 0):
        """`known` is the input size that the endpoint has named to another run."""
        self._settings, self._request, saved = settings, last_input_of(messages), saved or Saved()
        same_model = saved.model == settings.model
        self.ratio = saved.ratio if same_model else 1.0
        self.learnt = known or (saved.learnt if same_model and not settings.context_window else 0)
        outgrown = saved.budget and not 0 < self.budget <= saved.budget * 1.25
        self.marks, self._made_for = (Marks(), 0) if outgrown else (saved.marks, saved.budget)
        self.hides = self.marks != Marks()
        self._messages: Sequence[Message] = ()
        self._view: list[Message] = []
        self._seen = self._size = self._fixed = self._checked = 0
        self._accepted = self._reported = 0  # our estimate and the provider's count of the last request taken
        self._trusts_usage = True
        self._refused = self._guessed = False  # the last request; `learnt`, from that refusal

    @property
    def budget(self) -> int:
        """Returns the most input that a request may have, in the provider's tokens; 0 if there is no limit."""
        limits = self._input_of(self._settings.context_window), self._settings.limit_tokens, self.learnt
        return min(filter(None, limits), default=0)

    def _input_of(self, window: int) -> int:
        """Returns the room for input in a window that must also hold the reply."""
        return window - min(self._settings.max_output_tokens or min(window // 10, 8192), window // 2)

    @property
    def tokens(self) -> int:
        """Returns the estimated size of the last request."""
        return round((self._fixed + self._size) * self.ratio)

    def saved(self) -> Saved:
        return Saved(self.marks, self._made_for, self._settings.model, self.learnt, round(self.ratio, 3))

    def fit(self, whole: Request, summariser: Summariser) -> Request:
        """Returns the request to send. `whole` has no recall tool, and only ever grows at its end."""
        self.follow(whole)
        budget, size = self.budget, self.tokens
        stub_from = max(STUB_FROM * budget, self._checked + _RECHECK * budget)
        due = size >= min(stub_from, SUMMARISE_FROM * budget)
        if budget and due and (size > budget or len(whole.messages) > 1):
            compaction = self._compaction(whole, budget, summariser)
            try:
                self._move(compaction.fit(), budget, whole)
            except Failure as failure:
                if failure.code != "CONTEXT_OVERFLOW":
                    raise
                if self.learnt and not self._refused:  # it may be a guess or stale: the provider decides
                    self.learnt = 0
                    return self.fit(whole, summariser)
                if size > budget:  # else it fits, without the recall tool
                    raise
            self._checked = self.tokens
        return Request(whole.system, (*whole.tools, recall.SPEC) if self.hides else whole.tools, self._view)

    def summarise_all(self, whole: Request, summariser: Summariser) -> None:
        self.follow(whole)
        compaction = self._compaction(whole, self.budget or max(2 * self.tokens, 8000), summariser)
        self._move(compaction.summarise_all(), 0, whole)

    def _compaction(self, whole: Request, budget: int, summariser: Summariser) -> Compaction:
        fixed = _fixed_tokens(whole._replace(tools=(*whole.tools, recall.SPEC)))
        frame = Frame(whole.messages, self._request, fixed, budget, self.ratio)
        return Compaction(frame, self.marks, summariser)

    def follow(self, whole: Request) -> None:
        if self._seen:
            fresh = list(whole.messages[self._seen :])
        else:
            fresh, self._view, self._size = self.marks.view(whole.messages), [], 0
            tools = (*whole.tools, recall.SPEC) if self.hides else whole.tools
            self._fixed = _fixed_tokens(whole._replace(tools=tools))
        self._view += fresh
        self._size += sum(map(size_of, fresh))
        self._messages, self._seen = whole.messages, len(whole.messages)

    def _move(self, marks: Marks, budget: int, whole: Request) -> None:
        if marks != self.marks and any(marks.hidden(whole.messages)):
            self.marks, self._made_for, self.hides, self._seen = marks, budget, True, 0
            self.follow(whole)

    def correct(self, reported: int) -> None:
        """Corrects the estimates by the provider's count of the last request."""
        size, before = self._fixed + self._size, self.ratio
        if reported and reported == self._reported and size > self._accepted and self._trusts_usage:
            self._trusts_usage, self.ratio = False, 1.0  # a constant, or a server that silently truncates
        if self._trusts_usage and _PLAUSIBLE[0] <= reported / size <= _PLAUSIBLE[1]:
            self.ratio = reported / size
        if self._guessed:
            self.learnt = round(self.learnt * self.ratio / before)
        self._accepted, self._reported, self._refused, self._guessed = size, reported, False, False

    def overflowed(self, whole: Request, window: int, counted: int, reply: int) -> bool:
        """Lowers the budget after the provider refused the last request, whatever sizes it gave.

        Returns whether the new budget follows from them, and so holds for other sessions too.
        """
        self.follow(whole)
        if counted:
            self.ratio = counted / (self._fixed + self._size)
        stated = min(self._input_of(window), window - reply if reply < window else window)
        self._refused, self._guessed = True, not 0 < stated < self.tokens
        if not self._guessed:
            self.learnt = stated
            return True
        # Only the history can give way, so a large request is not ruled out by a guess.
        kept = self._fixed + (size_of(whole.messages[self._request]) if self._request >= 0 else 0)
        self.learnt = max(1, int((kept + (self._fixed + self._size - kept) * 0.7) * self.ratio) - 1)
        return False

    def explain(self, request: Request) -> Explanation:
        """Explains the request that `fit` gave last."""
        marks, messages = self.marks, self._messages
        summary = sum(map(size_of, marks.summary_message(messages)))
        asked = size_of(messages[self._request]) if self._request >= 0 else 0
        system = estimate(request.system)
        parts = {"system": system, "tools": self._fixed - system, "summary": summary, "request": asked}
        parts["history"] = self._size - summary - asked
        covered = {message.events[0].id for message in messages[: marks.summarised]}
        hidden: dict[str, list[int]] = {"summarised": [], "shortened": []}
        for message in marks.hidden(messages):
            how = "summarised" if message.events[0].id in covered else "shortened"
            hidden[how] += (event.id for event in message.events)
        tokens = {name: round(size * self.ratio) for name, size in parts.items()}
        once = {how: list(dict.fromkeys(ids)) for how, ids in hidden.items()}  # notes share their input's ID
        return Explanation(self.budget, self.tokens, tokens, once)

    def texts(self, only_hidden: bool) -> dict[int, str]:
        """Returns the evts' texts for the recall tool, whose search leaves out its own calls and results."""
        texts: dict[int, str] = {}
        for event in (event for message in self._messages for event in message.events):
            # An input's background notes have no evt of their own: they come first under its ID.
            texts[event.id] = "\n\n".join(filter(None, (texts.get(event.id), readable(event))))
        if not only_hidden:
            return texts
        calls = (call for message in self._messages for call in message.calls)
        own = {call.event.id: call.id for call in calls if call.name == recall.SPEC.name}
        results = (each for each in self._messages if each.call_id in own.values())
        recalled = (each for each in results if (each.text or "").startswith(('{"matches"', '{"evt_id"')))
        skipped = {*own, *(event.id for each in recalled for event in each.events)}
        hidden = (event.id for message in self.marks.hidden(self._messages) for event in message.events)
        return {key: texts[key] for key in hidden if key not in skipped}


def _fixed_tokens(request: Request) -> int:
    return estimate(request.system) + sum(estimate(codec.compact(spec)) + 20 for spec in request.tools) + 20
