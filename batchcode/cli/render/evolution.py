"""Prints an evolution's candidates and what may be believed of them."""

from collections.abc import Iterator

from batchcode.cli import terminal
from batchcode.cli.render.results import cost_text, usage_text
from batchcode.evals.evolution.commands import Checked
from batchcode.evals.evolution.state import Evolution, Round
from batchcode.evals.evolution.summary import conclusion, phase_of


def _sets(state: Evolution) -> str:
    train, validation, test = map(len, state.split)
    return f"[examples train={train}, validation={validation}, test={test}{' (sealed)' * (state.chosen is None)}]"


def checked_lines(checked: Checked) -> list[str]:
    figures = f"input_tokens={checked.estimate.input_tokens}, cost={cost_text(checked.estimate) or 'null'}"
    return [
        f"[evolve {checked.state.name} can {'go on' if checked.folder.exists() else 'start'}; nothing was written]",
        _sets(checked.state),
        f"[estimate for scoring this prompt on the validation set, output apart: {figures}]",
    ]


def round_line(number: int, ended: Round) -> str:
    return terminal.flat(f"round {number}: from candidate {ended.parent}, {ended.verdict}: {ended.reason}")


def status_lines(state: Evolution, is_live: bool = False) -> Iterator[str]:
    phase = phase_of(state, is_live)
    skipped = sum(each.verdict == "skipped" for each in state.rounds)
    why = f", as {state.stop}" * (phase == "stopped")
    yield f"[evolve {state.name} {phase}{why}; rounds={len(state.rounds)}, skipped={skipped}]"
    yield _sets(state)
    yield f"[usage {usage_text(state.spent)}]"
    rows = (
        (at, each.parent, each.round or None, state.validation(at))
        for at, each in enumerate(state.candidates)
    )
    yield from terminal.table([("CANDIDATE", "PARENT", "ROUND", "VALIDATION"), *rows])
    if state.best:
        yield f"\ncandidate {state.best}/prompt: {state.candidates[state.best].prompt}\n"
    if test := state.test:
        yield f"[test of the first prompt: {test.accuracies[0]}]"
        yield from [f"[test of candidate {state.chosen}: {test.accuracies[1]}]"] * bool(state.chosen)
        yield f"[verdict {state.verdict}]"
    yield conclusion(state)
    if state.active:
        yield f"Candidate {state.active} is active in {terminal.flat(state.setup.prompt_file)}."
    elif state.verdict == "accepted":
        yield f"`batchcode evolve activate {state.name}` puts it into {terminal.flat(state.setup.prompt_file)}."
