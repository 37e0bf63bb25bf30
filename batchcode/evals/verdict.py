"""Concludes an eval: compares it with its baseline, writes its files and decides its exit status."""

from typing import NamedTuple

from batchcode.evals.baseline import Comparison, Tallies, compare
from batchcode.evals.output_files import Targets
from batchcode.evals.scores import Scorecard
from batchcode.failure import REFUSED, Diagnostic, interrupted, warning


class Verdict(NamedTuple):
    """Says whether an eval passed, and what its user should be told."""

    exit_status: int
    comparison: Comparison | None
    problems: list[Diagnostic]


def conclude(card: Scorecard, baseline: Tallies | None, targets: Targets) -> Verdict:
    problems, unwritten, results = list(card.outcome.warnings), targets.write(card), card.outcome.results
    if card.is_interrupted:
        repeat = f"With --batch, a repeat goes on; without, it pays for all {len(results)} runs."
        text = f"The eval was interrupted, so it is neither saved nor compared. {repeat}"
        note = interrupted().diagnostic()._replace(text=text)
        return Verdict(interrupted().exit_status, None, [*problems, note, *unwritten])
    if errors := sum(bool(result.error) for result in results):
        text = f"{errors} of {len(results)} tasks did not complete, and count as failed runs."
        problems.append(warning("BATCH_INCOMPLETE", text))
    comparison = compare(card, baseline) if baseline else None
    status = REFUSED if unwritten else int(bool(comparison.worse if comparison else card.failing))
    return Verdict(status, comparison, [*problems, *unwritten])
