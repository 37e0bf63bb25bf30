"""Checks and writes a batch's table of results. The table code is loaded only if there is one."""

from collections.abc import Iterable, Sequence

from batchcode.failure import Failure, as_failure, warning
from batchcode.tasks.result import Outcome
from batchcode.tasks.stage import Source
from batchcode.tasks.task import Task


def checked_out(path: str | None, inputs: Sequence[str]) -> str | None:
    """Returns the table's absolute path. Raises Failure if it cannot be written, or would replace an input."""
    if path is None:
        return None
    from batchcode.bulk.target import checked_target

    return checked_target(path, inputs)


def check_explode(field: str | None, out: str | None, source: Source, tasks: Iterable[Task]) -> None:
    """Raises Failure unless there is a table, and the answers can have a list under that name."""
    if not field:
        return
    from batchcode.bulk.explode import check_field

    if not (out or source.map):
        raise Failure("INVALID_ARGUMENT", "--explode shapes a table, and there is none.", "Add --out=FILE.")
    if source.layout.total is not None:
        cause = "A shard's table keeps one row for each input, by which the shards are merged."
        raise Failure("INPUT_CONFLICT", cause, "Give --explode to `batchcode batch merge` instead.")
    check_field(field, [source.map.schema] if source.map else (task.answer_schema for task in tasks))


def write_table(outcome: Outcome, path: str | None) -> Outcome:
    if not path:
        return outcome._replace(table=None)
    from batchcode.bulk.table_file import write_outcome

    count, warnings = write_outcome(outcome, path)
    return outcome._replace(table=path, table_rows=count, warnings=(*outcome.warnings, *warnings))


def with_table(outcome: Outcome, path: str | None) -> Outcome:
    """Writes the table. If that fails, the outcome says so, and its answers are to be shown instead."""
    command = f"`batchcode batch show {outcome.batch_id} --out=FILE`"
    if outcome.is_too_long_to_wait_for:
        text = f"The table is not written after an interruption, as it has {outcome.size:,} rows. {command} writes it."
        return outcome._replace(warnings=(*outcome.warnings, warning("TABLE_SKIPPED", text)))
    try:
        return write_table(outcome, path)
    except (OSError, Failure) as error:
        failure = Failure(
            "SAVE_FAILED",
            f"The table was not written: {as_failure(error).cause}",
            f"{command} writes it again.",
        )
        return outcome._replace(warnings=(*outcome.warnings, failure.diagnostic()))
