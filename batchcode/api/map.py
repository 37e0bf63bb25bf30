"""Defines `batchcode.map`, the public Python function for tables."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from batchcode.api.attachments import AttachmentReader
from batchcode.api.mapping import MapRequest, stage_of_map
from batchcode.api.run import as_json, outcome_of
from batchcode.bulk.answer_form import form_of
from batchcode.bulk.frames import records_of, table_of_records
from batchcode.bulk.map_input import MapInput, map_form
from batchcode.bulk.reading import opened
from batchcode.bulk.sources import table_of
from batchcode.bulk.table import table_of as result_table
from batchcode.documents.text import Encoding
from batchcode.failure import Diagnostic
from batchcode.home import locate
from batchcode.settings.profiles import checked_change
from batchcode.settings.table import Settings
from batchcode.tasks.options import Options
from batchcode.tasks.tally import Tally

Names = str | Iterable[str] | Mapping[str, str | type | None]


def _listed(names: Names | None) -> Any:
    """Turns any collection, such as a column's distinct values, into a list. A set is sorted, to be reused."""
    if isinstance(names, Iterable) and not isinstance(names, (str, Mapping)):
        names = sorted(names, key=str) if isinstance(names, (set, frozenset)) else list(names)
    if isinstance(names, Mapping):  # such as {"total": float}, or a label with None for its meaning
        names = {name: getattr(it, "__name__", it or "") for name, it in names.items()}
    return as_json(names)


def _of_rows(tally: Tally) -> Iterator[Diagnostic]:
    """Yields one example of each problem, as nobody may look at the column `error`."""
    for kind, count in tally.problems.counts.items():
        example = next(iter(tally.problems.examples[kind].values()))
        yield example._replace(text=f"{count:,} of {tally.counts.total():,} rows: {example.text}")


def map(
    rows: Any,
    prompt: str,
    *,
    labels: Names | None = None,
    extract: Names | None = None,
    answer_schema: Mapping[str, Any] | None = None,
    attach: Sequence[str | os.PathLike[str]] | str | None = None,
    pack: int = 1,
    fresh: bool = False,
    batch: str | None = None,
    limit: int | None = None,
    budget_tokens: float | None = None,
    budget_cost: float | None = None,
    fail_fast: bool = False,
    encoding: str | None = None,
    attach_encoding: str | None = None,
    sheet: str | None = None,
    chunk: int | None = None,
    explode: str | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Puts the prompt to each row as `batchcode map` does, and returns each row with its new columns.

    `rows` is a path, dicts, or a data frame of pandas or polars. `labels` may map each label to its meaning, and
    `extract` each field to its type. A row that fails says so in `status` and `error`, and is warned of. Input
    that is refused raises Failure, with nothing run.
    """
    sheet = None if sheet is None else str(sheet)  # a number is a name here, and the error lists the names
    values, home = as_json(settings), locate()
    options = Options(name=batch, parallel=values.pop("parallel", None), fresh=bool(fresh), limit=limit)
    options = options.replace(budget_tokens=budget_tokens, budget_cost=budget_cost, fail_fast=bool(fail_fast))
    options = options.replace(explode=explode)
    answer = form_of(_listed(labels), _listed(extract), as_json(answer_schema))
    request = MapRequest(answer, checked_change(Settings, values, []), pack, chunk=chunk, sheet=sheet)
    paths = [attach] if isinstance(attach, (str, os.PathLike)) else attach or ()
    form = map_form(prompt, "The prompt", [os.fspath(path) for path in paths])
    read = AttachmentReader(Encoding(attach_encoding, 'attach_encoding="cp1252"')).read
    named, records = Encoding(encoding, 'encoding="cp1252"').checked(), None
    with ExitStack() as held:
        if isinstance(rows, (str, os.PathLike)):
            request = request._replace(path=os.path.expanduser(rows))
            file = held.enter_context(opened(home, request.path))
            table = table_of(file._replace(encoding=named, sheet=sheet), form)
        elif records := records_of(rows):
            table = table_of_records(records)
        else:
            return []
        stage, options = stage_of_map(home, MapInput(table, form, read), request, options)
    outcome = outcome_of(stage, options)
    assert outcome.rows
    for problem in (*form.doubled_braces(table), *outcome.warnings, *_of_rows(outcome.rows.tally)):
        warnings.warn(f"{problem.code}: {problem.text}", stacklevel=2)
    return [dict(row) for row in result_table(outcome, inputs=records or ()).read()]
