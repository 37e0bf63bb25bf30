"""Checks, runs and finalizes an evolution, for the command and for Python."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from batchcode import codec
from batchcode.api.defaults import for_a_map
from batchcode.api.handle import Handle
from batchcode.api.mapping import change_for_rows
from batchcode.api.start import dry_run
from batchcode.bulk.form import Form
from batchcode.bulk.map_input import map_form
from batchcode.bulk.rows import InputTable, Row
from batchcode.context.exchange import Usage
from batchcode.evals.evolution import rounds
from batchcode.evals.evolution.activation import read_prompt
from batchcode.evals.evolution.evaluator import Evaluator, reflection_stage
from batchcode.evals.evolution.examples import Examples, Follow
from batchcode.evals.evolution.row_examples import RowExamples
from batchcode.evals.evolution.search import split_of
from batchcode.evals.evolution.state import Candidate, Evolution, Round, Setup
from batchcode.evals.evolution.suite_examples import SuiteExamples
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.home import Home
from batchcode.settings.merge import Resolver
from batchcode.settings.profiles import Change, profile_name
from batchcode.store.evolutions import ROWS, EvolutionFolder
from batchcode.tasks.options import Options

USUAL_ROUNDS = 20
_SMALL_TEST = 50


class Request(NamedTuple):
    """Holds a call of `check` or `run`."""

    setup: Setup
    read_table: Callable[[Form], AbstractContextManager[InputTable]] | None  # unless there is a suite
    options: Options  # of which `parallel` and the budgets count
    name: str | None = None
    rounds: int = USUAL_ROUNDS


class Checked(NamedTuple):
    """Holds an evolution that could run, as it would begin."""

    folder: EvolutionFolder
    state: Evolution
    examples: Examples
    estimate: Usage  # of the input for scoring the first prompt on the validation set
    warnings: list[Diagnostic]


def _fingerprints(home: Home, setup: Setup, prompt: str, examples: Examples) -> dict[str, str]:
    resolver, change = (
        Resolver(home),
        setup.change if setup.suite else change_for_rows(for_a_map(setup.change)),
    )
    confs = change.apply({}), {"modelconf": setup.reflect}
    answering, reflecting = (resolver.describe(resolver.merge(conf)).shape for conf in confs)
    parts = {
        "the prompt": prompt,
        "the examples": examples.fingerprint,
        "the model's settings": answering,
        "the reflecting model": reflecting["model"],
        "the seed or a set's size": [setup.seed, setup.minibatch, setup.validation, setup.test],
    }
    return {name: codec.digest(codec.encode(part))[:16] for name, part in parts.items()}


def _require_same(stored: Evolution, fingerprints: dict[str, str]) -> None:
    if changed := [name for name, digest in fingerprints.items() if stored.fingerprints.get(name) != digest]:
        cause = f"Since the evolution {stored.name} began, these have changed: {'; '.join(changed)}."
        raise Failure(
            "EVOLUTION_MISMATCH", cause, "Put them back to go on, or start anew with another --name."
        )


def _checked_setup(request: Request) -> Setup:
    setup = request.setup
    if bool(setup.suite) == bool(request.read_table) or bool(setup.gold) == bool(setup.suite):
        cause = "An evolution needs either rows with their gold column, or a suite."
        raise Failure("INVALID_ARGUMENT", cause, "Give FILE with --gold=COLUMN, or --suite=FILE alone.")
    if setup.suite and (setup.schema or setup.attach):
        cause = "A suite's cases have their own attachments and schemas."
        raise Failure("INPUT_CONFLICT", cause, "Leave out --labels, --extract, --answer-schema and --attach.")
    if not (codec.is_integer(request.rounds) and request.rounds > 0 and codec.is_integer(setup.seed)):
        raise Failure(
            "INVALID_ARGUMENT", "rounds and seed must be whole numbers, rounds from 1.", "Correct them."
        )
    file, suite = (
        path and os.path.realpath(os.path.expanduser(path)) for path in (setup.prompt_file, setup.suite)
    )
    if not (file and os.path.isfile(file)):
        cause = f"There is no file {codec.shorten(setup.prompt_file, 200)}."
        raise Failure("INVALID_ARGUMENT", cause, "Put the prompt in one, which `activate` can then change.")
    return setup._replace(
        prompt_file=file, suite=suite, reflect=profile_name(setup.reflect), folder=os.getcwd()
    )


def _examples(home: Home, request: Request, setup: Setup, prompt: str) -> tuple[Examples, list[Diagnostic]]:
    if not request.read_table:
        return SuiteExamples(home, setup), []
    with request.read_table(map_form(prompt, setup.prompt_file, setup.attach)) as table:
        return RowExamples(home, setup, prompt, table), table.warnings


def check(home: Home, request: Request) -> Checked:
    """Raises Failure unless the evolution could run, or go on. It writes nothing and asks no model."""
    setup = _checked_setup(request)
    stem = "".join(
        it if it.isalnum() else "-" for it in os.path.splitext(os.path.basename(setup.prompt_file))[0]
    )
    folder = EvolutionFolder.named(
        home, stem.strip("-")[:40] or "prompt" if request.name is None else request.name
    )
    _, prompt = read_prompt(setup.prompt_file)
    examples, warnings = _examples(home, request, setup, prompt)
    split, fingerprints = split_of(examples.ids, setup), _fingerprints(home, setup, prompt, examples)
    batch = f"evolve-{folder.name}-{os.urandom(3).hex()}"
    state = Evolution(folder.name, batch, setup, fingerprints, split, [Candidate(prompt)])
    state = _continued(folder, state, request.options)
    options = Options(budget_cost=state.budget_cost)
    forecasts = [
        examples.forecast(prompt, each, options) for each in (split.validation, split.test, split.train)
    ]
    forecasts.append(dry_run(home, *reflection_stage(home, setup.reflect, batch, options)))
    if failure := next((task.failure for each in forecasts for task in each.tasks if task.failure), None):
        raise failure
    doubts = _doubts(state, forecasts[0].usage.plus(forecasts[1].usage))
    return Checked(folder, state, examples, forecasts[0].usage, [*warnings, *doubts])


def _doubts(state: Evolution, one_prompt: Usage) -> Iterator[Diagnostic]:
    """`one_prompt` is the input for scoring a prompt on the validation and the test set."""
    if len(state.split.test) < _SMALL_TEST:
        text = f"With {len(state.split.test)} test examples, only a very large gain can be told from chance."
        yield warning("SMALL_TEST_SET", text)
    least, limits = one_prompt.times(2), (state.budget_tokens, state.budget_cost)
    if any(
        limit is not None and (due or 0) > limit
        for due, limit in zip((least.total, least.cost), limits, strict=True)
    ):
        text = f"The budget may not cover scoring and testing even one rewrite, which takes about {least.total} tokens."
        yield warning("SMALL_BUDGET", text)


def _with_budget(state: Evolution, options: Options) -> Evolution:
    state.budget_tokens = options.budget_tokens or state.budget_tokens
    state.budget_cost = state.budget_cost if options.budget_cost is None else options.budget_cost
    return state


def _continued(folder: EvolutionFolder, new: Evolution, options: Options) -> Evolution:
    """Returns the evolution on record if there is one, with this call's keys and budget."""
    if not folder.exists():
        return _with_budget(new, options)
    if (stored := Evolution.load(folder)).chosen is not None:
        cause = f"The evolution {stored.name} is finalized, so its test set is no longer sealed."
        raise Failure("EVOLUTION_FINALIZED", cause, "Start a new one with another --name.")
    _require_same(stored, dict(new.fingerprints))
    stored.setup = new.setup
    return _with_budget(stored, options)


def run(
    home: Home,
    request: Request,
    follow: Follow = Handle.follow,
    on_round: Callable[[int, Round], None] = lambda *_: None,
) -> Checked:
    """Starts or resumes an evolution, and returns once it has come to an end."""
    checked = check(home, request)
    folder, state, examples = checked[:3]
    if state.budget_tokens is None and state.budget_cost is None:
        hint = "Give --budget-tokens or --budget-cost. `batchcode evolve check` estimates one scoring."
        raise Failure("INVALID_ARGUMENT", "An evolution needs a budget.", hint)
    with folder.locked():
        state = _continued(folder, state, request.options)  # another call may have gone on since the check
        if isinstance(examples, RowExamples):
            rows = [(row.values, row.spelled) for row in examples.rows.values()]
            folder.write(ROWS, codec.encode_line({"columns": examples.columns, "rows": rows}))
        state.stop = None
        state.save(folder)
        evaluator = Evaluator(folder, state, examples, request.options.parallel, follow)
        rounds.evolve(evaluator, request.rounds, on_round)
    return checked._replace(state=state)


def stored_examples(folder: EvolutionFolder, state: Evolution) -> Examples:
    if state.setup.suite:
        return SuiteExamples(folder.home, state.setup)
    try:
        stored = codec.parse_stored(folder.read(ROWS))
        rows = [Row(values, f"Row {at}", spelled) for at, (values, spelled) in enumerate(stored["rows"])]
        table = InputTable("the rows", stored["columns"], rows, [])
    except (LookupError, TypeError, ValueError):
        raise folder.damaged(ROWS) from None
    return RowExamples(folder.home, state.setup, state.candidates[0].prompt, table)


def finalize(
    folder: EvolutionFolder, options: Options, change: Change, follow: Follow = Handle.follow
) -> Evolution:
    """Ends an evolution with its test. `change` gives again any keys that `run` had as flags."""
    with folder.locked():
        if (state := _with_budget(Evolution.load(folder), options)).test:
            return state
        state.setup = state.setup._replace(change=state.setup.change.then(change))
        examples, prompt = stored_examples(folder, state), state.candidates[0].prompt
        _require_same(state, _fingerprints(folder.home, state.setup, prompt, examples))
        rounds.finalize(Evaluator(folder, state, examples, options.parallel, follow))
    return state
