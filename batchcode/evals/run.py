"""Runs a suite's cases on each profile, as often as asked, in one batch."""

import re
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from batchcode import codec
from batchcode.api.handle import Handle
from batchcode.api.start import StagedBatch
from batchcode.evals.expectations import Evidence
from batchcode.evals.scores import Scorecard, Trial
from batchcode.evals.suite import Case, Suite
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.profiles import Change
from batchcode.settings.table import Settings
from batchcode.tasks.attachment import fingerprint
from batchcode.tasks.parse import check_count
from batchcode.tasks.result import Outcome, Result
from batchcode.tasks.stage import Stage
from batchcode.tasks.task import Origin, Task


class _Slot(NamedTuple):
    case: Case
    profile: str
    repeat: int  # from 1

    def session_name(self, batch_id: str) -> str:
        """Lets tasks refer to each other, and a named batch tell apart two profiles of one model."""
        settings = sorted(Settings.without_secrets(self.case.task.change.values).items())
        mark = fingerprint(codec.compact([batch_id, self.case.label, self.profile, self.repeat, settings]))
        words = "-".join(re.findall(r"\w+", self.case.label.partition(" #")[0]))[:24].rstrip("-")
        return f"{words or 'case'}.{mark[:12]}"


def profiles_of(batch: StagedBatch, names: Sequence[str]) -> list[str]:
    """Returns the profiles' names, or the default one's if none is named. Raises if one cannot be read."""
    confs = [Settings.from_caller({"modelconf": name}) for name in names] or [{}]
    return list(dict.fromkeys(batch.resolver.profile_of(conf)[0] for conf in confs))


def _tasks(slots: Sequence[_Slot], batch_id: str) -> list[Task]:
    names = {(slot.case.label, slot.profile, slot.repeat): slot.session_name(batch_id) for slot in slots}
    tasks: list[Task] = []
    for position, (case, profile, repeat) in enumerate(slots):
        source = case.task.fork_from
        task = case.task._replace(
            name=names[case.label, profile, repeat],
            fork_from=source and names.get((source, profile, repeat), source),
            needs=tuple(names[label, profile, repeat] for label in case.task.needs),
            change=case.task.change.then(Change({"modelconf": profile, "granularity": "fine"})),
            origin=Origin(position, {"case": case.label, "profile": profile, "repeat": repeat}),
            alias=case.label,
            replaces=True,  # what is left of a deleted batch that had the same name
        )
        tasks.append(task)
    return tasks


def _trial(slot: _Slot, result: Result, home: Home) -> Trial:
    if result.error:
        reasons = [f"{result.error.code}: {result.error.text}"]
    else:
        workspace = home.workspace(str(result.sessionid))
        evidence = Evidence(result, slot.case.task.answer_schema is not None, workspace)
        reasons = [problem for each in slot.case.expectations if (problem := each.problem(evidence))]
    return Trial(slot.repeat, result, tuple(reasons))


def evaluate(
    batch: StagedBatch,
    suite: Suite,
    profiles: Sequence[str],
    repeats: int,
    follow: Callable[[Handle[Outcome]], Outcome],
) -> Scorecard:
    """Runs and scores the suite. Raises, with nothing paid or written, if any case could not start."""
    if repeats < 1:
        cause = "--repeat is not a whole number from 1."
        raise Failure("INVALID_ARGUMENT", cause, "Correct it, or leave it out.")
    check_count(len(suite.cases) * len(profiles) * repeats)
    # Profiles take turns, so that a budget or a slow hour is fair to all.
    combinations = product(range(1, repeats + 1), suite.cases, profiles)
    slots = [_Slot(case, profile, repeat) for repeat, case, profile in combinations]
    stage = Stage(_tasks(slots, batch.folder.id))
    for slot, planned in zip(slots, batch.preview(stage), strict=True):
        if planned.failure:
            raise planned.failure.within(slot.case.place)
    outcome = follow(batch.admit_last([stage]))
    trials: dict[tuple[str, str], list[Trial]] = {}
    for slot, result in zip(slots, outcome.results, strict=True):
        trials.setdefault((slot.case.label, slot.profile), []).append(_trial(slot, result, batch.home))
    return Scorecard(suite, profiles, repeats, trials, outcome)
