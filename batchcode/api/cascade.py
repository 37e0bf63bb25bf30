"""Lets a cheap model answer the rows on which it can be trusted, and the main model the others."""

from collections.abc import Sequence

from batchcode.api.stages import Ask
from batchcode.api.votes import hold_votes
from batchcode.bulk.calibration import Check, calibrate
from batchcode.bulk.sampling import lot
from batchcode.failure import Failure, as_failure
from batchcode.runner.batch import Batch
from batchcode.runner.rows.stage import RowStage
from batchcode.tasks.cascade import Guess
from batchcode.tasks.votes import normal_form


class _Stopped(Exception):
    pass


class Cascade:
    """Runs a cascade. After a stop, a repeat draws the same samples, whose answers are on record."""

    def __init__(self, batch: Batch, rows: RowStage, ask: Ask) -> None:
        self._batch, self._rows, self._answers, self._ask = batch, rows, rows.choice, ask
        self._is_final = True

    def run(self) -> None:
        rows, answers = self._rows, self._answers
        # A resume may have changed the cheap model since it was calibrated.
        is_calibrated_model = rows.askers[1].respondent.question in (answers.state.cheap or ())
        try:
            if is_calibrated_model and rows.open_keys() and not (answers.trust and answers.trust.is_final):
                self._calibrate()
            if is_calibrated_model and answers.trust and answers.trust.cut:
                self._ask_cheap(rows.open_keys())
            self._ask(rows.askers[0], rows.open_keys())
        except _Stopped:
            return

    def _calibrate(self) -> None:
        answers, method = self._answers, self._rows.call.method
        rows = ((key, copy) for key in answers.due_keys() for copy in range(answers.main.count_of(key)))
        shuffled = [key for key, _ in sorted(rows, key=lambda row: lot(method.seed, row))]
        trust = calibrate(shuffled, method.target, self._check)
        try:
            self._rows.keep_trust(trust._replace(is_final=self._is_final))
        except OSError as error:
            self._halt(Failure("SAVE_FAILED", as_failure(error).cause, "Make room, then resume the batch."))

    def _check(self, keys: Sequence[int]) -> list[Check]:
        distinct, checks = list(dict.fromkeys(keys)), []
        self._ask_cheap(distinct)
        self._ask(self._rows.askers[0], distinct)
        self._heed_stop()
        for key in keys:
            cheap, main = self._answers.voted(key).answered, self._answers.main.ended(key)
            is_known = main is not None and not main.error
            self._is_final &= is_known
            agrees = cheap and main and is_known and normal_form(cheap.answer) == normal_form(main.answer)
            checks.append(Check(cheap and Guess.of(key, cheap), bool(agrees)))
        return checks

    def _ask_cheap(self, keys: Sequence[int]) -> None:
        """A row that it fails goes to the main model, but a server that fails most must not cost the full price."""
        voted, asked = self._answers.voted, [key for key in keys if not self._answers.voted(key).result]
        hold_votes(self._batch, self._rows, self._ask, asked)
        self._heed_stop()
        errors = [result.error for key in asked if (result := voted(key).result) and result.error]
        faults = [error for error in errors if error.code.startswith(("API_", "STREAM_"))]
        if 2 * len(faults) > max(len(asked), len(keys) / 2, 10):
            cause = f"The cheap model failed on {len(faults)} of {len(asked)} rows: {faults[0].text}"
            self._halt(
                Failure(
                    faults[0].code,
                    cause,
                    "Mend that and resume. If it cannot give log-probabilities, add --logprobs=false.",
                )
            )

    def _halt(self, reason: Failure) -> None:
        self._batch.runtime.halt(reason)
        raise _Stopped

    def _heed_stop(self) -> None:
        if any(asker.stop for asker in self._rows.askers):
            raise _Stopped
