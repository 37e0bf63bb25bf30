"""Admits and runs the rows of a map, as the first stage of its batch."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from batchcode import files
from batchcode.agent.tool_setup import pre_check
from batchcode.context.exchange import Usage, total_of
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.runner import record
from batchcode.runner.batch import Batch
from batchcode.runner.plan.planner import next_header
from batchcode.runner.pool.feed import not_started
from batchcode.runner.record import Header, Record, RowState
from batchcode.runner.rows.answer_lines import BORROWED, encoded
from batchcode.runner.rows.feed import RowFeed
from batchcode.runner.rows.index import HELD, PENDING, WAITING, RowIndex
from batchcode.runner.rows.jobs import RowRuns
from batchcode.runner.rows.reuse import answers_elsewhere, question_of
from batchcode.runner.rows.row_file import RowFile
from batchcode.runner.rows.stored import index_of
from batchcode.store.batches import PLAN, rows_name
from batchcode.store.line_file import LineLog
from batchcode.store.sessions import Store
from batchcode.tasks.result import Result
from batchcode.tasks.rows import Merger, Packer
from batchcode.tasks.stage import Stage

if TYPE_CHECKING:
    from batchcode.runner.rows.pieces import Pieces

_FRESH_RESUMED = (
    "The last --fresh run left rows without an answer, so this one goes on with those alone. "
    "To ask every row again, give another --batch."
)
_FRESH_GIVEN_UP = (
    "The last --fresh run did not finish, so the rows that it did not reach have their older answers. "
    "--fresh asks every row again."
)


class RowStage:
    """Takes a map from its stored rows to their results. Making it writes nothing."""

    _runs: RowRuns  # from `admit` on

    def __init__(self, batch: Batch, stage: Stage) -> None:
        assert stage.source.map and stage.rows
        self._batch, self._stage, self.call, self._stored = batch, stage, stage.source.map, stage.rows
        resolver, conf = batch.runtime.resolver, self.call.change.apply({})
        self.refusal: Failure | None = None  # which matters only if a row has to be asked
        try:
            self.effective = resolver.check(conf)
            pre_check(batch.runtime.home, self.effective)
        except Failure as failure:
            self.effective, self.refusal = resolver.describe(resolver.merge(conf)), failure
        self.warnings: list[Diagnostic] = [*stage.warnings, *self.effective.warnings]
        self._question, self._earlier = question_of(self.call, self.effective), total_of(())

    def _header(self, known: Record) -> Header:
        options, stored, old = self._batch.options, self._stored, known.header.rows
        header = next_header(known.header, options, self._stage.source, is_first=True)
        questions = {self._question: self.effective.settings.model}
        if old and options.is_resume:
            questions |= dict(old.questions)
        if header.budget_cost is not None:
            self.effective.require_prices()
        fresh = self._fresh_since(known) or (header.attempt if options.fresh else 0)
        is_derived = old.has_derived_name if old and options.is_resume else options.has_derived_name
        return header._replace(
            rows=RowState(
                stored.digest,
                stored.size,
                [*questions.items()],
                fresh,
                options.limit,
                is_derived,
            )
        )

    def _fresh_since(self, known: Record) -> int:
        """Returns the attempt that began the --fresh run which this call goes on with, or else 0."""
        options, old = self._batch.options, known.header.rows
        if old and options.is_resume:
            return old.fresh
        if not (old and old.fresh and old.questions[0][0] == self._question and known.state != "completed"):
            return 0
        if not options.fresh:
            self.warnings.append(warning("FRESH_GIVEN_UP", _FRESH_GIVEN_UP))
        elif known.state == "incomplete":
            if options.limit and self._answers_in(known) >= options.limit:
                return 0  # that run has all that this one wants, so this is a new sample
            self.warnings.append(warning("FRESH_RESUMED", _FRESH_RESUMED))
        return old.fresh if options.fresh else 0

    def _answers_in(self, known: Record) -> int:
        try:
            return index_of(self._batch.folder, known).tally.counts["completed"]
        except Failure:  # its rows are damaged, and this call replaces them
            return 0

    def _retired(self, known: Record, index: RowIndex) -> Usage:
        """Returns what a named batch has spent on rows and questions that this call does not have."""
        old, new = known.header.rows, index.state
        if not old or new.has_derived_name or old.counts_the_same_as(new):
            return known.header.retired
        try:
            spent = index_of(self._batch.folder, known).usages()
        except Failure:  # its rows are damaged, and this call replaces them
            return known.header.retired
        left = total_of((known.header.retired, *spent)).minus(total_of(index.usages()))
        return left if left.total > 0 else Usage()

    def _borrowed(
        self, index: RowIndex, locations: Mapping[int, int], log: LineLog | None
    ) -> Iterator[tuple[int, int | None, Result]]:
        """Yields the answers that other batches have, and copies them so that they outlast those batches."""
        found = () if index.state.fresh else answers_elsewhere(self._batch.folder, self._question, locations)
        for key, result, exchange in found:
            yield key, log.append(encoded(key, BORROWED, result, exchange.to_json())) if log else None, result

    def _borrow(self, index: RowIndex, log: LineLog | None) -> None:
        for key, offset, result in self._borrowed(index, index.locations, log):
            index.add(key, offset or 0, result, is_reused=True)

    def pieces(self, index: RowIndex, merger: Merger, log: LineLog | None = None) -> tuple["Pieces", int]:
        """Takes the pieces' answers that other batches have, and also returns how many pieces are due then."""
        from batchcode.runner.rows.pieces import Pieces

        pieces = Pieces(index, merger)
        while True:  # with those, a row may have got to merges that other batches have too
            due, borrowed = dict.fromkeys(pieces.due_keys(), WAITING), False
            for key, offset, result in self._borrowed(index, due, log):
                pieces.add(key, offset, result)
                del due[key]
                borrowed = True
            if not borrowed:
                return pieces, len(due)

    def rehearse(self) -> RowIndex:
        """Finds what is left to ask, as `admit` would, with nothing written."""
        folder = self._batch.folder
        self._batch.require_idle()
        header = self._header(record.load(folder))
        self._borrow(index := RowIndex(folder, header, RowFile(folder, self._stored)), None)
        self._batch.runtime.blobs.lend(self._stored.blobs)
        return index

    def admit(self) -> None:
        """Writes the rows and the plan. Raises Failure, with nothing written, if they are refused."""
        batch, folder = self._batch, self._batch.folder
        if self.refusal and self.rehearse().keys_that_are(WAITING):
            raise self.refusal
        with Store.open(folder.home) as store:
            if self._stage.guard:
                self._stage.guard.check_stored(store, folder, ())
            batch.require_idle()
            header = self._header(known := record.load(folder))
            batch.lock()
        index = RowIndex(folder, header, RowFile(folder, self._stored))
        self._write(header := header._replace(retired=self._retired(known, index)), known)
        self._runs = RowRuns(header, self.effective._replace(warnings=()), index, batch.runtime)
        self._borrow(index, self._runs.log)
        files.sync([self._runs.log.path, folder.path()])
        self._earlier = total_of(index.usages())
        others = [known.spent_on(entry) for entry in known.all_entries]
        batch.enter(header, others, dict.fromkeys((*self.warnings, *index.warnings())))
        batch.monitor.expect_rows(self._stored.size - index.rows_that_are(HELD), index.tally.counts.total())

    def _write(self, header: Header, known: Record) -> None:
        folder, name = self._batch.folder, rows_name(self._stored.digest)
        plan = folder.content(PLAN, record.plan_lines(header, known.entries, known.retired))
        is_kept = (
            self._batch.options.is_resume
            and known.header.rows
            and known.header.rows.digest == self._stored.digest
        )
        rows = [] if is_kept else [(folder.path(name), self._stored.file.blocks())]
        with self._batch.runtime.blobs.saving(self._stored.blobs):
            files.replace_all(
                [*rows, plan], [folder.home.path("state"), folder.home.path("state", "batches")]
            )
        folder.remove_rows(but=name)

    def run_pieces(self, merger: Merger) -> None:
        """Asks for the waiting rows that have pieces."""
        from batchcode.runner.rows.piece_feed import PieceFeed

        runs = self._runs
        if (waiting := runs.index.keys_that_are(WAITING)) and not runs.has_stopped:
            pieces, due = self.pieces(runs.index, merger, runs.log)
            feed = PieceFeed(runs, self._batch.monitor, pieces)
            self._batch.execute(feed, max(waiting, due), runs.index.usages(), self.call.change)
            feed.end()

    def run(self, packer: Packer | None = None) -> None:
        """Asks the rows that are waiting. With a packer, it leaves those that have to be asked alone."""
        runs = self._runs
        if (waiting := runs.index.keys_that_are(WAITING)) and not runs.has_stopped:
            jobs = -(-waiting // packer.size) if packer else waiting
            feed = RowFeed(runs, self._batch.monitor, packer)
            self._batch.execute(feed, jobs, runs.index.usages(), self.call.change)

    def end(self) -> None:
        """Gives the batch the rows' results."""
        batch, runs = self._batch, self._runs
        runs.log.close()
        if reason := batch.runtime.cancellation.reason:
            batch.unstarted = PENDING.failed(reason)
        elif reason := batch.runtime.reason_not_to_start(self.effective):
            batch.unstarted = not_started(PENDING, reason)
        batch.rows = runs.index.results(batch.unstarted or PENDING)._replace(earlier=self._earlier)
