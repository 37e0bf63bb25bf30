"""Forecasts a map: how many rows are left to ask, and what their requests would cost."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from batchcode.agent import preview
from batchcode.agent.runtime import Runtime
from batchcode.context.exchange import Usage
from batchcode.deadline import Deadline
from batchcode.failure import Diagnostic, Failure
from batchcode.runner.rows.index import HELD, WAITING, RowIndex
from batchcode.runner.rows.row_file import can_be_packed
from batchcode.runner.rows.stage import RowStage
from batchcode.tasks.preview import Forecast, TaskPreview
from batchcode.tasks.rows import MapRow, Merger, Packer
from batchcode.tasks.task import Prompt

_SHOWN = 3  # of the requests, and as many of the refusals


def _waiting_rows(index: RowIndex) -> Iterator[tuple[MapRow, bool]]:
    """Yields each with whether it can be packed."""
    repeated = set[int]()
    for key, line in index.due_lines():
        if index.locations[key] == WAITING and key not in repeated:
            repeated.update([key] * (index.count_of(key) > 1))
            yield index.rows.row(line), can_be_packed(line)


def _groups(index: RowIndex, size: int) -> Iterator[list[MapRow]]:
    pack: list[MapRow] = []
    for row, can_pack in _waiting_rows(index):
        pack += [row] * can_pack
        if not can_pack:
            yield [row]
        elif len(pack) == size:
            yield pack
            pack = []
    yield from filter(None, [pack])


def forecast(stage: RowStage, runtime: Runtime, packer: Packer | None, merger: Merger | None) -> Forecast:
    index, call, effective = stage.rehearse(), stage.call, stage.effective
    alone, notes = (call.schema, call.instructions), dict[Diagnostic, None]()
    form = (packer.asked_schema, packer.instructions) if packer else alone
    fixed = [preview.fixed_tokens(effective, *each) for each in (alone, form)]
    read = runtime.attachment_reader(
        effective, Deadline(float("inf"), runtime.cancellation), notes.setdefault
    )
    pieces = merger and stage.pieces(index, merger)[0]
    usage, shown, due_pieces = Usage(), list[TaskPreview](), 0
    counts = Counter(done=index.tally.counts.total(), held=index.rows_that_are(HELD))
    counts["identical"] = index.rows_that_are(WAITING) - index.keys_that_are(WAITING)
    for group in _groups(index, packer.size if packer else 1):
        row, failure = group[0], stage.refusal
        prompts = [packer.pack(group).prompt if packer and group[1:] else call.prompt(row)]
        if len(notes) < _SHOWN:
            notes.update((note, None) for note in prompts[0].warnings())
        if pieces and row.pieces:
            progress = pieces.progress(row)
            prompts = [piece.prompt for piece in progress.due] or [
                progress.merge or Prompt(call.content(row.fill))
            ]
            due_pieces += len(progress.due)
        try:
            for prompt in prompts:
                tokens = preview.checked_tokens(effective, prompt, fixed[len(group) > 1], read)
                usage = usage.plus(Usage(tokens).priced(effective.prices(tokens)))
        except Failure as refusal:
            failure = failure or refusal
        counts[state := "refused" if failure else "runnable"] += len(group)
        if sum(each.state == state for each in shown) < _SHOWN:
            task = call.task(row)._replace(
                action=preview.readable(prompts[0], runtime.blobs), name=index.name_of(row.position)
            )
            shown.append(TaskPreview(row.position, task.name or "", task, state, failure))
    warnings = [*stage.warnings, *index.warnings(), *islice(notes, _SHOWN)]
    return Forecast(shown, usage, warnings, counts, form[1], due_pieces)
