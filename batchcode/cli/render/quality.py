"""Prints how good a batch's answers are: its score, its cascade, and how it compares with another."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.render.results import cost_text
from batchcode.tasks.cascade import Savings
from batchcode.tasks.score import FieldScore, Score

if TYPE_CHECKING:
    from batchcode.bulk.comparison import Comparison

_CONFUSIONS = 5


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


def _field_lines(field: FieldScore) -> Iterator[str]:
    seen = [
        (label, _percent(each.precision), _percent(each.recall), each.gold, each.answered)
        for label, each in field.labels.items()
        if each.gold or each.answered
    ]
    yield from terminal.table([("LABEL", "PRECISION", "RECALL", "GOLD", "ANSWERED"), *seen]) if seen else ()
    for (gold, answer), count in field.mistakes.most_common(_CONFUSIONS):
        given = "no answer" if answer is None else codec.compact(answer)
        yield terminal.flat(f"confusion: {count} x gold {codec.compact(gold)} got {given}")


def score_lines(score: Score) -> Iterator[str]:
    others = {"failed": score.failed, "without_gold": score.without_gold, "not_run": score.not_run}
    counts = "".join(f", {name}={count}" for name, count in others.items() if count)
    yield f"[score: accuracy {score.accuracy}{counts}]"
    for name, field in score.fields.items():
        if len(score.fields) > 1:
            yield terminal.flat(f"[field {name}: {field.accuracy}]")
        yield from _field_lines(field)


def cascade_lines(savings: Savings) -> Iterator[str]:
    cheap, main = (
        f"{rows} rows ({rows / savings.size:.1%})" for rows in (savings.cheap_rows, savings.main_rows)
    )
    yield f"[cascade: the cheap model answered {cheap}, the main model {main}]"
    yield f"[cascade: {savings.guarantee}]"
    if savings.trust.sampled:
        money = cost_text(savings.spared._replace(cost=savings.saved)) or "null"
        tokens = f"{savings.spared.total} of the main model's tokens, for {savings.cheap_usage.total} of the cheap one's"
        yield f"[cascade: saved={money}; it spared about {tokens}]"


def comparison_lines(comparison: "Comparison") -> Iterator[str]:
    found, test = comparison.public(), comparison.test
    counts = f"{found['rows']} rows joined, {found['same']} the same ({found['agreement']:.1%}), {found['differ']} differ"
    yield f"[compare: {counts}]"
    rows = [
        (
            letter.upper(),
            comparison.outcomes[side].label,
            ",".join(found[letter]["models"]) or None,
            found[letter]["failed"],
            found[letter]["left_out"],
            comparison.price(side).total,
            cost_text(comparison.price(side)),
            test and test.accuracies[side],
        )
        for side, letter in enumerate("ab")
    ]
    yield from terminal.table(
        [("RUN", "BATCH", "MODEL", "FAILED", "LEFT OUT", "TOKENS", "COST", "ACCURACY"), *rows]
    )
    yield test.in_words("A", "B") if test else "With known answers, --gold=COLUMN says which is better."
