"""Scores a system prompt on the cases of an eval suite."""

from collections.abc import Sequence

from batchcode import codec
from batchcode.api.start import StagedBatch, dry_run
from batchcode.documents.text import MAX_INPUT_BYTES, Encoding, read_text
from batchcode.evals.evolution.examples import Follow, Judged
from batchcode.evals.evolution.state import Setup
from batchcode.evals.run import evaluate, profiles_of
from batchcode.evals.suite import Case, read_suite
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.settings.profiles import Change
from batchcode.tasks.options import Options
from batchcode.tasks.preview import Forecast
from batchcode.tasks.result import Outcome
from batchcode.tasks.stage import Stage
from batchcode.tasks.task import Prompt


def _content(case: Case) -> str:
    assert isinstance(case.task.action, Prompt)
    return case.task.action.content


class SuiteExamples:
    """Keeps a suite's cases. Making it raises Failure for one that cannot stand alone under the prompt."""

    shares_a_batch = False
    about = "It is the model's system prompt, and each input is a message from the user."

    def __init__(self, home: Home, setup: Setup) -> None:
        assert setup.suite
        self._home, self._setup, self._cases = home, setup, dict[str, Case]()
        self._suite = read_suite(
            setup.suite, setup.change, Encoding(setup.attach_encoding, "--attach-encoding=cp1252")
        )
        for case in self._suite.cases:
            if case.task.needs or "system_prompt" in case.task.change.values:
                cause = f"{case.place}: the case needs another, or has a system_prompt."
                hint = (
                    "The cases are split into sets and the file is their system prompt, so leave those out."
                )
                raise Failure("INVALID_SUITE", cause, hint)
            asked = [_content(case), case.task.fork_from, *(each.key for each in case.task.attachments)]
            self._cases.setdefault(codec.digest(codec.encode(asked))[:16], case)
        self.ids: Sequence[str] = list(self._cases)
        self.fingerprint = codec.digest(codec.encode([read_text(setup.suite, MAX_INPUT_BYTES), *self.ids]))

    def inputs(self, example: str) -> Sequence[str]:
        return [_content(self._cases[example])]

    def usable(self, rewrite: str) -> str:
        return rewrite

    def _under(self, prompt: str, examples: Sequence[str]) -> list[Case]:
        cases, change = map(self._cases.__getitem__, examples), Change({"system_prompt": prompt})
        return [
            case._replace(task=case.task._replace(change=case.task.change.then(change))) for case in cases
        ]

    def forecast(self, prompt: str, examples: Sequence[str], options: Options) -> Forecast:
        tasks = [case.task for case in self._under(prompt, examples)]
        return dry_run(self._home, Stage(tasks), options)

    def run(
        self, prompt: str, examples: Sequence[str], options: Options, follow: Follow
    ) -> tuple[Outcome, list[Judged]]:
        suite, chosen = self._suite._replace(cases=self._under(prompt, examples)), self._setup.change.values
        with StagedBatch(self._home, options) as batch:
            profiles = profiles_of(batch, [str(chosen["modelconf"])] if "modelconf" in chosen else [])
            card = evaluate(batch, suite, profiles, 1, follow)
        return card.outcome, [Judged(trial.result, trial.reasons) for (trial,) in card.trials.values()]
