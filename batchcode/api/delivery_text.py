"""Words a batch's result for a chat or a webhook, and gives it a key by which a repeat is known."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from heapq import nlargest
from itertools import islice

from batchcode import codec
from batchcode.channels.outbox import Draft
from batchcode.tasks.result import Outcome, Result
from batchcode.tasks.tally import RowResults

_LISTED, _LONGEST_LISTED = 20, 4000


def _said(result: Result, is_whole: bool) -> str:
    answer = result.answer_text if result.has_answer else ""
    if len(answer) > _LONGEST_LISTED and not is_whole:
        answer = f"{answer[:_LONGEST_LISTED]}…\n(Cut here. The session {result.name} has all of it.)"
    error = f"{result.error.code}: {result.error.text}" if result.error else ""
    return "\n".join(filter(None, (answer, error))) or result.status


def _rows_to_read(outcome: Outcome) -> RowResults | None:
    """An interrupted command must not wait for millions of rows to be read."""
    return outcome.rows if outcome.state != "interrupted" else None


def _of_rows(rows: RowResults, outcome: Outcome) -> Iterator[str]:
    """Yields a map's errors, and how often each label was given. Other answers are listed only if no table has them."""
    problems = rows.tally.problems
    for kind in sorted(kind for kind in problems.counts if kind[0] == "critical"):
        example = next(iter(problems.examples[kind].values()))
        yield f"{example.code} in {problems.counts[kind]:,} rows: {codec.shorten(example.text, 400)}"
    answered = (result for _, result in rows.read() if result.status == "completed" and outcome.shows(result))
    if list(rows.tally.answer_keys) == ["label"] and not rows.tally.has_other_answers:
        labels = Counter(codec.cell_text(each.answer.get("label")) for each in answered).most_common(_LISTED)
        yield "\n".join(f"{codec.one_line(label, 80)}: {count:,}" for label, count in labels)
    elif not outcome.table:
        yield from (
            f"{each.position + 1}: {_said(each, is_whole=False)}" for each in islice(answered, _LISTED)
        )
        more = (
            rows.tally.counts["completed"] - _LISTED if outcome.matched is None else sum(1 for _ in answered)
        )
        if more > 0:
            yield f"And {more:,} more."


def _of_tasks(outcome: Outcome) -> Iterator[str]:
    """Yields the results that no table has. Where there are too many, a reduce's and the failures go first."""
    pairs = zip(outcome.tasks, outcome.results, strict=True)
    told = [
        (bool(task.role), bool(result.error), result)
        for task, result in pairs
        if outcome.shows(result) and (task.role or result.error or not outcome.table)
    ]
    for place in sorted(nlargest(_LISTED, range(len(told)), key=lambda place: told[place][:2])):
        is_reduce, _, result = told[place]
        yield f"{result.name}: {_said(result, is_whole=is_reduce)}"
    if len(told) > _LISTED:
        yield f"And {len(told) - _LISTED:,} more, which `batchcode batch show {outcome.label}` prints."


def _paragraphs(outcome: Outcome) -> Iterator[str]:
    counts = ", ".join(f"{count:,} {status}" for status, count in sorted(outcome.counts.items()))
    usage = outcome.usage
    spent = f"{usage.total:,} tokens" + ("" if usage.cost is None else f", cost {usage.cost:.4g}")
    table = f"\nTable: {outcome.table}" if outcome.table else ""
    yield f"Batch {outcome.label}: {outcome.state}.\n{counts or 'No tasks'}; {spent}.{table}"
    yield from (f"{each.code}: {each.text}" for each in outcome.warnings if each.level == "critical")
    if rows := _rows_to_read(outcome):
        yield from _of_rows(rows, outcome)
    yield from _of_tasks(outcome)


def report_of(outcome: Outcome) -> str:
    """Returns the answer of a batch that has only one, and otherwise a summary."""
    is_single = outcome.size == 1 and not (outcome.exit_status or outcome.table or outcome.rows)
    if is_single and outcome.shows(outcome.results[0]):
        return outcome.results[0].answer_text
    return "\n\n".join(_paragraphs(outcome))


def _rows_digest(outcome: Outcome) -> str:
    """Tells a map from one of other rows, whose summary may read the same."""
    digest = hashlib.sha256()
    for row, result in rows.read() if (rows := _rows_to_read(outcome)) else ():
        is_answered = result.status == "completed"  # a row that fails again has started anew, and is no news
        digest.update(codec.encode([row.values, is_answered and result.started]))
    return digest.hexdigest()


def draft_for(outcome: Outcome, own_text: str, status: int) -> Draft:
    """Returns the report, or a text in its place. A repeat of the batch that has changed nothing gives the same key."""
    report = report_of(outcome)
    gist = report_of(outcome._replace(table=None)) if outcome.table else report
    gist += own_text * (own_text not in report)  # scores are news, and a label out of its JSON is not
    text = own_text if own_text.strip() else report
    details = {"batch": outcome.batch_id, "batch_name": outcome.batch_name, "exit": status}
    key = codec.compact([outcome.batch_id, outcome.usage, status, gist, _rows_digest(outcome)])
    return Draft(key, f"result of {outcome.label}", text, details=details)
