"""`batchcode eval`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.launch import Console, options_of
from batchcode.cli.parser import Command, Parser
from batchcode.cli.results import cost_text
from batchcode.cli.run_flags import View, amount, count, session_change
from batchcode.cli.setting_flags import add_settings
from batchcode.failure import REFUSED, Diagnostic, interrupted, warning
from batchcode.runner.batch import Batch
from batchcode.scripting.baseline import Comparison, compare, read_baseline
from batchcode.scripting.eval_files import Targets, checked_targets
from batchcode.scripting.evaluation import evaluate, profiles_of
from batchcode.scripting.scores import Score, Scorecard
from batchcode.scripting.suite import read_suite
from batchcode.store.lifecycle import opened_home

_SUMMARY = """Run a suite of cases with expectations, and score each profile.
The exit status is 1 if a case failed; with --baseline, only if one got worse. See `batchcode help evals`."""
_EXAMPLE = """batchcode eval suite.jsonl --modelconf=small --modelconf=large --repeat=3
batchcode eval suite.jsonl --save=baseline.json
batchcode eval suite.jsonl --baseline=baseline.json --junit=eval.xml"""
_HEADINGS = (
    "profile",
    "passed",
    "pass rate",
    "task errors",
    "input tokens",
    "output tokens",
    "cost",
    "median latency",
    "max latency",
)
_LISTED = 50  # failing cases, or changes of one kind, in the plain output


def _declare(parser: Parser) -> None:
    parser.add_argument("suite", metavar="SUITE", help="JSON Lines: on each line a task with an expect key.")
    parser.flag("--repeat", "Run each case N times on each profile.", type=count, default=1, metavar="N")
    parser.flag("--save", "Keep the outcome as JSON.", metavar="FILE")
    parser.flag("--baseline", "Compare with a saved outcome, and name what got worse.", metavar="FILE")
    parser.flag("--junit", "Write JUnit XML for CI.", metavar="FILE")
    parser.switch("--json", "Print one JSON document.")
    parser.flag("--batch", "Name the batch. Repeating the command then resumes it.", metavar="NAME")
    parser.switch("--redo-changed", "Accept that a named batch's cases have changed, and run the new ones.")
    parser.flag("--budget-tokens", "The most that the eval may use.", type=count, metavar="N")
    parser.flag("--budget-cost", "The same in money; the profiles need prices.", type=amount, metavar="X")
    parser.set_defaults(fail_fast=False)
    add_settings(parser, ("parallel", "workdir"))
    # It takes the place of the setting's flag, which holds one value.
    parser.add_argument_group("profiles", conflict_handler="resolve").add_argument(
        "--modelconf", help="A profile to score; repeatable.", action="append", default=[], metavar="NAME"
    )


def _column(score: Score) -> tuple[object, ...]:
    rate = score.tally.rate
    return (
        score.profile,
        score.tally,
        None if rate is None else f"{score.tally.passed * 1000 // score.tally.runs / 10:g}%",
        score.errors,
        score.usage.input_tokens,
        score.usage.output_tokens,
        cost_text(score.usage),
        *(None if seconds is None else f"{seconds:.2f}s" for seconds in (score.median, score.longest)),
    )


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


def _print_plain(card: Scorecard, comparison: Comparison | None) -> None:
    size = f"cases={len(card.suite.cases)}, repeat={card.repeats}, batch={card.outcome.label}"
    columns = (_column(card.score(profile)) for profile in card.profiles)
    lines = [
        f"[eval {card.suite.path}{' interrupted' if card.is_interrupted else ''}, {size}]",
        *terminal.table(zip(_HEADINGS, *columns, strict=True)),
    ]
    for section in (list(_failure_lines(card)), list(_comparison_lines(comparison)) if comparison else []):
        lines += ["", *section] if section else []
    terminal.out(*map(terminal.flat, lines))


def _notes(card: Scorecard) -> list[Diagnostic]:
    notes = list(card.outcome.warnings)
    if card.is_interrupted:
        text = (
            "The eval was interrupted, so it is neither saved nor compared. With --batch, a repeat goes on."
        )
        notes.append(interrupted().diagnostic()._replace(text=text))
    elif errors := sum(bool(result.error) for result in card.outcome.results):
        text = f"{errors} of {len(card.outcome.results)} tasks did not complete, and count as failed runs."
        notes.append(warning("BATCH_INCOMPLETE", text))
    return notes


def _eval(arguments: Namespace) -> int:
    suite, options, display = (
        read_suite(arguments.suite, session_change(arguments)),
        options_of(arguments),
        Console(View()),
    )
    targets = checked_targets(Targets(arguments.save, arguments.junit), suite, arguments.baseline)
    with opened_home() as home, Batch(home, options, display) as batch:
        profiles = profiles_of(batch, arguments.modelconf)
        baseline = None if arguments.baseline is None else read_baseline(arguments.baseline, suite, profiles)
        try:
            card = evaluate(batch, suite, profiles, arguments.repeat)
        finally:
            display.panel.erase()
    comparison = compare(card, baseline) if baseline and not card.is_interrupted else None
    unwritten = targets.write(card)
    if card.is_interrupted:
        status = interrupted().exit_status
    else:
        status = REFUSED if unwritten else int(bool(comparison.worse if comparison else card.failing))
    if arguments.json:
        verdict = {"baseline": comparison and comparison.public(), "exit": status}
        terminal.out(codec.compact(card.public() | verdict))
    else:
        _print_plain(card, comparison)
    terminal.report([*_notes(card), *unwritten])
    return status


COMMANDS = {"eval": Command(_SUMMARY, _EXAMPLE, _declare, _eval)}
