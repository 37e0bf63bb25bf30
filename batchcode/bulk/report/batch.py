"""Shows a batch as a page: what was found, its totals, its table and its timeline."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from batchcode.bulk.report.answers import findings_of
from batchcode.bulk.report.page import Line, cut, line_of, page
from batchcode.store.batches import BatchFolder
from batchcode.tasks.result import Descendant, Outcome, Result
from batchcode.tasks.task import Erased, Prompt, Task

_IDLE_SECONDS = 2.0  # a longer gap is folded out of the time axis


class Interval(NamedTuple):
    """Says when a task ran, in Unix time. Each repeat or resume of a batch is a new attempt."""

    attempt: int
    start: float
    end: float


class Fold(NamedTuple):
    """Marks an idle stretch that is left out of the time axis."""

    at: float  # on the axis
    seconds: float  # left out there


class Axis:
    """Counts seconds since the first start, without the long gaps between the `busy` stretches."""

    def __init__(self, busy: Iterable[tuple[float, float]]) -> None:
        self.folds: list[Fold] = []
        self._starts: list[float] = []
        self._shifts: list[float] = []
        reached = shift = 0.0
        for start, end in sorted(busy):
            gap = start - reached
            if not self._starts or gap > _IDLE_SECONDS:
                if self._starts:
                    self.folds.append(Fold(round(reached - shift, 3), round(gap, 3)))
                shift += gap
                self._starts.append(start)
                self._shifts.append(shift)
            reached = max(reached, end)
        self.length = round(reached - shift, 3)

    def at(self, moment: float) -> float:
        return round(moment - self._shifts[bisect_right(self._starts, moment) - 1], 3)


def runs_of(folder: BatchFolder) -> list[Interval]:
    """Returns every recorded run, also those whose result a later attempt has replaced."""
    lines = (line for line in folder.read_results() if line.get("started") and "attempt" in line)
    return [Interval(run["attempt"], run["started"], run["started"] + run.get("elapsed", 0)) for run in lines]


def _runs_in(outcome: Outcome) -> list[Interval]:
    """Returns the runs of a map's rows as they stand. One that starts after a pause begins a new attempt."""
    runs, attempt, reached = [], 0, 0.0
    for start, elapsed in sorted((each.started, each.elapsed) for each in outcome.results if each.started):
        attempt, reached = attempt + (start > reached + _IDLE_SECONDS), max(reached, start + elapsed)
        runs.append(Interval(attempt, start, start + elapsed))
    return runs


def batch_page(
    outcome: Outcome,
    runs: Sequence[Interval],
    descendants: Callable[[Result], Iterable[Descendant]] = lambda _: (),
) -> bytes:
    """`runs` are those of the record, which a map does not have. A task's descendants follow it."""
    whole, findings = outcome.with_rows_as_tasks("A report"), findings_of(outcome)
    lines, results, places = list[Line](), list[Result](), list[int]()
    for result, task in zip(whole.results, whole.tasks, strict=True):
        family = list(descendants(result))
        places.append(len(lines))
        lines.append(_task(result, task))
        lines += (_descendant(each) | {"index": result.position} for each in family)
        results += (result, *(each.result for each in family))
    findings.move_tags(places)
    about = _about(whole, _runs_in(whole) if outcome.rows else runs, results, lines)
    return page(about | {"isMap": bool(outcome.rows)}, findings, lines)


def _descendant(child: Descendant) -> Line:
    line = _task(child.result, child.task._replace(origin=None))
    return line | {"depth": child.depth, "parent": child.parent}


def _attempts(runs: Iterable[Interval]) -> dict[int, Interval]:
    """Returns each attempt's interval, from its first start to its last end."""
    whole: dict[int, Interval] = {}
    for run in runs:
        known = whole.get(run.attempt, run)
        whole[run.attempt] = Interval(run.attempt, min(known.start, run.start), max(known.end, run.end))
    return whole


def _about(
    outcome: Outcome, runs: Sequence[Interval], results: Sequence[Result], tasks: Sequence[Line]
) -> dict[str, Any]:
    """Returns the batch's totals, and gives each line its place on the time axis."""
    attempts, timed = _attempts(runs), [result for result in results if result.started]
    queued_at = {result.started: result.started for result in timed}
    queued_at |= {run.start: attempts[run.attempt].start for run in runs if run.start in queued_at}
    busy = [(result.started, result.started + _duration(result)) for result in timed]
    axis = Axis([*busy, *((moment, moment) for moment in set(queued_at.values()))])
    for shown, result in zip(tasks, results, strict=True):
        if result.started:
            since = queued_at[result.started]
            shown["queuedAt"], shown["startedAt"] = axis.at(since), axis.at(result.started)
            shown["queued"] = round(result.started - since, 3)
    codes = Counter(code for task in tasks for code in {problem[:2] for problem in task["problems"]})
    return {
        "label": outcome.label,
        "id": outcome.batch_id,
        "state": outcome.state,
        "began": min((attempt.start for attempt in attempts.values()), default=None),
        "attempts": len(attempts),
        "seconds": round(sum(attempt.end - attempt.start for attempt in attempts.values()), 3),
        "counts": outcome.counts,
        "usage": outcome.usage._asdict(),
        "problems": [(*code, count) for code, count in sorted(codes.items(), key=_errors_first)],
        "length": axis.length,
        "folds": axis.folds,
    }


def _errors_first(item: tuple[tuple[str, str], int]) -> tuple[bool, int, str]:
    (level, code), count = item
    return level != "critical", -count, code


def _duration(result: Result) -> float:
    return max([result.elapsed, *(span.end for span in result.spans)])


def _task(result: Result, task: Task) -> Line:
    row: Mapping[str, Any] = (task.origin and task.origin.row) or {}
    properties = result.answer if isinstance(result.answer, dict) else {}
    problems = filter(None, (result.error, *result.warnings))
    return {
        **line_of(result.position, row, properties),
        "name": result.name,
        "session": result.sessionid,
        "status": result.status,
        "prompt": cut(_prompt_of(task)),
        "answer": result.answer_text if result.has_answer and not properties else None,
        "problems": [(problem.level, problem.code, problem.text) for problem in problems],
        "artifacts": result.artifacts,
        "model": result.model,
        "agreement": result.agreement,
        "tokens": result.usage.total,
        "cost": result.usage.cost,
        "seconds": _duration(result),
        "spans": result.spans,
        # A "retry" span is a request that failed; nothing followed the last span, so it was not retried.
        "retries": sum(span.kind == "retry" for span in result.spans[:-1]),
    }


def _prompt_of(task: Task) -> str:
    if isinstance(task.action, Prompt):
        return task.action.content
    if isinstance(task.action, Erased):
        return "(deleted with its session)"
    return getattr(task.action, "content", None) or f"({type(task.action).__name__.lower()})"
