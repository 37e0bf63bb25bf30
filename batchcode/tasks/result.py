"""Defines the result of a task and the outcome of a batch. Every way in reads these."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from batchcode import codec
from batchcode.context.exchange import Usage, total_of
from batchcode.context.history import EMPTY
from batchcode.failure import Diagnostic, Failure, exit_status_of, overall_status, warning
from batchcode.settings.shape import Shape
from batchcode.store.audit import status_of
from batchcode.tasks.stage import Layout
from batchcode.tasks.task import Task
from batchcode.tasks.view import View

if TYPE_CHECKING:
    from batchcode.tasks.score import Score
    from batchcode.tasks.tally import RowResults

_OMISSIONS = ("PAGES_NOT_SENT", "PICTURES_NOT_SENT", "FORMULAS_NOT_CALCULATED", "MISNAMED_FILE")


class Trace(NamedTuple):
    """Shows one tool call of a run."""

    evt_id: int
    tool: str
    arguments: Mapping[str, str]  # only those that are safe and short enough to show


class Span(NamedTuple):
    """Times one step of a run."""

    kind: str  # model, tool or retry
    start: float  # seconds after the task's start
    end: float
    label: str


class CheckOutcome(NamedTuple):
    """Says how a run's `check` command last ended."""

    command: str
    passed: bool
    exit_code: int
    timed_out: bool
    attempts: int
    output: str  # the end of it, if it failed


class Result(NamedTuple):
    """Holds one task's status, answer and usage."""

    position: int  # in submission order, from 0
    name: str
    sessionid: str | None
    status: str = "completed"  # or failed, interrupted, skipped; pending or running until then
    answer: Any = None  # any JSON value
    submitted: bool = False
    error: Diagnostic | None = None
    warnings: tuple[Diagnostic, ...] = ()
    artifacts: tuple[str, ...] = ()
    usage: Usage = Usage()
    started: float = 0.0  # Unix time
    elapsed: float = 0.0
    created: bool = False
    renamed_from: str | None = None
    input_msg_id: int | None = None
    input_evt_ids: tuple[int, ...] = ()
    remarks: tuple[tuple[int, str], ...] = ()  # with answer=full: what the model said, by evt ID
    fine: bool = False
    traces: tuple[Trace, ...] = ()  # with granularity=fine
    spans: tuple[Span, ...] = ()
    shape: Shape = EMPTY  # of the settings that made its answer
    staleness: Diagnostic | None = None  # if the call at hand has other ones; never stored
    confidence: float | None = None  # the probability that the model gave its answer, if it was asked
    agreement: float | None = None  # the share of a row's votes that its answer has
    borrowed: Usage | None = None  # what another batch paid for a row's answer
    check: CheckOutcome | None = None
    trees: tuple[str, ...] = ()  # git's IDs of its worktree: the copy, then the end of each run so far
    children: tuple[str, ...] = ()  # the IDs of the batches that it delegated, whose usage is in its own

    @property
    def price(self) -> Usage:
        """Returns what the answer has cost, whichever batch paid for it."""
        return self.usage.plus(self.borrowed) if self.borrowed else self.usage

    @property
    def model(self) -> str | None:
        return self.shape.get("model")

    @property
    def exit_status(self) -> int:
        return exit_status_of(self.error.code) if self.error else 0

    @property
    def has_ended(self) -> bool:
        return self.status not in ("pending", "running")

    @property
    def has_had_its_turn(self) -> bool:
        """Says whether it has completed or failed by itself, rather than been stopped or never begun."""
        is_stopped = self.error and self.error.code in (
            "BUDGET_EXCEEDED",
            "INTERRUPTED",
            "WORKER_INTERRUPTED",
        )
        return self.has_ended and self.status != "skipped" and not is_stopped

    @property
    def has_overflowed(self) -> bool:
        return self.error is not None and self.error.code in ("CONTEXT_OVERFLOW", "CONTEXT_LIMIT")

    @property
    def has_answer(self) -> bool:
        return self.submitted or self.answer is not None

    @property
    def has_whole_answer(self) -> bool:
        """Says no for text that an error has cut short."""
        return self.submitted or (self.has_answer and not self.error)

    @property
    def is_unsaved(self) -> bool:
        """Says whether saving it has failed, so that the batch's record may alone have the answer."""
        return self.error is not None and self.error.code == "SAVE_FAILED"

    def lacks_check(self, command: object) -> bool:
        """Says whether a task's check, if it has one, is not the one that this result has passed."""
        return bool(command) and not (self.check and self.check.passed and self.check.command == command)

    @property
    def answer_text(self) -> str:
        return self.answer if isinstance(self.answer, str) else codec.compact(self.answer)

    def quoted(self, about: str = "") -> str:
        """Returns the answer marked up for another task to read, labelled with `about` or else the name."""
        artifacts = "".join(f"\n<artifact>{path}</artifact>" for path in self.artifacts)
        label = f"input={codec.compact(about)}" if about else f"task={codec.compact(self.name)}"
        return f"<result {label}>\n{self.answer_text}{artifacts}\n</result>\n\n"

    def problems(self) -> Iterator[Diagnostic]:
        """Yields its warnings and its error, each with its name if it has one."""
        for problem in (*self.warnings, *filter(None, [self.error])):
            yield problem._replace(where=(*problem.where, ("session", self.name))) if self.name else problem

    @property
    def omissions(self) -> tuple[Diagnostic, ...]:
        """Returns the warnings that the model did not get all of an attachment, which last as long as the answer."""
        return tuple(each for each in self.warnings if each.code in _OMISSIONS)

    def failed(self, failure: Failure, status: str = "") -> "Result":
        return self._replace(status=status or status_of(failure), error=failure.diagnostic())

    def public(self) -> dict[str, Any]:
        """Returns the task's object in `--json`."""
        remarks = [{"evt_id": key, "text": text} for key, text in self.remarks]
        return {
            "index": self.position,
            "name": self.name,
            "sessionid": self.sessionid,
            "status": self.status,
            "submitted": self.submitted,
            "answer": self.answer,
            "artifacts": list(self.artifacts),
            "elapsed": self.elapsed,
            "usage": self.usage._asdict(),
            "model": self.model,
            "warnings": [public_problem(each) for each in (*self.warnings, self.staleness) if each],
            "error": self.error and public_problem(self.error),
            **({"events": remarks} if remarks else {}),
            **({} if self.confidence is None else {"confidence": self.confidence}),
            **({} if self.agreement is None else {"agreement": self.agreement}),
            **({"check": self.check._asdict()} if self.check else {}),
            **({"children": list(self.children)} if self.children else {}),
        }

    def to_json(self) -> dict[str, Any]:
        """Returns the stored form, which leaves out defaults."""
        defaults = self._field_defaults
        fields = self._replace(staleness=None)._asdict().items() if self.staleness else self._asdict().items()
        record = {key: value for key, value in fields if key not in defaults or value != defaults[key]}
        if self.error:
            record["error"] = self.error.to_json()
        if self.warnings:
            record["warnings"] = [each.to_json() for each in self.warnings]
        return record

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Result":
        result = cls(**{key: value for key, value in record.items() if key in cls._fields})
        return result._replace(
            error=Diagnostic.from_json(record["error"]) if "error" in record else None,
            warnings=tuple(map(Diagnostic.from_json, record.get("warnings", ()))),
            artifacts=tuple(result.artifacts),
            usage=Usage(*result.usage),
            input_evt_ids=tuple(result.input_evt_ids),
            remarks=tuple((key, text) for key, text in result.remarks),
            traces=tuple(Trace(*trace) for trace in result.traces),
            spans=tuple(Span(*span) for span in result.spans),
            check=result.check and CheckOutcome(*result.check),
            trees=tuple(result.trees),
            children=tuple(result.children),
        )


def public_problem(problem: Diagnostic) -> dict[str, str]:
    return {"code": problem.code, "message": problem.text}


class Ended(NamedTuple):
    """Pairs a task of a stage with its result."""

    key: str  # what the batch's record knows the task by
    task: Task
    result: Result


class Descendant(NamedTuple):
    """Holds a task that an agent delegated, with its result."""

    depth: int  # 1 if its parent is one of the caller's tasks
    parent: str  # its name
    task: Task
    result: Result


class Outcome(NamedTuple):
    """Holds the state of a whole batch and the results of its tasks."""

    batch_id: str
    batch_name: str | None
    state: str  # running, deferred, completed, incomplete or interrupted
    results: Sequence[Result]
    tasks: Sequence[Task]  # one for each result
    overhead: Usage = Usage()  # spent on tasks that were replaced, and on a reduce's partial steps
    warnings: tuple[Diagnostic, ...] = ()
    layout: Layout = Layout()
    table: str | None = None  # the path of the table of results, if that is written
    rows: "RowResults | None" = None  # of a map, which come before the results
    view: View = View()
    table_rows: int | None = None  # if this call has written the table
    score: "Score | None" = None
    matched: Collection[int] | None = None  # the positions of the only rows to show
    is_shut_out: bool = False  # in this call, an endpoint has given an error that every request would get
    rows_at_provider: int = 0  # if it is deferred
    is_table_put_off: bool = False  # this call has deferred its rows; the one that ends writes the table
    has_out: bool = False  # such a table has a file, so that standard output is free

    @property
    def label(self) -> str:
        return self.batch_name or self.batch_id

    @property
    def usage(self) -> Usage:
        of_rows = self.rows.tally.spent if self.rows else ()
        return total_of((self.overhead, *of_rows, *(result.usage for result in self.results)))

    @property
    def size(self) -> int:
        return len(self.results) + (self.rows.size if self.rows else 0)

    @property
    def is_too_long_to_wait_for(self) -> bool:
        """Says whether this call was interrupted, and has so many rows that their table would delay its end."""
        return self.state == "interrupted" and self.rows is not None and self.rows.is_large_run

    @property
    def deferral_note(self) -> Diagnostic:
        """Says what a deferred batch is waiting for, and how to go on."""
        from shlex import quote

        label, count = quote(self.label), self.rows_at_provider
        out = (
            f"The provider has {count:,} of the rows, and goes on by itself."
            if count
            else "It has not come to its end."
        )
        goes_on = f"`batchcode batch wait {label}` collects the answers, as does a repeat of the map"
        return warning("BATCH_DEFERRED", f"{out} {goes_on}; `batchcode batch cancel {label}` stops the work.")

    @property
    def longest(self) -> float:
        return max((self.rows.tally.longest if self.rows else 0, *(each.elapsed for each in self.results)))

    @property
    def exit_statuses(self) -> set[int]:
        own = {result.exit_status for result in self.results if result.status != "pending"}
        return own | self.rows.tally.exit_statuses if self.rows else own

    def shows(self, result: Result) -> bool:
        return self.matched is None or result.position in self.matched

    def with_rows_as_tasks(self, purpose: str) -> "Outcome":
        """Returns a copy that holds every row in memory. Raises Failure if there are too many."""
        if not self.rows:
            return self
        from batchcode.tasks.rows import check_fits_in_memory

        check_fits_in_memory(self.rows.size if self.matched is None else len(self.matched), purpose)
        ended = [each for each in self.rows.ended() if self.shows(each.result)]
        results = [*(each.result for each in ended), *self.results]
        return self._replace(results=results, tasks=[*(each.task for each in ended), *self.tasks], rows=None)

    @property
    def projected(self) -> Usage | None:
        """Estimates what the whole batch would use from its completed tasks, after --limit or --sample."""
        if self.state in ("running", "deferred"):
            return None
        if self.rows or "pending" not in self.counts:
            return self.rows.projected if self.rows else None
        asked = [result for task, result in zip(self.tasks, self.results, strict=True) if not task.role]
        done = [result.usage for result in asked if result.status == "completed"]
        return total_of(done).times(len(asked) / len(done)) if done else None

    @property
    def counts(self) -> dict[str, int]:
        own = Counter(result.status for result in self.results)
        return dict(self.rows.tally.counts + own if self.rows else own)

    @property
    def exit_status(self) -> int:
        causes = {exit_status_of(note.code) for note in self.warnings if note.level == "critical"}
        statuses = self.exit_statuses | causes
        # 3 tells a caller to ask again, which is no use while something stops the collection.
        by_state = {"running": 3, "deferred": min(causes, default=3), "interrupted": 4}.get(self.state)
        return by_state or overall_status(statuses)

    def public(self, with_tasks: bool = True) -> dict[str, Any]:
        """Returns the document of `--json`."""
        results = self.with_rows_as_tasks("--json").results if with_tasks else ()
        return {
            "tasks": [result.public() for result in results if self.shows(result)],
            "usage": self.usage._asdict(),
            "exit": self.exit_status,
            "batch": self.batch_id,
            "batch_name": self.batch_name,
            "state": self.state,
            "counts": self.counts,
            **({"at_provider": self.rows_at_provider} if self.state == "deferred" else {}),
            **({"reused": self.rows.tally.reused} if self.rows else {}),
            **({"projected": projected._asdict()} if (projected := self.projected) else {}),
            **({"matched": len(self.matched)} if self.matched is not None else {}),
            **({"redo": self.rows.redone._asdict()} if self.rows and self.rows.redone else {}),
            **({"score": self.score.public()} if self.score else {}),
            **({"cascade": self.rows.savings.public()} if self.rows and self.rows.savings else {}),
        }
