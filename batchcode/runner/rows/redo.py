"""Admits some rows of a map to be asked again. Their new answers go to a file of their own, and the old ones stay."""

import os

from batchcode.failure import Failure, warning
from batchcode.runner.batch import Batch
from batchcode.runner.row_state import RedoState, RowState
from batchcode.runner.rows.asker import Asker, Respondent
from batchcode.runner.rows.stage import RowStage
from batchcode.store.batches import answers_name
from batchcode.tasks.result import Result
from batchcode.tasks.stage import Stage
from batchcode.tasks.tally import Redone
from batchcode.tasks.votes import normal_form


class RedoStage(RowStage):
    """Goes on with the batch's last redo if that had the same settings, so that a repeat pays for nothing twice."""

    _keys: dict[int, int]  # of the chosen rows, with how many of them share each
    _repeats: set[int]  # those of them that are asked with the settings that gave their answer
    _has_same_conditions = False  # as an unfinished redo that this one goes on with
    _done: int  # further chosen rows, which an earlier redo with these settings has answered

    def __init__(self, batch: Batch, stage: Stage, respondent: Respondent) -> None:
        assert stage.redo
        super().__init__(batch, stage, [respondent])
        self._redo, self._respondent = stage.redo, respondent

    def _state(self) -> RowState:
        old, asked, is_fresh = self._known.header.rows, self._respondent, self._batch.options.fresh
        if not old or old.digest != self._stored.digest:
            raise Failure("BUSY", "Another call has just changed the batch's rows.", "Repeat the command.")
        where, change = list(self._redo.where), self._redo.change
        attempt = self._known.header.attempt + 1
        redo = RedoState(asked.question, asked.model, attempt, old.questions[0][0], where, change, is_fresh)
        last = next(reversed(old.standing_redos), None)
        redos = [each for each in old.redos if each == last or self._has_lines(each)]
        if last and last.question == asked.question:
            was_cut_short = self._known.has_unfinished_redo and last.is_fresh and last.where == where
            if was_cut_short or not is_fresh:
                self._has_same_conditions = last.where == where and self._known.has_unfinished_redo
                redos.remove(last)
                redo = redo._replace(attempt=last.attempt)
        # From here on the batch's state is the redo's, and no longer tells whether a --fresh run has finished.
        fresh = 0 if self._known.state == "completed" else old.fresh
        return old._replace(redos=[*redos, redo], fresh=fresh, since=old.since or self._known.header.attempt)

    def _has_lines(self, redo: RedoState) -> bool:
        path = self._batch.folder.path(answers_name(redo.file))
        return os.path.exists(path) and os.path.getsize(path) > 0

    def _askers(self) -> list[Asker]:
        choice, self._keys, self._repeats, self._done = self.choice, {}, set(), 0
        chosen, own = dict(choice.rows.keys_at(self._redo.positions)), choice.redos[-1]
        if self._has_same_conditions:  # which the rows that have their new answer may no longer meet
            chosen |= {key: own.count_of(key) for key, location in own.locations.items() if location >= 0}
        for key, rows in chosen.items():
            standing = choice.standing(key, before_last_redo=True)
            if standing.answered and standing.source.question_at(key) == self._respondent.question:
                if standing.source in choice.redos and not self._batch.options.fresh:
                    self._done += rows
                    continue
                self._repeats.add(key)
            self._keys[key] = rows
        return [Asker(self._batch, own, self._respondent, choice.usages)]

    def _borrow(self) -> None:
        """Takes an answer that these settings gave before, but never the one that is to be replaced."""
        asker = self.askers[0]
        asker.may_borrow = not self._batch.options.fresh
        asker.borrow(self._keys.keys() - self._repeats)
        asker.may_borrow &= not self._repeats  # which goes for the pieces of that answer too

    def is_open(self, key: int) -> bool:
        return key in self._keys and not self.askers[0].index.ended(key)

    def open_keys(self) -> list[int]:
        return list(filter(self.is_open, self._keys))

    def _expect(self) -> None:
        """Counts as done the chosen rows that have their new answer. Choosing the others adds them."""
        done = self._done + sum(rows for key, rows in self._keys.items() if not self.is_open(key))
        self._batch.monitor.expect_rows(done, done)

    def _unstarted(self) -> Result:
        """The rows that were not chosen stay as the batch's last run left them."""
        return self._known.unfinished(live=False)

    def end(self) -> None:
        """A row whose new answer did not come keeps its old one, so the batch itself has to say so."""
        asker = self.askers[0]
        results = ((asker.index.ended(key), rows) for key, rows in self._keys.items())
        lacking = [(result and result.error, rows) for result, rows in results if not result or result.error]
        if lacking and not self._batch.is_cancelled:
            stop = asker.stop.diagnostic() if asker.stop else None
            error = next(filter(None, (stop, *(error for error, _ in lacking))), warning("WORKER_FAILED", ""))
            counts = f"{sum(rows for _, rows in lacking):,} of {sum(self._keys.values()):,} rows"
            self._batch.abandon(
                Failure(error.code, f"{counts} got no new answer, and stay as they were.", error.text)
            )
        super().end()
        assert self._batch.rows
        self._batch.rows = self._batch.rows._replace(redone=self._redone())

    def _redone(self) -> Redone:
        redone = changed = 0
        for key, rows in self._keys.items():
            if (new := self.askers[0].index.ended(key)) and not new.error:
                old = self.choice.standing(key, before_last_redo=True).answered
                redone += rows
                changed += rows * (not old or normal_form(old.answer) != normal_form(new.answer))
        return Redone(redone, changed)
