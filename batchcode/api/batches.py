"""Reads, waits for, resumes, cancels and deletes a batch by its record, whichever process runs it."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from batchcode import files
from batchcode.api.tables import check_view, checked_out, scored, selected, with_table, write_table
from batchcode.failure import Diagnostic, Failure
from batchcode.home import Home
from batchcode.runner import record
from batchcode.runner.stored_batches import outcome_of, summary_of
from batchcode.runner.summary import Summary
from batchcode.settings.profiles import Change
from batchcode.store.batches import CANCEL, BatchFolder, all_batches, batch_id_for, find_batch
from batchcode.store.sessions import Store
from batchcode.tasks.events import Progress
from batchcode.tasks.options import Options
from batchcode.tasks.result import Outcome
from batchcode.tasks.stage import ScriptCall, Source, Stage
from batchcode.tasks.view import AS_RECORDED, View

_POLL_SECONDS = 0.05
_CANCEL_SECONDS = 30


class Resumption(NamedTuple):
    """Holds what goes on with a batch: stages to start with the options, or else a script to run again."""

    stages: list[Stage]
    options: Options
    script: ScriptCall | None


class StoredBatch(NamedTuple):
    """Acts on a batch through its record."""

    folder: BatchFolder

    @classmethod
    def find(cls, home: Home, ref: str) -> "StoredBatch":
        """Finds it by its name, its ID or `last`."""
        return cls(find_batch(home, ref))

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

    def _options(self, header: record.Header, given: Options, change: Change) -> Options:
        return given.replace(
            name=header.name,
            batch_id=self.folder.id,
            is_resume=True,
            parallel=given.parallel or header.parallel,
            fail_fast=given.fail_fast or header.fail_fast,
            reduce=header.reduce and header.reduce._replace(change=header.reduce.change.then(change)),
            out=given.out or header.out,
            view=given.view.over(header.view),
        )

    def _stage_of_map(self, header: record.Header, change: Change) -> Stage:
        from batchcode.api.mapping import change_for_rows
        from batchcode.runner.rows.row_file import recorded_rows

        call = header.source.map
        assert header.rows and call
        source = header.source._replace(map=call._replace(change=change_for_rows(call.change.then(change))))
        return Stage((), source, rows=recorded_rows(self.folder, header.rows))

    def _goes_on_with_its_redo(self, known: record.Record) -> bool:
        """A redo that keeps failing must not keep a resume from the rows that have no answer at all."""
        if not known.has_unfinished_redo:
            return False
        has_failed = known.state == "incomplete" and known.causes[0].code != "BUDGET_EXCEEDED"
        return not has_failed or {*self.recorded().counts} <= {"completed"}

    def resumption(self, given: Options, change: Change) -> Resumption:
        """Returns the recorded call, with these options and settings on top."""
        known = record.load(self.folder)
        header, script = known.header, known.header.source.script
        if header.rows and self._goes_on_with_its_redo(known):
            last = header.rows.redos[-1]
            if "modelconf" in last.change.values.keys() - change.values.keys() and change.of_one_model:
                profile = last.change.values["modelconf"]
                cause = f"What is left is a redo on {profile}, and {change.of_one_model[0]} may be meant for another model."
                raise Failure("INPUT_CONFLICT", cause, "Leave it out, or repeat the `batch redo` command.")
            stage, options = self.redoing(
                last.where, given.replace(fresh=last.is_fresh), last.change.switched(change)
            )
            return Resumption([stage], options, None)
        options = self._options(header, given, change)
        if header.rows:
            return Resumption([self._stage_of_map(header, change)], options, None)
        asked = groupby((entry for entry in known.entries if not entry.task.role), lambda entry: entry.stage)
        groups = [[entry.task for entry in own] for _, own in asked]
        groups = [[task._replace(change=task.change.then(change)) for task in own] for own in groups]
        stages = [Stage(tasks, header.source) for tasks in groups or [[]]]
        return Resumption(stages, options, script and script._replace(change=script.change.then(change)))

    def redoing(self, where: Sequence[str], given: Options, change: Change) -> tuple[Stage, Options]:
        """Returns the call that asks again for the ended rows which meet the conditions, with these settings."""
        from batchcode.api.mapping import change_for_rows
        from batchcode.tasks.method import Redo

        header = record.load(self.folder).header
        if not header.rows:
            hint = "`batchcode task rerun SESSION` runs a task again, and `batch resume` the failed ones."
            raise Failure("INVALID_ARGUMENT", "Only the rows of a `map` can be redone.", hint)
        if not where:
            hint = "Choose them, as in --where='label=other'. `batchcode map … --fresh` asks every row again."
            raise Failure("INVALID_ARGUMENT", "A redo needs to know which rows.", hint)
        options = self._options(header, given, Change())
        outcome = selected(self.unscored(given.view), where)
        assert outcome.rows
        # The empty answer of a row that was never asked meets conditions such as label!=other.
        any_status = any(re.match(r"(?i)\s*(task_)?(status|error)\b", each) for each in where)
        results = (result for _, result in outcome.rows.read() if outcome.shows(result))
        positions = {it.position for it in results if it.has_had_its_turn or (any_status and it.has_ended)}
        stage, redo = self._stage_of_map(header, Change()), Redo(where, change_for_rows(change), positions)
        return stage._replace(redo=redo, warnings=[] if outcome.matched else outcome.warnings[-1:]), options

    def cancel(self) -> bool:
        """Stops the batch and waits for its end. Returns whether it was running."""
        if was_live := self.folder.is_live():
            files.write(self.folder.path(CANCEL), b"")
        for _ in self.progress(_CANCEL_SECONDS):
            pass
        if self.folder.is_live():
            hint = "It will once its process runs again."
            raise Failure("BUSY", "The batch was told to stop but has not yet.", hint)
        return was_live

    def delete(self, with_sessions: bool) -> tuple[int, list[Diagnostic]]:
        """Deletes the record, and returns how many of the sessions that it made went with it, and warnings."""
        from batchcode.runner.erase import delete_batch

        with Store.open(self.folder.home, lenient=True) as store:
            return delete_batch(store, self.folder, with_sessions)

    def write_report(self, path: str, view: View) -> Sequence[Diagnostic]:
        """Writes the batch as one HTML page, and returns warnings about it."""
        from batchcode.bulk.report.batch import batch_page, runs_of
        from batchcode.bulk.target import checked_page
        from batchcode.tasks.rows import check_fits_in_memory

        path = checked_page(path, "For a table, use `batchcode batch show BATCH --out=FILE`.")
        if rows := record.load(self.folder).header.rows:
            check_fits_in_memory(rows.size, "A report")
        outcome = self.outcome(view=view)
        files.publish(path, batch_page(outcome, runs_of(self.folder)))
        return outcome.warnings


def list_batches(home: Home) -> list[StoredBatch]:
    return list(map(StoredBatch, all_batches(home)))


def own_table(home: Home, options: Options, of_any_batch: bool = False) -> str | None:
    """Returns the table if an earlier call wrote it for this batch: a repeat must not take it for an input."""
    if not options.out or not os.path.exists(target := os.path.realpath(os.path.expanduser(options.out))):
        return None
    batches = [BatchFolder(home, batch_id_for(options.name))] * bool(options.name)
    batches = all_batches(home) if of_any_batch else batches
    return target if any(record.table_of(folder) == target for folder in batches) else None
