"""Forecasts a map: how many rows are left to ask, and what their requests would cost."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from batchcode.agent import preview
from batchcode.context.exchange import Usage
from batchcode.context.tokens import estimate
from batchcode.failure import Failure
from batchcode.runner.rows.index import HELD, WAITING, RowIndex
from batchcode.runner.rows.stage import RowStage
from batchcode.tasks.preview import Forecast, TaskPreview
from batchcode.tasks.rows import MapRow, Packer

_SHOWN = 3  # of the requests, and as many of the refusals


def _waiting_rows(index: RowIndex) -> Iterator[MapRow]:
    repeated = set[int]()
    for key, line in index.due_lines():
        if index.locations[key] == WAITING and key not in repeated:
            repeated.update([key] * (index.count_of(key) > 1))
            yield index.rows.row(line)


def forecast(stage: RowStage, packer: Packer | None) -> Forecast:
    index, call, effective = stage.rehearse(), stage.call, stage.effective
    form = (packer.asked_schema, packer.instructions) if packer else (call.schema, call.instructions)
    fixed, rows = preview.fixed_tokens(effective, *form), _waiting_rows(index)
    usage, shown = Usage(), list[TaskPreview]()
    counts = Counter(done=index.tally.counts.total(), held=index.rows_that_are(HELD))
    counts["identical"] = index.rows_that_are(WAITING) - index.keys_that_are(WAITING)
    while group := list(islice(rows, packer.size if packer else 1)):
        prompt, failure = packer.pack(group).prompt if packer else call.prompt(group[0]), stage.refusal
        tokens = fixed + estimate(text := prompt.text)
        try:
            preview.require_fit(effective, tokens, len(text))
            usage = usage.plus(Usage(tokens).priced(effective.prices(tokens)))
        except Failure as overflow:
            failure = failure or overflow
        counts[state := "refused" if failure else "runnable"] += len(group)
        if sum(each.state == state for each in shown) < _SHOWN:
            task = call.task(group[0])._replace(action=prompt, name=index.name_of(group[0].position))
            shown.append(TaskPreview(group[0].position, task.name or "", task, state, failure))
    return Forecast(shown, usage, [*stage.warnings, *index.warnings()], counts, form[1])
