"""Reads a saved eval, and finds what has changed since."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.documents.text import MAX_INPUT_BYTES, read_text
from batchcode.evals.scores import FORMAT, Scorecard, Tally
from batchcode.evals.suite import Suite
from batchcode.failure import Failure

Tallies = Mapping[tuple[str, str], Tally]  # by case and profile


class Shift(NamedTuple):
    """Pairs a case's earlier tally on a profile with its present one."""

    case: str
    profile: str
    before: Tally | None
    now: Tally | None

    def public(self) -> dict[str, Any]:
        before, now = (tally and tally._asdict() for tally in (self.before, self.now))
        return {"case": self.case, "profile": self.profile, "before": before, "now": now}


class Comparison(NamedTuple):
    """Lists the cases that differ from the baseline, by how they differ."""

    worse: list[Shift]
    better: list[Shift]
    new: list[Shift]
    gone: list[Shift]

    def public(self) -> dict[str, Any]:
        return {kind: [shift.public() for shift in shifts] for kind, shifts in self._asdict().items()}


def _is_entry(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and all(isinstance(entry.get(key), str) for key in ("case", "profile"))
        and all(codec.is_integer(entry.get(key)) for key in Tally._fields)
        and 0 <= entry["passed"] <= entry["runs"] > 0
    )


def _saved(path: str) -> Tallies:
    try:
        document = codec.parse_stored(codec.utf8(read_text(path, MAX_INPUT_BYTES)))
    except ValueError:
        document = None
    fields = document if isinstance(document, dict) else {}
    is_whole = fields.get("format") == FORMAT and not fields.get("interrupted")
    entries = fields.get("cases") if is_whole else None
    if not (isinstance(entries, list) and entries and all(map(_is_entry, entries))):
        cause = f"{path} is not the outcome of a finished eval."
        raise Failure("INVALID_BASELINE", cause, "Make one with `batchcode eval SUITE --save=FILE`.")
    return {(entry["case"], entry["profile"]): Tally(entry["passed"], entry["runs"]) for entry in entries}


def read_baseline(path: str, suite: Suite, profiles: Sequence[str]) -> Tallies:
    """Returns the saved tallies for these profiles. It refuses a baseline that could never fail."""
    saved = _saved(path)
    theirs = list(dict.fromkeys(profile for _, profile in saved))
    is_one_to_one = len(theirs) == len(profiles) == 1
    ours = {theirs[0]: profiles[0]} if is_one_to_one else {name: name for name in profiles}
    tallies = {(case, ours[profile]): tally for (case, profile), tally in saved.items() if profile in ours}
    if not tallies:
        cause = f"{path} has none of these profiles, only {', '.join(theirs)}."
        hint = "Choose one of them with --modelconf, or save a new baseline."
        raise Failure("INVALID_BASELINE", cause, hint)
    if {case for case, _ in tallies}.isdisjoint(case.label for case in suite.cases):
        cause = f"{path} has none of the cases of {suite.path}."
        raise Failure("INVALID_BASELINE", cause, "Check both paths, or save a new baseline.")
    return tallies


def compare(card: Scorecard, baseline: Tallies) -> Comparison:
    comparison, tallies = Comparison([], [], [], []), card.tallies
    for key, now in tallies.items():
        before = baseline.get(key)
        if before is None:
            comparison.new.append(Shift(*key, None, now))
        elif now.is_below(before):
            comparison.worse.append(Shift(*key, before, now))
        elif before.is_below(now):
            comparison.better.append(Shift(*key, before, now))
    comparison.gone.extend(Shift(*key, tally, None) for key, tally in baseline.items() if key not in tallies)
    return comparison
