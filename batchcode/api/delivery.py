"""Tells a chat or a webhook how a batch has ended, through the outbox."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from heapq import nlargest
from itertools import islice

from batchcode import codec, files
from batchcode.channels.catalog import Channels
from batchcode.channels.outbox import DELIVERED, FAILED, PENDING, Delivery, Draft, Outbox, target_key_in
from batchcode.channels.sender import OF_A_COMMAND, Sender, problem_with
from batchcode.channels.target import Target
from batchcode.failure import Diagnostic, Failure, as_failure, warning
from batchcode.home import Home
from batchcode.tasks.result import Outcome, Result
from batchcode.tasks.tally import RowResults

_LISTED, _LONGEST_LISTED = 20, 4000
_GATEWAY_SECONDS, _POLL_SECONDS = 15, 0.05


def is_gateway_running(home: Home) -> bool:
    return files.is_locked(home.lock("gateway"))


def _said(result: Result, is_whole: bool) -> str:
    answer = result.answer_text if result.has_answer else ""
    if len(answer) > _LONGEST_LISTED and not is_whole:
        answer = f"{answer[:_LONGEST_LISTED]}…\n(Cut here. The session {result.name} has all of it.)"
    error = f"{result.error.code}: {result.error.text}" if result.error else ""
    return "\n".join(filter(None, (answer, error))) or result.status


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
    if outcome.rows and outcome.state != "interrupted":  # which must not wait for millions of rows to be read
        yield from _of_rows(outcome.rows, outcome)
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
    for row, result in outcome.rows.read() if outcome.rows and outcome.state != "interrupted" else ():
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


def flush(home: Home, target_keys: Sequence[str] | None = None) -> list[Diagnostic]:
    """Sends what is pending for these targets, or for all, unless the gateway does. Returns what went wrong."""
    problems: list[Diagnostic] = []
    sender = Sender(Channels(home), OF_A_COMMAND, problems.append)
    for key in () if is_gateway_running(home) else sender.targets() if target_keys is None else target_keys:
        try:
            sender.drain(key)
        except (Failure, OSError) as error:
            problems.append(as_failure(error).diagnostic())
    return problems


def await_delivery(home: Home, added: Sequence[Delivery]) -> list[Diagnostic]:
    """Sends these messages, or gives the gateway a moment to. Returns a problem for each that is not delivered."""
    outbox, ids, due = Outbox(home), [each.id for each in added], time.monotonic() + _GATEWAY_SECONDS
    with suppress(KeyboardInterrupt):  # they are on disk, and the caller has yet to print its answers
        flush(home, list(map(target_key_in, ids)))
        while is_gateway_running(home) and time.monotonic() < due:
            if not any(each.state == PENDING and not each.error for each in outbox.read(ids)[0]):
                break
            time.sleep(_POLL_SECONDS)
    found, problems = outbox.read(ids)
    return [*problems, *(problem_with(each) for each in found if each.state != DELIVERED)]


def deliver(home: Home, targets: Sequence[Target], draft: Draft, may_wait: bool = True) -> list[Diagnostic]:
    """Adds the message for each target and sends it. It raises nothing, as the work itself is done."""
    outbox, problems, added = Outbox(home), list[Diagnostic](), list[Delivery]()
    for target in targets:
        try:
            if (delivery := outbox.add(target, draft)).state == DELIVERED:
                text = f"{delivery.to} has had this same result, so it is not sent again."
                problems.append(warning("ALREADY_DELIVERED", text))
            else:
                added.append(outbox.retry(delivery.id) if delivery.state == FAILED else delivery)
        except (Failure, OSError) as error:
            cause = f"Nothing goes to {target.label}. {as_failure(error).cause}"
            hint = "Mend that, and run `batchcode batch show` with --deliver."
            problems.append(Failure("DELIVERY_FAILED", cause, hint).diagnostic())
    return [*problems, *(await_delivery(home, added) if may_wait else map(problem_with, added))]
