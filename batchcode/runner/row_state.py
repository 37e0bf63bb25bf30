"""Defines what a map's record says of its files of rows and answers. CONTEXT.md has its form on disk."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from batchcode.settings.profiles import Change

if TYPE_CHECKING:
    from batchcode.tasks.cascade import Trust

_OF_FORMAT_4 = ("votes", "cheap", "trust", "redos", "since")


class RedoState(NamedTuple):
    """Describes one file of answers that replace earlier ones."""

    question: str
    model: str
    attempt: int  # that began it
    over: str  # the map's own question at that time
    where: Sequence[str]  # of the last call that added to it, like the next two
    change: Change
    is_fresh: bool

    @property
    def file(self) -> str:
        return f"{self.question}.{self.attempt}"


class RowState(NamedTuple):
    """Says which files hold a map's rows and answers, and which of them count."""

    digest: str  # of the file of rows
    size: int  # in rows
    questions: Sequence[tuple[str, str]]  # with their models: the one at hand, then those that a resume kept
    fresh: int = 0  # the attempt before which no answer counts
    limit: int | None = None
    has_derived_name: bool = False
    votes: int = 1
    cheap: tuple[str, str] | None = None  # a cascade's other question, with its model
    trust: "Trust | None" = None  # once it is calibrated
    redos: Sequence[RedoState] = ()  # oldest first
    since: int = 0  # if this attempt is a redo: the last that was none, whose failures still stand

    @property
    def standing_redos(self) -> list[RedoState]:
        return [each for each in self.redos if each.over in dict(self.questions)]

    @property
    def has_several_answers(self) -> bool:
        return bool(self.votes > 1 or self.cheap or self.redos)

    def counts_the_same_as(self, other: "RowState") -> bool:
        def counted(state: RowState) -> tuple[object, ...]:
            redos = [each.file for each in state.redos]
            return state.digest, state.fresh, dict(state.questions), state.votes, state.cheap, redos

        return counted(self) == counted(other)

    def to_json(self) -> dict[str, Any]:
        redos = [each._asdict() | {"change": each.change.to_json()} for each in self.redos]
        fields = self._asdict() | {"redos": redos}
        return {key: it for key, it in fields.items() if self.has_several_answers or key not in _OF_FORMAT_4}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "RowState":
        redos = [
            RedoState(**each)._replace(change=Change.from_json(each["change"]))
            for each in fields.get("redos", ())
        ]
        state = cls(**fields)._replace(redos=redos)
        if not state.cheap:
            return state
        from batchcode.tasks.cascade import Trust

        trust = Trust.from_json(fields["trust"]) if state.trust else None
        return state._replace(cheap=(state.cheap[0], state.cheap[1]), trust=trust)
