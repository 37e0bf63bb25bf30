"""Runs an evolution's rounds. Each is a function of the seed and of what is on record, so a repeat goes on."""

import random
from collections.abc import Callable
from itertools import takewhile

from batchcode.context.exchange import Usage
from batchcode.evals.evolution.evaluator import OVER_BUDGET, Evaluator
from batchcode.evals.evolution.reflection import objection_to, prompt_in, request_for
from batchcode.evals.evolution.search import minibatch_of, parent_of
from batchcode.evals.evolution.state import Candidate, Round
from batchcode.failure import Failure

_ROOM_TO_GROW = 1.5  # a better prompt is usually a longer one
_FAILURES_IN_A_ROW = 3


def _round(evaluator: Evaluator) -> Round:
    state, examples = evaluator.state, evaluator.examples
    number, validation = len(state.rounds), state.split.validation
    marks = [state.marks(at, validation) or [] for at in range(len(state.candidates))]
    parent = parent_of(marks, random.Random(f"{state.setup.seed} {number}"))
    prompt, batch = state.candidates[parent].prompt, minibatch_of(state.split.train, state.setup, number)
    trials = evaluator.trials(prompt, batch)
    if (before := sum(trial.is_right for trial in trials)) == len(batch):
        return Round(parent, "skipped", f"all {before} examples were right")
    inputs = [examples.inputs(each) for each in batch]
    evidence = zip(map("\n".join, inputs), trials, strict=True)
    reply = evaluator.rewrite(request_for(prompt, examples.about, evidence, number + 1))
    if not (text := prompt_in(reply)):
        return Round(
            parent, "failed", f"{reply.error.code}: {reply.error.text}" if reply.error else "no prompt came"
        )
    child = examples.usable(text)
    if child in (candidate.prompt for candidate in state.candidates):
        return Round(parent, "rejected", "it is a candidate already")
    if objection := objection_to(child, prompt, [text for own in inputs for text in own]):
        return Round(parent, "rejected", objection)
    after = sum(trial.is_right for trial in evaluator.trials(child, batch))
    scores = f"{after} of {len(batch)} right, against its parent's {before}"
    if after <= before:
        return Round(parent, "rejected", scores)
    evaluator.trials(child, validation)
    state.candidates.append(Candidate(child, parent, number + 1))
    return Round(parent, "kept", f"{scores}; candidate {len(state.candidates) - 1}")


def _reason_to_stop(evaluator: Evaluator, most: int) -> str | None:
    state = evaluator.state
    verdicts, (train, validation, test) = [each.verdict for each in state.rounds], state.split
    first, best = (evaluator.price(state.candidates[at].prompt, validation) for at in (0, state.best))
    evaluator.reserve = first.plus(best.times(_ROOM_TO_GROW)).times(len(test) / len(validation))
    if all(state.marks(state.best, validation) or ()):
        return "a candidate gets every validation example right"
    if len(list(takewhile("skipped".__eq__, reversed(verdicts)))) * state.setup.minibatch >= 2 * len(train):
        return "no training example is answered wrongly"
    if len(verdicts) - verdicts.count("skipped") >= most:
        return f"--rounds={most} allows no more rewrites"
    return (
        None if evaluator.can_afford(best) else "the budget has no room for another round and for `finalize`"
    )


def evolve(evaluator: Evaluator, most: int, on_round: Callable[[int, Round], None]) -> None:
    """Makes up to `most` rewrites in all, and keeps enough of the budget for `finalize`."""
    state, failures = evaluator.state, 0
    evaluator.trials(state.candidates[0].prompt, state.split.validation)
    while not (stop := _reason_to_stop(evaluator, most)):
        try:
            state.rounds.append(ended := _round(evaluator))
        except Failure as failure:
            if failure.code != OVER_BUDGET:
                raise
            stop = "the budget is spent, apart from what `finalize` needs"
            break
        evaluator.save()
        on_round(len(state.rounds), ended)
        failures = failures + 1 if ended.verdict == "failed" else failures * (ended.verdict == "skipped")
        if failures == _FAILURES_IN_A_ROW:
            cause = f"{failures} rewrites in a row have failed. The last: {ended.reason}"
            raise Failure(
                "REFLECTION_FAILED", cause, "Mend the profile of --reflect, and repeat the command."
            )
    state.stop, evaluator.reserve = stop, Usage()
    evaluator.save()


def finalize(evaluator: Evaluator) -> None:
    """Scores the first candidate and the best on the test set. The choice is on disk before any of it is seen."""
    state = evaluator.state
    if state.validation(0) is None:
        raise Failure(
            "EVOLUTION_UNFINISHED", "No prompt has been scored yet.", "Repeat `batchcode evolve run`."
        )
    state.chosen = state.best if state.chosen is None else state.chosen
    evaluator.save()
    for number in (0, state.chosen):
        evaluator.trials(state.candidates[number].prompt, state.split.test)
