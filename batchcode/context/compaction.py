"""Shortens the view of a history that a model is sent to a token budget; the history keeps every event.

Marks record how far the view is shortened. Until one moves, the view only grows at its end and the provider's
prompt cache keeps hitting, so a mark moves only when that frees many tokens or the view would not fit.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from batchcode.context.compile import Message
from batchcode.context.history import USER, Event
from batchcode.context.shrink import clipped, extract, shrunk, size_of
from batchcode.context.skills import holds_a_skill
from batchcode.context.tokens import estimate
from batchcode.failure import Failure

STUB_FROM, TRIM_FROM, SUMMARISE_FROM = 0.6, 0.8, 0.95  # shares of the budget that start each stage
# Shares of the room: the budget less the system prompt, the tools and the request.
_MIN_SAVING, _RECENT, _SUMMARY, _NEWEST, _SKILLS = 0.15, 0.25, 0.2, 0.55, 0.6
_TRIMMED_TOKENS = 60
_SUMMARY_TOKENS = 4000
_LEAST_ROOM = 150
_SUMMARY_HEAD = (
    "[Summary of the conversation up to evt {}, including any work on the request. recall has the details.]\n"
)


class Marks(NamedTuple):
    """Marks record up to which positions a list of messages is stubbed, trimmed and summarised."""

    stubbed: int = 0  # tool results before it are stubs
    trimmed: int = 0  # before it, reasoning is left out and long texts are cut
    spared: int = -1  # the request, which trimming leaves whole
    summarised: int = 0  # messages before it are replaced by the summary
    pinned: int = -1  # the request that is shown although the summary covers it
    summary: str = ""
    caps: Mapping[int, int] = {}  # token limits by position, for new messages that were too large to show
    skills: tuple[int, ...] = ()  # the positions of loaded skills, which stay whole and follow the summary

    def shown(self, position: int, message: Message) -> Message:
        if position in (self.spared, self.pinned, *self.skills):
            return message
        if position < self.stubbed and message.role == "tool":
            return shrunk(message, 0)
        if position < self.trimmed:
            return shrunk(message, min(_TRIMMED_TOKENS, self.caps.get(position, _TRIMMED_TOKENS)))
        return shrunk(message, self.caps[position]) if position in self.caps else message

    def view(self, messages: Sequence[Message]) -> list[Message]:
        rest = [self.shown(at, messages[at]) for at in range(self.summarised, len(messages))]
        pinned = [messages[self.pinned]] if 0 <= self.pinned < self.summarised else []
        return [*self.summary_message(messages), *pinned, *rest]

    def summary_message(self, messages: Sequence[Message]) -> list[Message]:
        if not self.summary:
            return []
        text = _SUMMARY_HEAD.format(messages[self.summarised - 1].events[-1].id) + self.summary
        kept = (messages[at] for at in self.skills if at < self.summarised and at != self.pinned)
        text += "".join(f"\n\n[A skill that was loaded then]\n{each.text}" for each in kept)
        return [Message("user", text, events=(Event(0, "", USER, text),))]

    def hidden(self, messages: Sequence[Message]) -> Iterator[Message]:
        """Yields the messages that the view leaves out or shortens."""
        for position, message in enumerate(messages):
            is_summarised = position < self.summarised and position != self.pinned
            if is_summarised or self.shown(position, message) is not message:
                yield message


class Frame(NamedTuple):
    """A Frame holds the input to a compaction: the messages, the current request and the token budget."""

    messages: Sequence[Message]
    request: int  # the position of the message that is kept word for word; -1 if there is none
    fixed: int  # the tokens of the system prompt and the tools
    budget: int  # in the provider's tokens, unlike the other sizes here
    ratio: float = 1.0  # the provider's token count divided by our estimate


# Takes the text to summarise and a token limit. Returns the summary, or "" if it fails.
Summariser = Callable[[str, int], str]


def _skills_within(frame: Frame, tokens: float) -> dict[int, int]:
    """Returns the sizes of the loaded skills by position: the newest that fit, and each text once."""
    sizes, texts = dict[int, int](), set[str | None]()
    for position, message in reversed(list(enumerate(frame.messages))):
        if position != frame.request and holds_a_skill(message) and message.text not in texts:
            texts.add(message.text)
            if (size := size_of(message) + 4) <= tokens - sum(sizes.values()):
                sizes[position] = size
    return sizes


class Compaction:
    """A Compaction moves the marks forward until the view of the messages fits the token budget."""

    def __init__(self, frame: Frame, marks: Marks, summariser: Summariser) -> None:
        self._frame, self._messages, self._summariser = frame, frame.messages, summariser
        self._base = frame.fixed + (size_of(frame.messages[frame.request]) if frame.request >= 0 else 0)
        self._budget = int(frame.budget / frame.ratio)
        skills = _skills_within(frame, _SKILLS * (self._budget - self._base))
        self.marks = marks._replace(skills=tuple(sorted(skills)))
        self._base += sum(skills.values())
        self._room = self._budget - self._base
        # A call and its results are one group, and no mark falls inside a group.
        self._groups = [position for position, message in enumerate(frame.messages) if message.role != "tool"]

    def size(self, marks: Marks | None = None) -> int:
        return self._frame.fixed + sum(map(size_of, (marks or self.marks).view(self._messages)))

    def _threshold(self, share: float) -> float:
        """Returns the size that starts a stage, raised so that a large request does not always exceed it."""
        return max(share * self._budget, self._base + 0.9 * share * self._room)

    def fit(self) -> Marks:
        """Returns marks whose view is within the budget, or raises CONTEXT_OVERFLOW."""
        if self._room < 0:
            raise self._overflow()
        recent = self._recent()
        stubbed = self.marks._replace(stubbed=max(recent, self.marks.stubbed))
        advanced = stubbed._replace(trimmed=recent, spared=self._frame.request)
        trimmed = advanced if recent > stubbed.trimmed else stubbed
        size = self.size()
        for share, marks in ((STUB_FROM, stubbed), (TRIM_FROM, trimmed)):
            is_due = size >= self._threshold(share)
            if is_due and (smaller := self.size(marks)) <= size - _MIN_SAVING * self._room:
                self.marks, size = marks, smaller
        if size >= self._threshold(SUMMARISE_FROM):
            self.marks = trimmed
            left = self._threshold(TRIM_FROM) - self.size() + self._newest_size()
            self._cap_newest(max(_NEWEST * self._room, left))
            if self.size() > self._threshold(TRIM_FROM):
                self._summarise(self._recent())
            if self.size() > self._budget:
                raise self._overflow()
        return self.marks

    def _size_at(self, position: int) -> int:
        is_in_base = position == self._frame.request or position in self.marks.skills
        return 0 if is_in_base else size_of(self.marks.shown(position, self._messages[position]))

    def _newest_size(self) -> int:
        start = max(self._groups[-1], self.marks.summarised)
        return sum(map(self._size_at, range(start, len(self._messages))))

    def _recent(self) -> int:
        """Returns where the unshortened messages begin: the newest group, and earlier ones that fit."""
        start, size = len(self._messages), 0
        for group in reversed(self._groups):
            size += sum(map(self._size_at, range(group, start)))
            if group < self.marks.summarised or (size > _RECENT * self._room and start < len(self._messages)):
                break
            start = group
        return start

    def _cap_newest(self, tokens: float) -> None:
        positions = [at for at in range(self._groups[-1], len(self._messages)) if at != self._frame.request]
        cap = int(tokens)
        while (size := self._newest_size()) > tokens and cap > 0:
            large = {at: cap for at in positions if size_of(self._messages[at]) > cap}
            self.marks = self.marks._replace(caps={**self.marks.caps, **large})
            size = self._newest_size()
            cap = min(cap * 9 // 10, int(cap * tokens / size))

    def summarise_all(self) -> Marks:
        """Summarises all but the newest group, without which a finished request would look unanswered."""
        if self._room < _LEAST_ROOM:
            raise self._overflow()
        if self._groups and self._groups[-1] > self.marks.summarised:
            self._summarise(self._groups[-1])
        return self.marks

    def _summarise(self, end: int) -> None:
        """Summarises the messages before `end`, and the later ones too if they would not fit."""
        marks, messages, request = self.marks, self._messages, self._frame.request
        kept = sum(map(self._size_at, range(end, len(messages))))
        if kept > (1 - _SUMMARY) * self._room and self._room >= _LEAST_ROOM:
            end, kept = len(messages), 0
        earlier = [marks.pinned] if 0 <= marks.pinned < marks.summarised else []
        covered = [messages[at] for at in (*earlier, *range(marks.summarised, end)) if at != request]
        if not covered and not marks.summary:
            return
        framing = size_of(Message("user", _SUMMARY_HEAD)) + 4
        tokens = min(_SUMMARY_TOKENS, int(_SUMMARY * self._room), self._room - kept) - framing
        summary = ""
        if tokens >= _TRIMMED_TOKENS:
            # The stored summary's hash covers only messages before `end`, so it must not use a later request.
            asked = messages[request].text if 0 <= request < end else ""
            source = self._summary_input(covered, self._budget * 6 // 10, asked or "")
            summary = self._summariser(source, tokens).strip()
        summary = summary or self._summary_input(covered, tokens, "")
        summary = clipped(summary, tokens, "…") if tokens > 4 else ""
        end = end if summary else max(end, request)  # some providers insist that the user speaks first
        caps = {position: cap for position, cap in marks.caps.items() if position >= end}
        pinned = request if request < end else -1
        self.marks = marks._replace(summarised=end, pinned=pinned, summary=summary, caps=caps)

    def _summary_input(self, covered: Sequence[Message], tokens: int, request: str) -> str:
        parts = {
            "The current request": clipped(request, tokens // 6, "…"),
            "Earlier": clipped(self.marks.summary, tokens * 2 // 5, "…"),
        }
        given = ((title, text.removeprefix("Earlier:").strip()) for title, text in parts.items() if text)
        head = "".join(f"{title}:\n{text}\n\n" for title, text in given)
        return head + extract(covered, tokens - estimate(head))

    def _overflow(self) -> Failure:
        _, _, fixed, budget, ratio = self._frame
        asked, fixed = round((self._base - fixed) * ratio), round(fixed * ratio)
        sizes = f"it has about {asked} tokens, the system prompt and tools {fixed}; the budget is {budget}"
        what = "The request cannot fit" if self._room < 0 else "The request leaves no room to work in"
        hint = "Shorten it, raise --context-limit, or use a larger model."
        return Failure("CONTEXT_OVERFLOW", f"{what}: {sizes}.", hint)
