"""A batch's record as values. CONTEXT.md has its form on disk."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from batchcode.context.exchange import Usage
from batchcode.failure import Diagnostic, Failure
from batchcode.runner.result import Result
from batchcode.runner.task import Task, fingerprint
from batchcode.store.batches import PLAN, RESULTS, BatchFolder, Line

_FORMAT = 1


class Header(NamedTuple):
    name: str | None = None
    created_at: str = ""
    attempt: int = 0  # each repeat or resume adds one
    parallel: int | None = None
    budget_tokens: int | None = None
    budget_cost: float | None = None
    fail_fast: bool = False
    reduce: Task | None = None
    notes: Mapping[str, Any] = {}  # what the caller needs to make the same tasks or table again
    retired: Usage = Usage()  # spent on tasks that --redo-changed has replaced


class Entry(NamedTuple):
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
    header: Header = Header()
    entries: Sequence[Entry] = ()
    results: Mapping[str, Result] = {}  # the last for each key
    current: frozenset[str] = frozenset()  # the keys whose result is from the latest attempt
    state: str | None = None  # how that attempt ended, if it came to an end
    causes: tuple[Diagnostic, ...] = ()  # why its later stages did not run

    def spent_on(self, entry: Entry) -> Usage:
        return self.results[entry.key].usage if entry.key in self.results else Usage()


def plan_lines(header: Header, entries: Sequence[Entry]) -> Iterator[Line]:
    shared: dict[str, str] = {}

    def refer(text: str) -> str:
        shared[fingerprint(text)] = text
        return fingerprint(text)

    yield {"format": _FORMAT, **header._asdict(), "reduce": header.reduce and header.reduce.to_json(refer)}
    for entry in entries:
        fields = {
            key: value for key, value in entry._asdict().items() if value or key not in Entry._field_defaults
        }
        yield fields | {"task": entry.task.to_json(refer)}
    yield from ({"shared": key, "text": text} for key, text in shared.items())


def result_line(key: str, attempt: int, result: Result) -> Line:
    return {"key": key, "attempt": attempt, **result.to_json()}


def load(folder: BatchFolder) -> Record:
    """An empty record if there is none."""
    if not folder.exists():
        return Record()
    # The plan is read last, as a live batch writes it first.
    lines, plan = folder.read(RESULTS), folder.read(PLAN)
    try:
        header, entries = _plan_of(folder, plan)
        last = {line["key"]: line for line in lines if "key" in line}
        results = {key: Result.from_json(line) for key, line in last.items()}
        current = frozenset(key for key, line in last.items() if line["attempt"] == header.attempt)
        ends = [line for line in lines if "state" in line and line["attempt"] == header.attempt]
        causes = tuple(Diagnostic.from_json(line["cause"]) for line in ends[-1:] if "cause" in line)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise folder.damaged("a line that lacks its fields") from None
    return Record(header, entries, results, current, ends[-1]["state"] if ends else None, causes)


def _plan_of(folder: BatchFolder, plan: list[Line]) -> tuple[Header, list[Entry]]:
    first = plan[0]
    if first.pop("format") != _FORMAT:
        raise Failure("BATCH_CORRUPT", f"{folder.path(PLAN)} is from a later version.", "Upgrade batchcode.")
    shared = {line["shared"]: line["text"] for line in plan if "shared" in line}
    reduce = first["reduce"] and Task.from_json(first["reduce"], shared)
    header = Header(**first)._replace(reduce=reduce, retired=Usage(*first["retired"]))
    tasks = (line for line in plan if "key" in line)
    return header, [Entry(**line)._replace(task=Task.from_json(line["task"], shared)) for line in tasks]
