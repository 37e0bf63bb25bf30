"""Reads, waits for, resumes, cancels and deletes a batch by its record, whichever process runs it."""

import os
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from batchcode import files
from batchcode.api.tables import check_view, checked_out, scored, selected, with_table, write_table
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.home import Home
from batchcode.runner import record
from batchcode.runner.stored_batches import descendants_of, outcome_of, summary_of
from batchcode.runner.summary import Summary
from batchcode.store.batches import (
    CANCEL,
    BatchFolder,
    all_batches,
    batch_id_for,
    callers_batches,
    find_batch,
    is_child_id,
)
from batchcode.store.sessions import Store
from batchcode.tasks.events import Progress
from batchcode.tasks.options import Options
from batchcode.tasks.result import Outcome
from batchcode.tasks.stage import Source
from batchcode.tasks.view import AS_RECORDED, View

_POLL_SECONDS = 0.05
_CANCEL_SECONDS, _PROVIDER_SECONDS = 30, 900  # the second, if the process has jobs to cancel and collect


class StoredBatch(NamedTuple):
    """Acts on a batch through its record."""

    folder: BatchFolder

    @classmethod
    def find(cls, home: Home, ref: str) -> "StoredBatch":
        """Finds it by its name, its ID or `last`."""
        return cls(find_batch(home, ref))

    @classmethod
    def named(cls, home: Home, name: str) -> "StoredBatch":
        """Returns the one of this name, which need not exist."""
        return cls(BatchFolder(home, batch_id_for(name)))

    def outcome(self, out: str | None = None, view: View = AS_RECORDED, where: Sequence[str] = ()) -> Outcome:
        """Returns the results so far, and writes them to the table `out`. `view` goes over the batch's own."""
        outcome = self.unscored(view, bool(out))
        target = checked_out(out, outcome.layout.inputs)
        return write_table(scored(selected(outcome, where)), target)

    def unscored(self, view: View = AS_RECORDED, has_table: bool = True) -> Outcome:
        """Returns the results so far, with what is given of a view in place of the batch's own."""
        outcome = outcome_of(self.folder)
        if view == AS_RECORDED:
            return outcome
        whole = view.over(outcome.view)
        check_view(
            whole if has_table else view._replace(gold=whole.gold), has_table, self.source(), outcome.tasks
        )
        return outcome._replace(view=whole)

    def require_callers(self) -> None:
        """Refuses a batch that an agent has delegated, whose work is part of its parent's."""
        if is_child_id(self.folder.id):
            cause = f"The batch {self.folder.id} holds an agent's children, and can only be read by itself."
            raise Failure(
                "INVALID_ARGUMENT", cause, "Name their parent's batch; `batchcode batch list` shows it."
            )

    def recorded(self) -> Outcome:
        """Returns the results that the record has, without looking into sessions."""
        return outcome_of(self.folder, thorough=False)

    def summary(self) -> Summary:
        return summary_of(self.folder)

    def source(self) -> Source:
        return record.load(self.folder).header.source

    def sessions(self) -> set[str]:
        return {entry.sessionid for entry in record.load(self.folder).entries if entry.sessionid}

    def created_sessions(self) -> set[str]:
        return record.load(self.folder).created_sessions()

    def progress(self, seconds: float | None = None) -> Iterator[Progress | None]:
        """Yields many times a second, until the batch has ended or the time is up; None if there is no news."""
        deadline, last = time.monotonic() + (float("inf") if seconds is None else seconds), None
        while self.folder.is_live() and time.monotonic() < deadline:
            previous, last = last, record.load_progress(self.folder)
            yield None if last == previous else last
            time.sleep(_POLL_SECONDS)

    def with_own_table(self, outcome: Outcome) -> Outcome:
        """Writes the table that an ended batch was started with, unless its runner has done so."""
        known = record.load(self.folder)
        out = known.header.out or ""
        # Only writing such a table tells how many rows it has, and what it could not hold.
        must_write = (
            outcome.view.explode or outcome.view != known.header.view or out.lower().endswith(".xlsx")
        )
        if out and known.state and not must_write and files.modified(out) >= self.folder.last_start():
            return outcome._replace(table=out)
        return with_table(outcome, out)

    @property
    def is_deferred(self) -> bool:
        """Says whether it has rows to send to a batch API or to collect, and no process that does."""
        return not self.folder.is_live() and record.load(self.folder).is_deferred

    @property
    def was_cut_short(self) -> bool:
        """Says whether a signal or a kill has ended it, even before its start, and not `batch cancel` or its own end."""
        is_cancelled = os.path.lexists(self.folder.path(CANCEL))
        return not is_cancelled and record.load(self.folder).state in (None, "interrupted", "deferred")

    def table(self) -> str | None:
        """Returns the path of its own table, if that is there."""
        path = record.load(self.folder).header.out
        return path if path and os.path.exists(path) else None

    def cancel(self) -> bool:
        """Stops the batch's process and waits for its end. Returns whether there was one."""
        if was_live := self.folder.is_live():
            files.write(self.folder.path(CANCEL), b"")
        for _ in self.progress(_PROVIDER_SECONDS if self.folder.submission_names() else _CANCEL_SECONDS):
            pass
        if self.folder.is_live():
            hint = "It will once its process runs again."
            raise Failure("BUSY", "The batch was told to stop but has not yet.", hint)
        return was_live

    def delete(self, with_sessions: bool, is_forced: bool = False) -> tuple[int, list[Diagnostic]]:
        """Deletes the record, and returns how many of the sessions that it made went with it, and warnings."""
        from batchcode.runner.erase import delete_batch

        self.require_callers()
        with Store.open(self.folder.home, lenient=True) as store:
            orphans = self._orphans(is_forced)
            deleted, warnings = delete_batch(store, self.folder, with_sessions)
            return deleted, [*warnings, *orphans]

    def _orphans(self, is_forced: bool) -> list[Diagnostic]:
        """Warns of the jobs that a deletion leaves at the provider. Raises Failure instead unless it is forced."""
        if self.folder.is_live() or not self.folder.submission_names():
            return []
        from batchcode.store.submissions import sent_submissions

        try:
            jobs = [each.job or f"one with {each.token}" for each in sent_submissions(self.folder)]
        except Failure:
            jobs = ["one whose record is damaged"]
        cause = f"The batch has jobs at the provider, which go on and are billed: {', '.join(jobs)}."
        if jobs and not is_forced:
            ways = f"`batchcode batch wait {self.folder.id}` collects them, and `batch cancel` stops them."
            raise Failure("BUSY", cause, f"{ways} --force deletes the record all the same.")
        return [warning("FILES_LEFT", f"{cause} Cancel them there, and delete their files.")] if jobs else []

    def write_report(self, path: str, view: View) -> Sequence[Diagnostic]:
        """Writes the batch as one HTML page, and returns warnings about it."""
        from batchcode.bulk.report.batch import batch_page, runs_of
        from batchcode.bulk.target import checked_page
        from batchcode.tasks.rows import check_fits_in_memory

        path = checked_page(path, "For a table, use `batchcode batch show BATCH --out=FILE`.")
        if rows := record.load(self.folder).header.rows:
            check_fits_in_memory(rows.size, "A report")
        outcome = self.outcome(view=view)
        files.publish(
            path, batch_page(outcome, runs_of(self.folder), partial(descendants_of, self.folder.home))
        )
        return outcome.warnings


def list_batches(home: Home) -> list[StoredBatch]:
    return list(map(StoredBatch, callers_batches(home)))


def own_table(home: Home, options: Options, of_any_batch: bool = False) -> str | None:
    """Returns the table if an earlier call wrote it for this batch: a repeat must not take it for an input."""
    if not options.out or not os.path.exists(target := os.path.realpath(os.path.expanduser(options.out))):
        return None
    batches = [BatchFolder(home, batch_id_for(options.name))] * bool(options.name)
    batches = all_batches(home) if of_any_batch else batches
    return target if any(record.table_of(folder) == target for folder in batches) else None
