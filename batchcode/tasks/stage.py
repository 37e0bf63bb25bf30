"""A stage is the tasks that a batch admits at one time. Most batches have one; a script has many."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from batchcode.failure import Diagnostic, Failure
from batchcode.settings.profiles import Change
from batchcode.settings.table import Settings
from batchcode.store.batches import BatchFolder
from batchcode.store.sessions import Store
from batchcode.tasks.task import Task

if TYPE_CHECKING:
    from batchcode.tasks.method import Redo
    from batchcode.tasks.rows import MapCall, StoredRows


class Layout(NamedTuple):
    """Describes a batch's input, as far as its table of results needs to know."""

    columns: Sequence[str] = ()
    delimiter: str = ","
    total: int | None = None  # with --shard: the tasks of all shards together
    inputs: Sequence[str] = ()  # the absolute paths that the table may not replace


class ScriptCall(NamedTuple):
    """Holds what a resume needs to run a batch's script again."""

    path: str
    args: list[str]
    workdir: str
    change: Change


class Source(NamedTuple):
    """Says where a batch's tasks came from. The record keeps it for later commands."""

    layout: Layout = Layout()
    script: ScriptCall | None = None  # only if later stages depend on the answers
    replaced: Sequence[str] = ()  # the names of the sessions that the script has replaced
    map: "MapCall | None" = None


class Guard(Protocol):
    """Refuses a stage by raising Failure. Both checks run under the index lock, before anything is written."""

    def check_stored(self, store: Store, folder: BatchFolder, tasks: Sequence[Task]) -> None:
        """Checks the sessions and the record that the tasks build on."""

    def check_resolved(self, names: Mapping[Settings, str]) -> None:
        """Checks the settings that would run, each with the name of a task that has them."""


class Stage(NamedTuple):
    """Holds tasks to admit together, with what their admission needs to know."""

    tasks: Sequence[Task]
    source: Source = Source()
    warnings: Sequence[Diagnostic] = ()  # about the input, for the batch's outcome
    guard: Guard | None = None
    refusal: Failure | None = None  # fails every one of them
    redo_changed: bool = False  # as the option does, for this stage alone
    keeps_overflows: bool = False  # a task on record as too long is not sent again, as smaller ones follow
    rows: "StoredRows | None" = None  # in place of tasks, if the source is a map
    redo: "Redo | None" = None  # of some of those rows
