"""Pays for an evolution's trials and rewrites within its budget, and for none of them twice."""

from collections.abc import Sequence

from batchcode import codec
from batchcode.api.attachments import AttachmentReader
from batchcode.api.batches import StoredBatch
from batchcode.api.mapping import MapRequest, stage_of_map
from batchcode.api.start import admit
from batchcode.bulk.frames import table_of_records
from batchcode.bulk.map_input import MapInput, map_form
from batchcode.context.exchange import Usage, total_of
from batchcode.evals.evolution.examples import Examples, Follow
from batchcode.evals.evolution.reflection import REWRITE_FORM
from batchcode.evals.evolution.state import Evolution, Trial
from batchcode.failure import Diagnostic, Failure, interrupted
from batchcode.home import Home
from batchcode.settings.profiles import Change
from batchcode.store.evolutions import EvolutionFolder
from batchcode.tasks.options import Options
from batchcode.tasks.result import Outcome, Result
from batchcode.tasks.stage import Stage

OVER_BUDGET = "BUDGET_EXCEEDED"
_KEPT_CHARS = 1000
_OF_THE_MODEL = """
    ANSWER_INVALID EMPTY_ANSWER MODEL_INCOMPLETE LOOP_DETECTED ROUND_LIMIT TOOL_LIMIT CONTEXT_LIMIT CONTEXT_OVERFLOW
"""


def _is_the_prompts_fault(error: Diagnostic, is_general: bool) -> bool:
    """An outage or a spent budget says nothing of a prompt, so it must not count as a wrong answer."""
    may_be = error.code == "TASK_TIMEOUT" or dict(error.where).get("http_status") in (400, 413, 422)
    return error.code in _OF_THE_MODEL.split() or (may_be and not is_general)


def _answer_in(result: Result) -> str:
    if result.error:
        return f"none, but {result.error.code}"
    is_one_field = isinstance(result.answer, dict) and len(result.answer) == 1
    return codec.cell_text(*result.answer.values()) if is_one_field else result.answer_text


def reflection_stage(home: Home, profile: str, request: str, options: Options) -> tuple[Stage, Options]:
    """A rewrite is a map of one row, so that its answer is kept like any other."""
    table, form = table_of_records([{"request": request}]), map_form("{request}", "The request")
    asked = MapRequest(REWRITE_FORM, Change({"modelconf": profile}))
    return stage_of_map(home, MapInput(table, form, AttachmentReader(home=home).read), asked, options)


class Evaluator:
    """Runs an evolution's batches, and saves it after each. Its methods raise Failure if the work has to stop."""

    def __init__(
        self,
        folder: EvolutionFolder,
        state: Evolution,
        examples: Examples,
        parallel: int | None,
        follow: Follow,
    ) -> None:
        self.folder, self.state, self.examples = folder, state, examples
        self._parallel, self._follow = parallel, follow
        self.reserve = Usage()  # of the budget, which is not to be spent

    def save(self) -> None:
        self.state.save(self.folder)

    def _left(self, used: Sequence[Usage]) -> tuple[float | None, float | None]:
        tokens, cost, used = self.state.budget_tokens, self.state.budget_cost, [*used, self.reserve]
        return (
            None if tokens is None else tokens - sum(each.total for each in used),
            None if cost is None else round(cost - sum(each.cost or 0 for each in used), 12),
        )

    def can_afford(self, usage: Usage) -> bool:
        return all(
            left is None or left >= 0 for left in self._left([*self.state.spent_by_batch.values(), usage])
        )

    def _options(self, batch: str) -> Options:
        """A batch counts what it has spent itself, also before a kill, so it gets all that the others have left."""
        tokens, cost = self._left(
            [usage for name, usage in self.state.spent_by_batch.items() if name != batch]
        )
        if (tokens is not None and tokens <= 0) or (cost is not None and cost < 0):
            raise self._over_budget()
        return Options(name=batch, parallel=self._parallel, budget_tokens=tokens, budget_cost=cost)

    def _over_budget(self) -> Failure:
        flag = "--budget-tokens" if self.state.budget_cost is None else "--budget-cost"
        cause = f"The evolution has used {self.state.spent.total} tokens, and its budget has no room for the next step."
        return Failure(
            OVER_BUDGET, cause, f"Repeat the command with a larger {flag}; nothing is asked twice."
        )

    def _settle(self, outcome: Outcome, results: Sequence[Result]) -> None:
        self.state.spent_by_batch[outcome.label] = outcome.usage
        errors = [result.error for result in results if result.error]
        # A refusal of every example is about the account or the settings, whatever its status.
        is_general = outcome.is_shut_out or (len(errors) == len(results) > self.state.setup.minibatch)
        stops = [error for error in errors if not _is_the_prompts_fault(error, is_general)]
        if not (stops or outcome.state == "interrupted"):
            return
        self.save()
        if outcome.state == "interrupted":
            raise interrupted()
        if not (error := next((each for each in stops if each.code != OVER_BUDGET), None)):
            raise self._over_budget()
        raise Failure(error.code, error.text, "Then repeat the command, which goes on from here.")

    def trials(self, prompt: str, examples: Sequence[str]) -> list[Trial]:
        known, state = self.state.trials_of(prompt), self.state
        if due := [each for each in examples if each not in known]:
            own = "" if self.examples.shares_a_batch else f"-{codec.digest(codec.encode([prompt, due]))[:8]}"
            outcome, judged = self.examples.run(prompt, due, self._options(state.batch + own), self._follow)
            self._settle(outcome, [each.result for each in judged])
            for example, (result, faults) in zip(due, judged, strict=True):
                answer = _answer_in(result)
                texts = (codec.shorten(text, _KEPT_CHARS) for text in (answer, " ".join(faults)))
                known[example] = Trial(not (faults or result.error), next(texts), next(texts), result.price)
            self.save()
            if own:
                StoredBatch.find(self.folder.home, outcome.batch_id).delete(with_sessions=True)
        return [known[each] for each in examples]

    def price(self, prompt: str, examples: Sequence[str]) -> Usage:
        return total_of(trial.price for trial in self.trials(prompt, examples))

    def rewrite(self, request: str) -> Result:
        home, state = self.folder.home, self.state
        stage, options = reflection_stage(home, state.setup.reflect, request, self._options(state.batch))
        outcome = self._follow(admit(home, [stage], options))
        assert outcome.rows
        ((_, result),) = outcome.rows.read()
        self._settle(outcome, [result])
        return result
