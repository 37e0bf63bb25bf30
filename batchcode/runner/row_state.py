"""Defines what a map's record says of its files of rows and answers. CONTEXT.md has its form on disk."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from batchcode.settings.profiles import Change
from batchcode.settings.table import Settings

if TYPE_CHECKING:
    from batchcode.tasks.cascade import Trust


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
        redos = [
            each._asdict() | {"change": (Settings.without_secrets(each.change.values), each.change.unset)}
            for each in self.redos
        ]
        fields = self._asdict() | {"redos": redos}
        return (
            fields if self.has_several_answers else dict(list(fields.items())[: self._fields.index("votes")])
        )

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "RowState":
        from batchcode.tasks.cascade import Trust

        state, cheap, trust = cls(**fields), fields.get("cheap"), fields.get("trust")
        redos = [
            RedoState(**each)._replace(change=Change(each["change"][0], tuple(each["change"][1])))
            for each in fields.get("redos", ())
        ]
        return state._replace(
            cheap=cheap and (cheap[0], cheap[1]), trust=trust and Trust.from_json(trust), redos=redos
        )
