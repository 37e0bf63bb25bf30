"""Lays out an eval's scores, its failing cases and its comparison with a baseline."""

from collections.abc import Iterator

from batchcode.cli import terminal
from batchcode.cli.render.results import cost_text
from batchcode.evals.baseline import Comparison
from batchcode.evals.scores import Score, Scorecard

_HEADINGS = ("profile", "passed", "pass rate", "task errors", "input tokens", "output tokens", "cost")
_HEADINGS_OF_LATENCY = ("median latency", "max latency")
_LISTED = 50  # failing cases, or changes of one kind, in the plain output


def _column(score: Score) -> tuple[object, ...]:
    rate = score.tally.rate
    percent = None if rate is None else f"{score.tally.passed * 1000 // score.tally.runs / 10:g}%"
    spent = score.usage.input_tokens, score.usage.output_tokens, cost_text(score.usage)
    latency = (None if seconds is None else f"{seconds:.2f}s" for seconds in (score.median, score.longest))
    return score.profile, score.tally, percent, score.errors, *spent, *latency


def _rest(total: int) -> list[str]:
    return [f"[{total - _LISTED} more; --json has them all]"] if total > _LISTED else []


def _failure_lines(card: Scorecard) -> Iterator[str]:
    failing = card.failing
    for (label, profile), tally in list(failing.items())[:_LISTED]:
        trials = [trial for trial in card.trials[label, profile] if trial.reasons and not trial.is_cut_short]
        yield f"failed: {label} on {profile}, {tally} passed, session {trials[0].result.name}"
        reasons = list(dict.fromkeys(reason for trial in trials for reason in trial.reasons))
        yield from (f"  {reason}" for reason in reasons[: max(3, len(trials[0].reasons))])
    yield from _rest(len(failing))


def _comparison_lines(comparison: Comparison) -> Iterator[str]:
    kinds = comparison._asdict()
    yield f"[baseline {', '.join(f'{kind}={len(shifts)}' for kind, shifts in kinds.items())}]"
    for kind, shifts in kinds.items():
        for case, profile, before, now in shifts if kind == "worse" else shifts[:_LISTED]:
            yield f"{kind}: {case} on {profile}, {' -> '.join(map(str, filter(None, (before, now))))}"
        yield from () if kind == "worse" else _rest(len(shifts))


def score_lines(card: Scorecard, comparison: Comparison | None) -> list[str]:
    size = f"cases={len(card.suite.cases)}, repeat={card.repeats}, batch={card.outcome.label}"
    columns = (_column(card.score(profile)) for profile in card.profiles)
    title = f"[eval {card.suite.path}{' interrupted' if card.is_interrupted else ''}, {size}]"
    lines = [title, *terminal.table(zip((*_HEADINGS, *_HEADINGS_OF_LATENCY), *columns, strict=True))]
    for section in (list(_failure_lines(card)), list(_comparison_lines(comparison)) if comparison else []):
        lines += ["", *section] if section else []
    return list(map(terminal.flat, lines))
