"""Compares two recorded batches, and writes what differs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from batchcode import files
from batchcode.api.batches import StoredBatch
from batchcode.bulk.comparison import Comparison
from batchcode.bulk.scoring import leak_warnings
from batchcode.bulk.table_file import write
from batchcode.bulk.target import checked_page, checked_target, is_page
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.home import Home
from batchcode.tasks.view import View


class Compared(NamedTuple):
    """Holds a comparison, the file that was written of it, and what its reader should know."""

    comparison: Comparison
    out: str | None
    warnings: list[Diagnostic]

    def public(self) -> dict[str, Any]:
        return self.comparison.public() | {"out": self.out}


def _warnings(comparison: Comparison) -> list[Diagnostic]:
    found, gold = list[Diagnostic](), comparison.gold
    for side, outcome in enumerate(comparison.outcomes):
        found += leak_warnings(gold, outcome.rows.call.names) if gold and outcome.rows else ()
        if failed := comparison.failed(side):
            text = (
                f"{outcome.label} has no answer for {failed} of the rows, which count as different and wrong."
            )
            found.append(warning("BATCH_INCOMPLETE", text))
    if gold and not comparison.test:
        found.append(warning("NO_GOLD", "No joined row has a known answer, so neither run is scored."))
    return list(dict.fromkeys(found))


def compare_batches(home: Home, refs: Sequence[str], view: View, out: str | None = None) -> Compared:
    """`out` is a table of the rows that differ, or by its ending a page."""
    first, second = (StoredBatch.find(home, ref).unscored() for ref in refs)
    if view.fields and not (out and not is_page(out)):
        raise Failure(
            "INVALID_ARGUMENT", "--fields shapes a table, and there is none.", "Add --out=FILE.csv."
        )
    comparison = Comparison(first, second, view.gold)
    warnings = _warnings(comparison)
    if out and is_page(out):
        from batchcode.bulk.report.comparison import comparison_page

        files.publish(checked_page(out), comparison_page(comparison))
    elif out:
        out = checked_target(out, [*first.layout.inputs, *second.layout.inputs])
        warnings += write(comparison.differences(view.fields), out)[1]
    return Compared(comparison, out, warnings)
