"""A batch's outcome as text."""

from __future__ import annotations

from collections.abc import Iterator

from batchcode import codec
from batchcode.cli import terminal
from batchcode.failure import Diagnostic
from batchcode.runner.result import Outcome, Result


def _block(result: Result) -> Iterator[str]:
    name = terminal.flat(result.name)
    status = "failed" if result.status == "skipped" else result.status  # v0.3.3's readers know three words
    session = f"sessionid={result.sessionid or 'unresolved'}"
    yield ""
    yield f"{name}/status: {status}, {session}, elapsed {result.elapsed:.1f}s, submitted={codec.compact(result.submitted)}"
    if result.renamed_from:
        yield f"{name}/renamed-from: {result.renamed_from}"
    if result.created:
        yield f"{name}/session: created"
    if ids := result.input_evt_ids:
        events = f"evt_id={ids[0]}" if len(ids) == 1 else f"evt_ids={codec.compact(ids)}"
        yield f"{name}/input: msg_id={result.input_msg_id}, {events}"
    for evt_id, text in result.remarks:
        yield f"{name}/evt/{evt_id}: {text}"
    if result.has_answer:
        yield f"{name}/answer: {result.answer_text}"
    for path in result.artifacts:
        yield f"{name}/artifact: {terminal.flat(path)}"


def headline(outcome: Outcome) -> str:
    done = sum(result.status not in ("pending", "running") for result in outcome.results)
    longest = max((result.elapsed for result in outcome.results), default=0)
    return f"[task {done}/{len(outcome.results)} done, max_elapsed {longest:.1f}s]"


def problems_of(result: Result) -> Iterator[Diagnostic]:
    for problem in (*result.warnings, *filter(None, [result.error])):
        yield problem._replace(where=(*problem.where, ("session", result.name)))


def stderr_lines(outcome: Outcome) -> Iterator[str]:
    problems = [problem for result in outcome.results for problem in problems_of(result)]
    yield from terminal.diagnostic_lines([*problems, *outcome.warnings])
    fine = any(result.fine for result in outcome.results)
    yield "[tool feedbacks are hidden in stderr]" if fine else "Tool call records are hidden"
    for result in outcome.results:
        for trace in result.traces:
            yield terminal.flat(
                f"{result.name}/evt/{trace.evt_id}: {trace.tool}: {codec.compact(trace.arguments)}"
            )


def print_outcome(outcome: Outcome, as_json: bool) -> int:
    if as_json:
        terminal.out(codec.compact(outcome.public()))
    else:
        terminal.out(headline(outcome), *(line for result in outcome.results for line in _block(result)))
    terminal.err(*stderr_lines(outcome))
    return outcome.exit_status
