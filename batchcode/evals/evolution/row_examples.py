"""Scores a map's prompt on rows that have gold. Their answers are a map's, so `map` reuses them, and they its."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from batchcode import codec
from batchcode.api.attachments import AttachmentReader
from batchcode.api.mapping import MapRequest, stage_of_map
from batchcode.api.start import admit, dry_run
from batchcode.bulk.answer_form import AnswerForm
from batchcode.bulk.gold import Gold
from batchcode.bulk.map_input import MapInput, map_form
from batchcode.bulk.rows import InputTable, Row
from batchcode.bulk.scoring import leak_warnings
from batchcode.bulk.templates import INDEX, column_for, folded, listing, with_stray_braces_doubled
from batchcode.documents.text import Encoding
from batchcode.evals.evolution.examples import Follow, Judged
from batchcode.evals.evolution.state import Setup
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.tasks.options import Options
from batchcode.tasks.preview import Forecast
from batchcode.tasks.result import Outcome, Result
from batchcode.tasks.rows import MAX_ROWS_IN_MEMORY
from batchcode.tasks.stage import Stage


class RowExamples:
    """Keeps the rows that have gold. Making it raises Failure if the prompt or the gold does not fit them."""

    shares_a_batch = True

    def __init__(self, home: Home, setup: Setup, prompt: str, table: InputTable) -> None:
        self._home, self._setup, self._form = home, setup, map_form(prompt, setup.prompt_file, setup.attach)
        rows, self.columns = _listed(table.rows), table.columns
        self._form.check(table)
        self._gold, self._names = Gold(setup.gold, table.columns, setup.schema), self._form.content.names
        self._check_placeholders()
        self.rows: dict[str, Row] = {}
        for row in filter(lambda row: self._gold.is_in(row.values), rows):
            record = self._form.record(row, 0)
            self.rows.setdefault(codec.digest(codec.encode([self._texts(row), record["attach"]]))[:16], row)
        self.ids: Sequence[str] = list(self.rows)
        fields = self._gold.fields.values()
        golds = sorted(
            (key, [field.gold_in(row.values) for field in fields]) for key, row in self.rows.items()
        )
        self.fingerprint = codec.digest(
            codec.encode([golds, list(self._gold.fields), setup.schema, setup.hint])
        )
        self._check_gold(golds)
        kept = ", ".join(f"{{{name}}}" for name in dict.fromkeys(self._names))
        form = f"The model is told separately to reply in this form: {setup.hint or setup.schema}"
        sentences = [f"Each input is put in place of {kept}, which the new prompt must keep."] * bool(kept)
        self.about = "\n".join([*sentences, *[form] * bool(setup.schema)])

    def _check_placeholders(self) -> None:
        for leak in leak_warnings(self._gold, self._form.wanted):
            raise Failure(leak.code, leak.text, "Take it out of the prompt.")
        if INDEX in map(folded, self._names) and not column_for(INDEX, self.columns):
            cause = "{index} changes as the rows are split, so the prompt cannot be scored."
            raise Failure("INVALID_TEMPLATE", cause, "Take it out of the prompt.")

    def _check_gold(self, golds: Sequence[tuple[str, Sequence[str]]]) -> None:
        """Gold that no answer can equal would teach the prompt nonsense."""
        for at, field in enumerate(self._gold.fields.values()):
            if odd := [own[at] for _, own in golds if own[at] and not field.can_match(own[at])]:
                examples = listing(sorted(set(odd))[:3])
                cause = f"In {len(odd)} rows, {field.column} is not {field.wanted}: {examples}."
                raise Failure("GOLD_UNMATCHABLE", cause, "Correct or empty those cells, or add the labels.")

    def _texts(self, row: Row) -> list[str]:
        texts = self._form.texts(row, 0)
        return [texts[name] for name in sorted(set(self._names), key=folded)]

    def inputs(self, example: str) -> Sequence[str]:
        row = self.rows[example]
        return [*self._texts(row), *(f"(the file {path})" for path in self._form.record(row, 0)["attach"])]

    def usable(self, rewrite: str) -> str:
        """Any other placeholder, such as the gold's, becomes text; one that was dropped is put at the end."""
        prompt = with_stray_braces_doubled(rewrite, self._names)
        used = set(map(folded, map_form(prompt, "The rewrite").content.names))
        lost = [name for name in dict.fromkeys(self._names) if folded(name) not in used]
        return "\n\n".join([prompt, *(f"{name}: {{{name}}}" for name in lost)])

    def _staged(self, prompt: str, examples: Sequence[str], options: Options) -> tuple[Stage, Options]:
        setup = self._setup
        table = InputTable("the rows", self.columns, [self.rows[each] for each in examples], [])
        reader = AttachmentReader(Encoding(setup.attach_encoding, "--attach-encoding=cp1252"), setup.folder)
        given = MapInput(table, map_form(prompt, setup.prompt_file, setup.attach), reader.read)
        return stage_of_map(
            self._home, given, MapRequest(AnswerForm(setup.schema, setup.hint), setup.change), options
        )

    def forecast(self, prompt: str, examples: Sequence[str], options: Options) -> Forecast:
        return dry_run(self._home, *self._staged(prompt, examples, options))

    def run(
        self, prompt: str, examples: Sequence[str], options: Options, follow: Follow
    ) -> tuple[Outcome, list[Judged]]:
        stage, options = self._staged(prompt, examples, options)
        outcome = follow(admit(self._home, [stage], options))
        assert outcome.rows
        return outcome, [
            Judged(result, self._faults(row.values, result)) for row, result in outcome.rows.read()
        ]

    def _faults(self, row: Mapping[str, Any], result: Result) -> list[str]:
        wrong = (verdict for verdict in self._gold.verdicts(row, result) if not verdict.is_right)
        return [f"The right {each.field} is {codec.compact(each.gold)}." for each in wrong]


def _listed(rows: Iterable[Row]) -> list[Row]:
    listed = list(islice(rows, MAX_ROWS_IN_MEMORY + 1))
    if len(listed) > MAX_ROWS_IN_MEMORY:
        cause = f"An evolution takes at most {MAX_ROWS_IN_MEMORY:,} rows."
        raise Failure("INPUT_TOO_LARGE", cause, "Give a file with some of those that have gold.")
    return listed
