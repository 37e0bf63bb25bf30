"""Reads and writes a batch's record as values. CONTEXT.md has its form on disk."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from batchcode import codec, files
from batchcode.context.exchange import Usage
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.runner.row_state import RowState
from batchcode.settings.profiles import Change
from batchcode.store.batches import PLAN, RESULTS, STATUS, BatchFolder, Line, is_unattended
from batchcode.tasks.events import Activity, Progress
from batchcode.tasks.result import Result
from batchcode.tasks.stage import Layout, ScriptCall, Source
from batchcode.tasks.task import Task
from batchcode.tasks.view import View

_FORMATS = _OF_TASKS, _OF_A_MAP, _WITH_BLOBS, _WITH_A_METHOD, _DEFERRED = 1, 2, 3, 4, 5
_NOTED = ("source", "out", "models", "rows", "view", "defer")
MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError)


class Header(NamedTuple):
    """Holds what a record says of the batch as a whole."""

    name: str | None = None
    created_at: str = ""
    attempt: int = 0  # each repeat or resume adds one
    parallel: int | None = None
    budget_tokens: float | None = None
    budget_cost: float | None = None
    fail_fast: bool = False
    reduce: Task | None = None
    source: Source = Source()
    out: str | None = None  # the absolute path of its table
    retired: Usage = Usage()  # spent on replaced tasks that the record has no line for
    models: Sequence[str] = ()  # that the tasks' keys are made with
    rows: RowState | None = None
    view: View = View()
    defer: bool = False  # a map's rows go through the provider's batch API


class Entry(NamedTuple):
    """Holds a recorded task, with the session and the run that were planned for it."""

    key: str
    task: Task
    name: str
    sessionid: str | None
    run_id: str
    attempt: int
    stage: int = 0  # a script admits its tasks in stages
    created: bool = False
    held: bool = False  # by --limit


class Record(NamedTuple):
    """Holds a batch's plan and its results so far."""

    header: Header = Header()
    entries: Sequence[Entry] = ()
    results: Mapping[str, Result] = {}  # the last for each key
    current: frozenset[str] = frozenset()  # the keys whose result is from the latest attempt
    state: str | None = None  # how that attempt ended, if it came to an end
    causes: tuple[Diagnostic, ...] = ()  # why its later stages did not run
    retired: Sequence[Entry] = ()  # replaced by --redo-changed, and kept in case they are asked for again
    damage: Diagnostic | None = None  # to lines of its results
    unstarted: Result | None = None  # stands for each row of a map that its last attempt did not get to

    @property
    def all_entries(self) -> list[Entry]:
        return [*self.entries, *self.retired]

    @property
    def has_unfinished_redo(self) -> bool:
        is_redo = self.header.rows and self.header.rows.since
        return bool(is_redo and (self.causes or self.state in (None, "interrupted")))

    @property
    def is_deferred(self) -> bool:
        """Says whether the last attempt uses a batch API and is unfinished, so that the next call is part of it."""
        return self.header.defer and self.state in (None, "deferred")

    def warnings(self) -> list[Diagnostic]:
        """Reports damage for as long as it may have cost a result."""
        lacking = (
            each for each in self.entries if each.key not in self.results or self.results[each.key].error
        )
        return [self.damage] if self.damage and any(lacking) else []

    def unfinished(self, live: bool) -> Result:
        """Returns the status and the error of a task that is due and has no result."""
        pending = Result(0, "", None, "pending")
        if live or self.is_deferred:
            return pending
        if self.unstarted:
            return self.unstarted
        if self.state:
            return pending.failed(Failure("INTERRUPTED", "The batch ended before this task did."))
        return pending.failed(
            Failure("WORKER_INTERRUPTED", "The batch's process died before this task ended.")
        )

    def spent_on(self, entry: Entry) -> Usage:
        return self.results[entry.key].usage if entry.key in self.results else Usage()

    def created_sessions(self) -> set[str]:
        return {entry.sessionid for entry in self.all_entries if entry.sessionid and entry.created}


def plan_lines(header: Header, entries: Sequence[Entry], retired: Sequence[Entry]) -> Iterator[Line]:
    def line_of(entry: Entry) -> Line:
        fields = {
            key: value for key, value in entry._asdict().items() if value or key not in Entry._field_defaults
        }
        return fields | {"task": entry.task.to_json()}

    tasks = (*filter(None, [header.reduce]), *(entry.task for entry in (*entries, *retired)))
    shared = {key: fields for task in tasks for key, fields in task.shared().items()}
    is_plain = all(len(fields) == 1 for fields in shared.values())
    first = {key: value for key, value in header._asdict().items() if key not in _NOTED}
    yield {
        "format": _format_of_a_map(header) or (_OF_TASKS if is_plain else _WITH_BLOBS),
        **first,
        "reduce": header.reduce and header.reduce.to_json(),
        "notes": _notes_of(header),
    }
    yield from map(line_of, entries)
    yield from ({"retired": line_of(entry)} for entry in retired)
    yield from ({"shared": key, **fields} for key, fields in shared.items())


def _format_of_a_map(header: Header) -> int | None:
    if not (header.rows and header.source.map):
        return None
    if header.defer:
        return _DEFERRED
    return _WITH_A_METHOD if header.rows.redos or header.source.map.has_method else _OF_A_MAP


def _notes_of(header: Header) -> dict[str, Any]:
    layout, script, replaced, asked = header.source
    call = script and (*script[:3], *script.change.to_json())
    notes: dict[str, Any] = {"layout": layout != Layout() and layout, "out": header.out, "script": call}
    notes |= {"replaced": replaced, "models": header.models, "rows": header.rows and header.rows.to_json()}
    notes |= {**header.view._asdict(), "map": asked and asked.to_json(), "defer": header.defer}
    return {key: value for key, value in notes.items() if value}


def _source_in(notes: Mapping[str, Any]) -> Source:
    call = notes.get("script")
    script = ScriptCall(call[0], call[1], call[2], Change.from_json(call[3:])) if call else None
    source = Source(Layout(*notes.get("layout", ())), script, notes.get("replaced", ()))
    if not (asked := notes.get("map")):
        return source
    from batchcode.tasks.rows import MapCall

    return source._replace(map=MapCall.from_json(asked))


def result_line(key: str, attempt: int, result: Result) -> Line:
    return {"key": key, "attempt": attempt, **result.to_json()}


def load(folder: BatchFolder) -> Record:
    """Returns the batch's record, which is empty if there is none."""
    if not folder.exists():
        return Record()
    # The plan is read last, as a live batch writes it first.
    lines, plan = folder.read_results(), folder.read_plan()
    try:
        return _with_results(_plan_of(folder, plan), lines, folder)
    except MISSHAPEN:
        raise folder.damaged("a line that lacks its fields") from None


def rows_at_provider(folder: BatchFolder) -> int:
    from batchcode.store.submissions import sent_submissions

    return sum(each.rows for each in sent_submissions(folder))


def table_of(folder: BatchFolder) -> object:
    """Returns the path of the batch's table, reading only the plan's first line."""
    notes = folder.first_line().get("notes") if folder.exists() else None
    return notes.get("out") if isinstance(notes, dict) else None


def is_named(folder: BatchFolder) -> bool:
    """Says whether a caller chose the batch's name, reading only the plan's first line."""
    header = folder.first_line()
    with suppress(*MISSHAPEN):
        if header["notes"]["rows"]["has_derived_name"]:
            return False
    return bool(name := header.get("name")) and not is_unattended(str(name))


def _with_results(known: Record, lines: Sequence[Line], folder: BatchFolder) -> Record:
    results, attempts, damaged = dict[str, Result](), dict[str, int](), list[int]()
    for number, line in enumerate(lines, 1):
        try:
            if "key" in line:
                attempts[line["key"]], results[line["key"]] = line["attempt"], Result.from_json(line)
            elif line["state"] and line["attempt"] == known.header.attempt:
                causes = (Diagnostic.from_json(line["cause"]),) if "cause" in line else ()
                unstarted = Result.from_json(line["unstarted"]) if "unstarted" in line else None
                known = known._replace(state=line["state"], causes=causes, unstarted=unstarted)
        except MISSHAPEN:
            damaged.append(number)
    current = frozenset(key for key, attempt in attempts.items() if attempt == known.header.attempt)
    return known._replace(
        results=results, current=current, damage=_damage(folder, damaged) if damaged else None
    )


def _damage(folder: BatchFolder, numbers: Sequence[int]) -> Diagnostic:
    place = f"{folder.path(RESULTS)} has {len(numbers)} damaged line(s), from line {numbers[0]}."
    fate = (
        "Their answers are taken from the sessions; a resume pays again only for one whose session is gone."
    )
    return warning("RECORD_DAMAGED", f"{place} {fate}")


def _plan_of(folder: BatchFolder, plan: list[Line]) -> Record:
    first = plan[0]
    if first.pop("format") not in _FORMATS:
        raise Failure("BATCH_CORRUPT", f"{folder.path(PLAN)} is from a later version.", "Upgrade batchcode.")
    shared = {line["shared"]: line for line in plan if "shared" in line}
    notes, reduce = first.pop("notes", {}), first["reduce"] and Task.from_json(first["reduce"], shared)
    header = Header(**first, source=_source_in(notes), out=notes.get("out"), models=notes.get("models", ()))
    rows = RowState.from_json(notes["rows"]) if header.source.map else None
    view = View(**{key: notes[key] for key in View._fields if key in notes})
    header = header._replace(rows=rows, view=view, defer="defer" in notes)

    def entry_in(line: Line) -> Entry:
        return Entry(**line)._replace(task=Task.from_json(line["task"], shared))

    entries = [entry_in(line) for line in plan if "key" in line]
    retired = [entry_in(line["retired"]) for line in plan[1:] if "retired" in line]
    return Record(header._replace(reduce=reduce, retired=Usage(*header.retired)), entries, retired=retired)


def save_progress(folder: BatchFolder, progress: Progress) -> None:
    """Tells other processes how far the batch is. Nothing depends on it, so it is not synced."""
    with suppress(OSError):
        files.replace_unsynced(folder.path(STATUS), codec.encode_line(progress._asdict()))


def load_progress(folder: BatchFolder) -> Progress | None:
    try:
        saved = Progress(**codec.parse(files.read(folder.path(STATUS)) or b""))
        return saved._replace(usage=Usage(*saved.usage), oldest=tuple(map(Activity._make, saved.oldest)))
    except (ValueError, TypeError):
        return None
