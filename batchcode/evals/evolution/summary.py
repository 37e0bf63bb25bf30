"""Says what an evolution has found, as data and as a page. Until `finalize`, nothing here knows a test score."""

from collections.abc import Iterator
from typing import Any

from batchcode import files
from batchcode.bulk.report.findings import Findings
from batchcode.bulk.report.page import line_of, page
from batchcode.bulk.target import checked_page
from batchcode.evals.evolution.commands import Checked, stored_examples
from batchcode.evals.evolution.state import Evolution
from batchcode.store.evolutions import EvolutionFolder

_CHANGES = {(True, True): "both right", (True, False): "made worse", (False, True): "made better"}


def phase_of(state: Evolution, is_live: bool) -> str:
    if is_live:
        return "running"
    return "finalized" if state.test else "stopped" if state.stop and state.chosen is None else "interrupted"


def conclusion(state: Evolution) -> str:
    """Says in a sentence or two what may be believed so far."""
    test, best, finalize = state.test, state.best, f"`batchcode evolve finalize {state.name}`"
    if test and state.chosen:
        return test.in_words("the first prompt", f"candidate {state.chosen}")
    if test or (state.stop and not best):
        return "Inconclusive. No rewrite has beaten the first prompt on the validation set."
    if state.chosen is not None:
        return f"The test has not come to its end. {finalize} goes on with it."
    if not best:
        return "No rewrite has beaten the first prompt so far."
    return (
        f"Candidate {best} leads on the validation set. As it was chosen for that, its lead is no evidence yet: "
        f"{finalize} tests it on {len(state.split.test)} sealed examples, and ends the evolution."
    )


def _sets(state: Evolution) -> dict[str, int]:
    return {name: len(examples) for name, examples in state.split._asdict().items()}


def checked_document(checked: Checked) -> dict[str, Any]:
    estimate = {"input_tokens": checked.estimate.input_tokens, "cost": checked.estimate.cost}
    return {"name": checked.state.name, "examples": _sets(checked.state), "estimate": estimate}


def document(state: Evolution, is_live: bool = False) -> dict[str, Any]:
    candidates = [
        {"candidate": at, **each._asdict(), "validation": (found := state.validation(at)) and found.public()}
        for at, each in enumerate(state.candidates)
    ]
    test = state.test
    scores = (
        dict(zip(("first", "chosen"), (each.public() for each in test.accuracies), strict=True))
        if test
        else {}
    )
    return {
        "name": state.name,
        "state": phase_of(state, is_live),
        "stop": state.stop,
        "prompt_file": state.setup.prompt_file,
        "examples": _sets(state),
        "usage": state.spent._asdict(),
        "budget": {"tokens": state.budget_tokens, "cost": state.budget_cost},
        "rounds": [{"round": at, **each._asdict()} for at, each in enumerate(state.rounds, 1)],
        "candidates": candidates,
        "best": state.best,
        "active": state.active,
        "verdict": state.verdict,
        "conclusion": conclusion(state),
        **({"test": test.public() | scores} if test else {}),
    }


def _findings(state: Evolution) -> Findings:
    findings, test, best = Findings(), state.test, state.best
    findings.say(conclusion(state))
    for at, number in enumerate(dict.fromkeys((0, best))):
        who = f"Candidate {number}" if number else "The first prompt"
        if found := test.accuracies[at] if test else state.validation(number):
            findings.accuracy(f"{who}, on the {'test' if test else 'validation'} set", found)
    findings.cost("Cost", state.spent)
    return findings


def _candidates(state: Evolution) -> Iterator[tuple[object, ...]]:
    for at, each in enumerate(state.candidates):
        found = state.validation(at)
        yield at, each.parent, each.round or None, found and f"{found.right} of {found.scored}"


def write_page(folder: EvolutionFolder, state: Evolution, path: str) -> None:
    """Its table has the test examples once they are scored, and until then the validation examples."""
    path = checked_page(path)
    findings, examples, best = _findings(state), stored_examples(folder, state), state.best
    first, chosen = (state.trials_of(state.candidates[at].prompt) for at in (0, best))
    ids = state.split.test if state.test else state.split.validation
    lines, changes, known = [], {}, set(examples.ids)
    for place, each in enumerate(each for each in ids if each in first and each in known):
        old, new = first[each], chosen[each]
        change = (
            _CHANGES.get((old.is_right, new.is_right), "both wrong")
            if best
            else "right"
            if old.is_right
            else "wrong"
        )
        answers = {"first prompt": old.answer} | ({f"candidate {best}": new.answer} if best else {})
        notes = {"outcome": change, "feedback": new.feedback or old.feedback}
        lines.append(line_of(place, {"input": "\n".join(examples.inputs(each))}, answers | notes))
        changes[place] = [change]
    findings.distribution(f"The {'test' if state.test else 'validation'} examples", changes)
    findings.table("Candidates", ("Candidate", "Parent", "Round", "Validation"), _candidates(state))
    for at in dict.fromkeys((best, *range(len(state.candidates)))):
        findings.text(f"Candidate {at}" if at else "The first prompt", state.candidates[at].prompt)
    findings.table(
        "Rounds", ("Round", "Parent", "Verdict", "Why"), ((at, *it) for at, it in enumerate(state.rounds, 1))
    )
    about = {
        "label": f"Evolution {state.name}",
        "id": f"{phase_of(state, folder.is_live())}, rounds: {len(state.rounds)}",
    }
    files.publish(path, page(about, findings, lines))
