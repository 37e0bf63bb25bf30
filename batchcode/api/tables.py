"""Checks and writes a batch's table of results. The table code is loaded only if there is one."""

from collections.abc import Sequence

from batchcode.failure import Failure, as_failure, warning
from batchcode.tasks.result import Outcome


def checked_out(path: str | None, inputs: Sequence[str]) -> str | None:
    """Returns the table's absolute path. Raises Failure if it cannot be written, or would replace an input."""
    if path is None:
        return None
    from batchcode.bulk.target import checked_target

    return checked_target(path, inputs)


def write_table(outcome: Outcome, path: str | None) -> Outcome:
    if path:
        from batchcode.bulk.table import write_outcome

        write_outcome(outcome, path)
    return outcome._replace(table=path)


def with_table(outcome: Outcome, path: str | None) -> Outcome:
    """Writes the table. If that fails, the outcome says so, and its answers are to be shown instead."""
    command = f"`batchcode batch show {outcome.batch_id} --out=FILE`"
    if outcome.is_too_long_to_wait_for:
        text = f"The table is not written after an interruption, as it has {outcome.size:,} rows. {command} writes it."
        return outcome._replace(warnings=(*outcome.warnings, warning("TABLE_SKIPPED", text)))
    try:
        return write_table(outcome, path)
    except OSError as error:
        failure = Failure(
            "SAVE_FAILED",
            f"The table was not written: {as_failure(error).cause}",
            f"{command} writes it again.",
        )
        return outcome._replace(warnings=(*outcome.warnings, failure.diagnostic()))
