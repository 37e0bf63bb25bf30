"""Defines what a `map` asks: one question, which is put for each of many rows."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from batchcode import codec
from batchcode.context.exchange import SHARED_CHARS
from batchcode.documents.blobs import Blob, Load
from batchcode.failure import Failure
from batchcode.settings.profiles import Change
from batchcode.tasks.attachment import Attachment
from batchcode.tasks.method import Method
from batchcode.tasks.task import Origin, Prompt, Task

if TYPE_CHECKING:
    from batchcode.store.line_file import LineFile

MAX_ROWS = 10_000_000
MAX_ROWS_IN_MEMORY = 100_000
_AS_A_TABLE = "`batchcode batch show BATCH --out=FILE` writes any number as a table."


def check_fits_in_memory(count: int, purpose: str, next_step: str = _AS_A_TABLE) -> None:
    if count > MAX_ROWS_IN_MEMORY:
        cause = f"{purpose} takes at most {MAX_ROWS_IN_MEMORY:,} rows, and the batch has {count:,}."
        raise Failure("INPUT_TOO_LARGE", cause, next_step)


class MapRow(NamedTuple):
    """Holds one row, and what it puts into the prompt."""

    position: int  # in the whole input, also when this call has only a shard of it
    values: Mapping[str, Any]
    fill: Sequence[str] = ()  # the text for each placeholder
    attachments: tuple[Attachment, ...] = ()
    readable: str | None = None
    # What is asked for in turn, if its own attachments are too long.
    pieces: tuple[tuple[Attachment, ...], ...] = ()


class MapCall(NamedTuple):
    """Holds what is the same for all rows: the prompt's template, the answer's form and the settings."""

    literals: Sequence[str]  # the template's text ahead of each placeholder, and after the last
    names: Sequence[str]  # of the placeholders
    change: Change
    schema: str | None = None  # as JSON text
    hint: str = ""  # the schema in a few words, for the model
    shared_attachments: int = 0  # how many of a row's attachments, from the first, every row has
    pack: int = 1
    ending: str = "csv"  # of a table in the input's format
    remote: str | None = None  # if a remote client asked: the path of its rows, or "" if it sent them
    chunk: int = 0  # the most tokens of a row's own attachments in one request
    method: Method = Method()
    population: int = 0  # if the rows are a sample: the distinct requests of the whole input

    @property
    def has_method(self) -> bool:
        return self.method != Method()

    @property
    def voting_change(self) -> Change:
        """Returns the settings of the model that votes, which is the cheap one if there is one."""
        return (
            self.change.switched(Change({"modelconf": self.method.cheap}))
            if self.method.cheap
            else self.change
        )

    def to_json(self) -> dict[str, Any]:
        fields = self._asdict() | {"change": self.change.to_json(), "method": self.method._asdict()}
        return {
            key: it for key, it in fields.items() if self.has_method or key not in ("method", "population")
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "MapCall":
        change, method = Change.from_json(fields["change"]), Method(**fields.get("method", {}))
        return cls(**fields)._replace(change=change, method=method)

    @property
    def instructions(self) -> str:
        return self.hint and f"Reply in JSON: {self.hint}"

    @property
    def has_long_start(self) -> bool:
        """Says whether the prompt's start is worth caching, and so goes ahead of a row's own attachments."""
        return len(self.literals[0]) >= SHARED_CHARS

    def content(self, fill: Sequence[str]) -> str:
        parts = [self.literals[0]]
        for text, literal in zip(fill, self.literals[1:], strict=True):
            parts += text, literal
        return codec.well_formed("".join(parts))

    def prompt(self, row: MapRow) -> Prompt:
        ahead = self.shared_attachments if row.attachments and self.has_long_start else None
        return Prompt(self.content(row.fill), row.attachments, ahead)

    def task(self, row: MapRow) -> Task:
        origin = Origin(row.position, row.values, row.readable)
        return Task(self.prompt(row), change=self.change, answer_schema=self.schema, origin=origin)


class StoredRows(NamedTuple):
    """Holds a call's checked rows, in the form that the batch's record keeps them."""

    file: "LineFile"
    digest: str  # of the file
    size: int  # in rows
    blobs: Mapping[Blob, Load] = {}  # that they refer to, and that have yet to be saved


class Pack(NamedTuple):
    """Holds the one prompt that asks for several rows, and the ID that each has in it."""

    prompt: Prompt
    shared_chars: int  # at the prompt's start, that every pack has
    ids: Sequence[str]


class Packer(Protocol):
    """Puts several rows into one request, and takes its answer apart."""

    size: int
    instructions: str
    asked_schema: str
    answer_schema: str  # looser, as one wrong answer must not cost the others

    def pack(self, rows: Sequence[MapRow]) -> Pack:
        """Returns the prompt for these rows."""

    def unpack(self, answer: Any) -> Mapping[str, Any]:
        """Returns the valid answers by ID."""


class Merger(Protocol):
    """Asks for each piece of a long document, and makes one answer of the pieces' answers."""

    def piece(self, row: MapRow, attachments: Sequence[Attachment]) -> Prompt:
        """Returns the prompt for one piece."""

    def prompts(self, row: MapRow, answers: Sequence[Any]) -> list[Prompt]:
        """Returns the prompts that merge these answers: several if one cannot hold them, none if no model need."""

    def merged(self, answers: Sequence[Any], answer: Any) -> Any:
        """Returns the row's answer, given those of its pieces and the last merge's. It may raise Failure."""
