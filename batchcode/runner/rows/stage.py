"""Admits the rows of a map as the first stage of its batch, and hands in their results."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from batchcode import files
from batchcode.context.exchange import Usage, total_of
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.runner import record
from batchcode.runner.batch import Batch
from batchcode.runner.plan.planner import next_header
from batchcode.runner.pool.feed import not_started
from batchcode.runner.record import Header, Record
from batchcode.runner.row_state import RowState
from batchcode.runner.rows.answers import Answers
from batchcode.runner.rows.asker import Asker, Respondent
from batchcode.runner.rows.index import HELD, PENDING
from batchcode.runner.rows.row_file import RowFile
from batchcode.runner.rows.stored import answers_of
from batchcode.store.batches import PLAN, rows_name
from batchcode.store.sessions import Store
from batchcode.tasks.result import Result
from batchcode.tasks.stage import Stage

if TYPE_CHECKING:
    from batchcode.runner.rows.choice import Choice
    from batchcode.tasks.cascade import Trust

_REDO_LEFT = "The last redo did not finish, and its other rows keep their old answers. Repeating it goes on."
_CASCADE_ENDED = (
    "The cheap model's settings have changed, so its answers are kept and the other rows go to the main one."
)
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

    answers: Answers  # from `rehearse` or `admit` on, like the next two
    askers: list[Asker]  # one for each index that may get answers, in the order of `answers.indexes`
    _known: Record

    def __init__(self, batch: Batch, stage: Stage, respondents: Sequence[Respondent]) -> None:
        """`respondents` are the main model, and then a cascade's cheap one."""
        assert stage.source.map and stage.rows
        self._batch, self._stage, self.call, self._stored = batch, stage, stage.source.map, stage.rows
        self._respondents, self._earlier = respondents, total_of(())
        self.refusal = next((each.refusal for each in respondents if each.refusal), None)
        self.warnings: list[Diagnostic] = [*stage.warnings]
        self.warnings += (note for each in respondents for note in each.effective.warnings)

    @property
    def choice(self) -> "Choice":
        """Returns the answers of a map that has votes, a cascade or a redo."""
        return cast("Choice", self.answers)

    def _header(self) -> Header:
        header = next_header(self._known.header, self._batch.options, self._stage.source, is_first=True)
        for each in self._respondents if header.budget_cost is not None else ():
            each.effective.require_prices()
        return header._replace(rows=self._state(header.attempt))

    def _state(self, attempt: int) -> RowState:
        options, old, (main, *cheap) = self._batch.options, self._known.header.rows, self._respondents
        questions = {main.question: main.model} | dict(old.questions if old and options.is_resume else ())
        fresh = self._fresh_since() or (attempt if options.fresh else 0)
        state = RowState(
            self._stored.digest,
            self._stored.size,
            [*questions.items()],
            fresh,
            options.limit,
            old.has_derived_name if old and options.is_resume else options.has_derived_name,
            self.call.method.votes,
            next(((each.question, each.model) for each in cheap), None),
            redos=[each for each in old.redos if each.attempt > fresh] if old else (),
        )
        if self._known.has_unfinished_redo and not options.fresh:
            self.warnings.append(warning("REDO_UNFINISHED", _REDO_LEFT))
        if not (old and old.trust and self._keeps_trust(old, state, attempt)):
            return state
        if old.cheap != state.cheap:
            self.warnings.append(warning("SETTINGS_CHANGED", _CASCADE_ENDED))
        return state._replace(trust=old.trust, cheap=old.cheap)

    def _keeps_trust(self, old: RowState, new: RowState, attempt: int) -> bool:
        """Says whether a cascade's calibration still stands. A resume keeps finished rows under any settings."""
        before = self._known.header.source.map
        if not before or before.method != self.call.method or new.fresh == attempt:
            return False
        has_same_models = (old.questions[0][0], old.cheap) == (new.questions[0][0], new.cheap)
        return (old.digest, old.limit) == (new.digest, new.limit) and (
            has_same_models or self._batch.options.is_resume
        )

    def _fresh_since(self) -> int:
        """Returns the attempt that began the --fresh run which this call goes on with, or else 0."""
        options, known, old = self._batch.options, self._known, self._known.header.rows
        if old and options.is_resume:
            return old.fresh
        is_same = old and old.questions[0][0] == self._respondents[0].question
        if not (old and old.fresh and is_same and known.state != "completed"):
            return 0
        if not options.fresh:
            self.warnings.append(warning("FRESH_GIVEN_UP", _FRESH_GIVEN_UP))
        elif known.state == "incomplete":
            if options.limit and self._answers_so_far() >= options.limit:
                return 0  # that run has all that this one wants, so this is a new sample
            self.warnings.append(warning("FRESH_RESUMED", _FRESH_RESUMED))
        return old.fresh if options.fresh else 0

    def _answers_so_far(self) -> int:
        try:
            return answers_of(self._batch.folder, self._known).results(PENDING).tally.counts["completed"]
        except Failure:  # its rows are damaged, and this call replaces them
            return 0

    def _retired(self) -> Usage:
        """Returns what a named batch has spent on rows and questions that this call does not have."""
        header, old, new = self._known.header, self._known.header.rows, self.answers.state
        if not old or new.has_derived_name or old.counts_the_same_as(new):
            return header.retired
        try:
            spent = answers_of(self._batch.folder, self._known).usages()
        except Failure:  # its rows are damaged, and this call replaces them
            return header.retired
        left = total_of((header.retired, *spent)).minus(total_of(self.answers.usages()))
        return left if left.total > 0 else Usage()

    def _read_answers(self, header: Header) -> None:
        folder = self._batch.folder
        self.answers = Answers.of(folder, header, RowFile(folder, self._stored))
        self.askers = self._askers()

    def _askers(self) -> list[Asker]:
        answers, main, voter = self.answers, self._respondents[0], self._respondents[-1]
        asked = {answers.main: main} | dict.fromkeys(answers.voters, voter)
        askers = [Asker(self._batch, index, each, answers.usages) for index, each in asked.items()]
        for cheap in askers[1:] if answers.state.cheap else ():
            cheap.may_fail = True
        return askers

    def _borrow(self) -> None:
        for asker in self.askers:
            asker.borrow()

    def is_open(self, key: int) -> bool:
        """Says whether this call is to ask for a due row."""
        return self.answers.is_open(key)

    def open_keys(self) -> list[int]:
        return list(self.answers.open_keys())

    def rehearse(self) -> None:
        """Finds what is left to ask, as `admit` would, with nothing written."""
        self._batch.require_idle()
        self._known = record.load(self._batch.folder)
        self._read_answers(self._header())
        self._borrow()
        self._batch.runtime.blobs.lend(self._stored.blobs)

    def admit(self) -> None:
        """Writes the rows and the plan. Raises Failure, with nothing written, if they are refused."""
        batch, folder = self._batch, self._batch.folder
        if self.refusal:
            self.rehearse()
            if self.open_keys():
                raise self.refusal
        with Store.open(folder.home) as store:
            if self._stage.guard:
                self._stage.guard.check_stored(store, folder, ())
            batch.require_idle()
            self._known = known = record.load(folder)
            header = self._header()
            batch.lock()
        self._read_answers(header)
        self._write(header := header._replace(retired=self._retired()))
        paths = [asker.open(header) for asker in self.askers]
        self._borrow()
        files.sync([*paths, folder.path()])
        self._earlier, self._written = total_of(self.answers.usages()), header
        others = [known.spent_on(entry) for entry in known.all_entries]
        batch.enter(header, others, dict.fromkeys((*self.warnings, *self.answers.warnings())))
        self._expect()

    def _expect(self) -> None:
        """With several answers to a row, each pass adds its own rows instead."""
        if not self.answers.state.has_several_answers:
            main = self.answers.main
            self._batch.monitor.expect_rows(
                self._stored.size - main.rows_that_are(HELD), main.tally.counts.total()
            )

    def _plan(self, header: Header) -> tuple[str, bytes]:
        lines = record.plan_lines(header, self._known.entries, self._known.retired)
        return self._batch.folder.content(PLAN, lines)

    def _write(self, header: Header) -> None:
        folder, name, old = self._batch.folder, rows_name(self._stored.digest), self._known.header.rows
        is_kept = self._batch.options.is_resume and old and old.digest == self._stored.digest
        rows = [] if is_kept else [(folder.path(name), self._stored.file.blocks())]
        with self._batch.runtime.blobs.saving(self._stored.blobs):
            files.replace_all(
                [*rows, self._plan(header)], [folder.home.path("state"), folder.home.path("state", "batches")]
            )
        folder.remove_rows(but=name)

    def keep_trust(self, trust: "Trust") -> None:
        """Records a cascade's calibration, from which on the answers that it trusts stand."""
        files.replace_all([self._plan(self._written._replace(rows=self.answers.state._replace(trust=trust)))])
        self.choice.trust = trust

    def _unstarted(self) -> Result | None:
        """Returns the result of each row that this call has not got to."""
        if reason := self._batch.runtime.cancellation.reason:
            return PENDING.failed(reason)
        return next((not_started(PENDING, asker.stop) for asker in self.askers if asker.stop), None)

    def end(self) -> None:
        """Gives the batch the rows' results."""
        for asker in self.askers:
            asker.close()
        first_voter = (asker for asker in self.askers if asker.index is self.answers.voters[0])
        self._batch.warn(next(first_voter, self.askers[0]).warnings())
        self._batch.unstarted = unstarted = self._unstarted()
        self._batch.rows = self.answers.results(unstarted or PENDING)._replace(earlier=self._earlier)
