"""Shows a comparison of two batches as a page."""

from batchcode.bulk.comparison import Comparison, Pair
from batchcode.bulk.report.findings import NO_ANSWER, Findings, is_categorical, shown
from batchcode.bulk.report.page import Line, line_of, page


def _change(pair: Pair) -> str:
    names = {(True, True): "both right", (True, False): "only A right", (False, True): "only B right"}
    return names.get(pair.rights, "both wrong") if pair.rights else "no known answer"


def _line(comparison: Comparison, pair: Pair) -> Line:
    answers: dict[str, object] = {}
    for side, letter in enumerate("AB"):
        cells, columns = comparison.cells(pair, side), comparison.sides[side].columns
        error = columns.name_of("error")
        answers |= {
            f"{letter}: {name}": cells[name] for name in (*columns.answers, error) if cells[name] is not None
        }
    answers |= {"outcome": _change(pair)} if comparison.test else {}
    return line_of(pair.first.result.position, comparison.given(pair), answers)


def _matrices(findings: Findings, comparison: Comparison) -> None:
    first, second = comparison.sides

    def value(pair: Pair, side: int, column: str) -> str:
        is_answered = (pair.first, pair.second)[side].result.status == "completed"
        return shown(comparison.cells(pair, side)[column]) if is_answered else NO_ANSWER

    for column in (name for name in first.columns.answers[:12] if name in second.columns.answers):
        pairs = {
            at: (value(pair, 0, column), value(pair, 1, column)) for at, pair in enumerate(comparison.pairs)
        }
        if first.has_labels(column) or is_categorical(answer for answer, _ in pairs.values()):
            findings.matrix(f"A against B: {column}", ("A", "B"), pairs)


def comparison_page(comparison: Comparison) -> bytes:
    findings, test, pairs = Findings(), comparison.test, comparison.pairs
    findings.say(
        test.in_words("A", "B") if test else "Without known answers, neither run can be called better."
    )
    findings.tile(
        "Agreement", f"{comparison.same / len(pairs):.1%}", f"{comparison.same:,} of {len(pairs):,} rows"
    )
    for letter, accuracy in zip("AB", test.accuracies if test else (), strict=False):
        findings.accuracy(f"Accuracy of {letter}", accuracy)
    for side, letter in enumerate("AB"):
        findings.cost(f"Cost of {letter}", comparison.price(side))
    findings.distribution(
        "Answers", {at: ["the same" if it.is_same else "different"] for at, it in enumerate(pairs)}
    )
    if test:
        findings.distribution("Against the known answers", {at: [_change(it)] for at, it in enumerate(pairs)})
    _matrices(findings, comparison)
    sides = [
        f"{letter} is {comparison.outcomes[side].label} ({', '.join(comparison.models(side)) or 'no model'})"
        for side, letter in enumerate("AB")
    ]
    label = " against ".join(outcome.label for outcome in comparison.outcomes)
    return page(
        {"label": label, "id": " · ".join(sides)}, findings, [_line(comparison, pair) for pair in pairs]
    )
