"""Makes a call's tasks from its rows or its batch objects, and keeps those of its shard."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from batchcode.bulk.target import could_be_replaced
from batchcode.tasks.parse import TaskParser, check_count
from batchcode.tasks.stage import Layout, Source, Stage
from batchcode.tasks.task import Origin

if TYPE_CHECKING:
    from batchcode.bulk.form import Form
    from batchcode.bulk.rows import InputTable
    from batchcode.bulk.shard import Shard


def _share(shard: Shard | None, records: Iterable[Any], total: int) -> Sequence[int]:
    positions = shard.positions(records) if shard else range(total)
    check_count(len(positions))
    return positions


def stage_of_rows(table: InputTable, form: Form, parser: TaskParser, shard: Shard | None = None) -> Stage:
    """Returns a task for each row, with the form's templates filled in."""
    rows, tasks = list(table.rows), []
    form.check(table)
    warnings = (*table.warnings, *form.same_prompt(table, len(rows)))
    for position in _share(shard, map(form.portable_record, rows, range(len(rows))), len(rows)):
        row = rows[position]
        task = parser.task(form.record(row, position), row.place)
        tasks.append(task._replace(origin=Origin(position, row.values, row.readable)))
    paths = [row.values["path"] for row in rows if row.readable]
    if shard:  # the other shards' attachments are inputs too
        paths += (path for position, row in enumerate(rows) for path in form.record(row, position)["attach"])
    layout = Layout(
        tuple(table.columns), table.delimiter, len(rows) if shard else None, could_be_replaced(paths)
    )
    return Stage(tasks, Source(layout), warnings)


def shard_of_records(
    records: Sequence[tuple[Any, str]], parser: TaskParser, attach: Sequence[str], shard: Shard
) -> Stage:
    """Returns the shard's share of these batch objects, each of which comes with its place for messages."""
    positions = _share(shard, (record for record, _ in records), len(records))
    tasks = [parser.task(*records[at], attach)._replace(origin=Origin(at)) for at in positions]
    listed = (record.get("attach") for record, _ in records if isinstance(record, dict))
    paths = (path for paths in listed if isinstance(paths, list) for path in paths if isinstance(path, str))
    return Stage(tasks, Source(Layout(total=len(records), inputs=could_be_replaced((*attach, *paths)))))
