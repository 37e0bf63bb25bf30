"""Finds what a batch's answers say: how they are distributed, and how they score."""

from collections.abc import Sequence

from batchcode.bulk.gold import Gold
from batchcode.bulk.report.findings import NO_ANSWER, Findings, is_categorical, money, shown
from batchcode.bulk.report.page import cut
from batchcode.bulk.result_rows import Entry, ResultRows
from batchcode.tasks.cascade import Savings
from batchcode.tasks.result import Outcome
from batchcode.tasks.score import FieldScore, Score

_MOST_FIELDS = 12


def _distributions(findings: Findings, rows: ResultRows, entries: Sequence[Entry]) -> None:
    cells = {
        place: rows.columns.cells(result, is_spread)
        for place, (_, result, is_spread) in enumerate(entries)
        if result.status == "completed"
    }
    for column in rows.columns.answers[:_MOST_FIELDS]:
        values = {
            place: list(map(shown, value if isinstance(value := row[column], list) else [value]))
            for place, row in cells.items()
        }
        if is_categorical(value for own in values.values() for value in own) or (
            values and rows.has_labels(column)
        ):
            findings.distribution(f"Answers: {column}", values)
    if votes := {at: [f"{it.result.agreement:.0%}"] for at, it in enumerate(entries) if it.result.agreement}:
        findings.distribution("Agreement of the votes", votes)
    if len({each.result.model for each in entries} - {None}) > 1:
        findings.distribution("Answered by", {at: [shown(entries[at].result.model)] for at in cells})


def _label_table(findings: Findings, name: str, field: FieldScore) -> None:
    shares = ((label, each, (each.precision, each.recall)) for label, each in field.labels.items())
    rows = [
        (label, *(None if share is None else f"{share:.1%}" for share in both), each.gold, each.answered)
        for label, each, both in shares
        if each.gold or each.answered
    ]
    findings.table(f"Each {name}", ("Label", "Precision", "Recall", "Gold", "Answered"), rows)


def _score(findings: Findings, score: Score, gold: Gold, entries: Sequence[Entry]) -> None:
    verdicts = {place: found for place, each in enumerate(entries) if (found := gold.verdicts(*each[:2]))}
    marks = {at: ["right" if all(each.is_right for each in own) else "wrong"] for at, own in verdicts.items()}
    findings.distribution("Against the known answers", marks)
    if len(score.fields) > 1:
        findings.table(
            "Each field", ("Field", "Accuracy"), ((name, it.accuracy) for name, it in score.fields.items())
        )
    for name, field in score.fields.items():
        if field.labels and field.accuracy.scored:
            pairs = {
                place: (shown(each.gold), NO_ANSWER if each.answer is None else shown(each.answer))
                for place, own in verdicts.items()
                for each in own
                if each.field == name
            }
            if mistakes := {at: [" → ".join(pair)] for at, pair in pairs.items() if pair[0] != pair[1]}:
                findings.distribution("Mistakes: gold → answer", mistakes)
            _label_table(findings, name, field)
            findings.matrix(f"Confusion matrix: {name}", ("gold", "answer"), pairs)


def _cascade(findings: Findings, savings: Savings) -> None:
    findings.say(f"Cascade: {savings.guarantee}.")
    saved = f"spared about {savings.spared.total:,} of the main model's tokens"
    saved = saved if savings.saved is None else f"saved about {money(savings.saved)}"
    findings.tile(
        "Cheap model", f"{savings.cheap_rows / savings.size:.1%}", f"{savings.cheap_rows:,} rows", saved
    )


def findings_of(outcome: Outcome) -> Findings:
    findings, rows, score = Findings(), ResultRows(outcome), outcome.score
    entries = list(rows.entries())
    for note in outcome.warnings:
        findings.say(note.text, is_warning=True)
    if score:
        findings.accuracy(
            "Accuracy", score.accuracy, *[f"{score.failed:,} failed, and count as wrong"] * bool(score.failed)
        )
    if outcome.rows and outcome.rows.savings:
        _cascade(findings, outcome.rows.savings)
    if outcome.rows and outcome.rows.call.method.sample:
        findings.say(f"These are {outcome.rows.size:,} rows of the input, drawn at random.")
    if projected := outcome.projected:
        findings.cost("Projected for all rows", projected)
    _distributions(findings, rows, entries)
    if call := outcome.rows and outcome.rows.call:
        findings.text("The prompt", cut(call.content([f"{{{name}}}" for name in call.names])))
    if score and rows.gold and score.accuracy.scored:
        _score(findings, score, rows.gold, entries)
    return findings
