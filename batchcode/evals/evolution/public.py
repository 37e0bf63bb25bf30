"""Defines `batchcode.evolve`. Each function does what its command does, and returns what `--json` prints."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from batchcode.api.map import Gold, Names, answer_form_of, input_table, view_of, warn
from batchcode.api.run import as_json, followed
from batchcode.bulk.form import Form
from batchcode.bulk.rows import InputTable
from batchcode.evals.evolution import activation, commands, summary
from batchcode.evals.evolution.state import Evolution, Setup
from batchcode.home import locate
from batchcode.settings.profiles import Change, checked_change
from batchcode.settings.table import Settings
from batchcode.store.evolutions import EvolutionFolder
from batchcode.store.lifecycle import opened_home
from batchcode.tasks.options import Options

__all__ = ["activate", "check", "finalize", "rollback", "run", "status"]
Path = str | os.PathLike[str]


def _options_and_change(given: Mapping[str, Any]) -> tuple[Options, Change]:
    values = as_json(given)
    own = {name: values.pop(name, None) for name in ("parallel", "budget_tokens", "budget_cost")}
    return Options(**own), checked_change(Settings, values, [])


def _request(
    rows: Any = None,
    *,
    content_file: Path,
    reflect: str,
    gold: Gold = None,
    suite: Path | None = None,
    labels: Names | None = None,
    extract: Names | None = None,
    answer_schema: Mapping[str, Any] | None = None,
    attach: Sequence[Path] | str = (),
    name: str | None = None,
    rounds: int = commands.USUAL_ROUNDS,
    encoding: str | None = None,
    sheet: str | None = None,
    **settings: Any,
) -> commands.Request:
    own = {
        key: settings.pop(key)
        for key in ("seed", "minibatch", "validation", "test", "attach_encoding")
        if key in settings
    }
    options, change = _options_and_change(settings)
    setup = Setup(
        os.fspath(content_file), reflect, change, None if suite is None else os.fspath(suite), **own
    )
    schema, hint = answer_form_of(labels, extract, answer_schema)
    paths = [os.fspath(path) for path in ([attach] if isinstance(attach, (str, os.PathLike)) else attach)]
    setup = setup._replace(gold=view_of(None, None, gold).gold, schema=schema, hint=hint, attach=paths)

    @contextmanager
    def read_table(form: Form) -> Iterator[InputTable]:
        with input_table(rows, form, encoding, sheet) as (table, _):
            yield table

    return commands.Request(setup, None if rows is None else read_table, options, name, rounds)


def check(rows: Any = None, **keywords: Any) -> dict[str, Any]:
    """Takes the arguments of `run`, and checks them without asking a model."""
    checked = commands.check(locate(), _request(rows, **keywords))
    warn(checked.warnings)
    return summary.checked_document(checked)


def run(rows: Any = None, **keywords: Any) -> dict[str, Any]:
    """Starts or resumes an evolution. `rows` are as for `map`, and the keywords are the command's flags."""
    with opened_home() as home:
        checked = commands.run(home, _request(rows, **keywords), followed)
    warn(checked.warnings)
    return summary.document(checked.state)


def status(name: str | None = None, *, out: Path | None = None) -> dict[str, Any]:
    """Returns the candidates and their evidence, and with `out` writes them as a page."""
    with opened_home() as home:
        state = Evolution.load(folder := EvolutionFolder.find(home, name))
        if out is not None:
            summary.write_page(folder, state, os.fspath(out))
        return summary.document(state, folder.is_live())


def finalize(name: str | None = None, **keywords: Any) -> dict[str, Any]:
    """Scores the first prompt and the best candidate on the sealed examples, which ends the evolution."""
    with opened_home() as home:
        folder = EvolutionFolder.find(home, name)
        return summary.document(commands.finalize(folder, *_options_and_change(keywords), followed))


def activate(name: str | None = None, *, candidate: int | None = None, force: bool = False) -> dict[str, Any]:
    """Writes the accepted candidate to the prompt's file."""
    with opened_home() as home, (folder := EvolutionFolder.find(home, name)).locked():
        activation.activate(folder, state := Evolution.load(folder), candidate, force)
    return summary.document(state)


def rollback(name: str | None = None) -> dict[str, Any]:
    """Puts back what the prompt's file held before `activate`."""
    with opened_home() as home, (folder := EvolutionFolder.find(home, name)).locked():
        activation.rollback(folder, state := Evolution.load(folder))
    return summary.document(state)
