"""Reads a batch's results as rows, and names every column that they can have."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from batchcode.tasks.result import Outcome, Result
from batchcode.tasks.task import Prompt, Task

if TYPE_CHECKING:
    from batchcode.bulk.gold import Gold

SHARD_KEY = "_shard"  # in a shard's JSON rows: what `batch merge` needs
_FACTS: dict[str, Callable[[Result], object]] = {  # the columns that a table has on request
    "index": lambda result: result.position,
    "model": lambda result: result.model,
    "tokens": lambda result: result.price.total,
    "input_tokens": lambda result: result.price.input_tokens,
    "output_tokens": lambda result: result.price.output_tokens,
    "cost": lambda result: result.price.cost,
    "elapsed": lambda result: result.elapsed,
    "agreement": lambda result: result.agreement,
    "confidence": lambda result: result.confidence,
}
_CORRECT = "correct"


class Entry(NamedTuple):
    """Holds one row's input and its result."""

    given: Mapping[str, Any]
    result: Result
    is_spread: bool  # an object's properties each have their column


def _input_of(task: Task, result: Result) -> Mapping[str, Any]:
    if task.origin and task.origin.row is not None:
        return task.origin.row
    return {"name": result.name, "content": task.action.content if isinstance(task.action, Prompt) else None}


def _properties(schema: str | None) -> list[str]:
    if schema is None:
        return []
    from batchcode.schema.schema import schema_of

    return schema_of(schema).properties()


def free_names(wanted: Iterable[str], prefix: str, taken: set[str]) -> dict[str, str]:
    """Names our columns so that they give way to the input's."""
    names = {}
    for name in wanted:
        free = name
        while free.strip().casefold() in taken:
            free = prefix + free
        names[name] = free
        taken.add(free.strip().casefold())
    return names


class Columns:
    """Names a table's columns: the input's, then status and error, then the answer or its properties."""

    def __init__(self, inputs: Sequence[str], has_whole: bool, properties: Iterable[str]) -> None:
        taken = {SHARD_KEY, *(column.strip().casefold() for column in inputs)}
        self._own = free_names(("status", "error", *["answer"][:has_whole]), "task_", taken)
        self._properties = free_names(dict.fromkeys(properties), "answer_", taken)
        self.facts = free_names((*_FACTS, _CORRECT), "task_", taken)
        self.inputs, self.answers = inputs, [*list(self._own.values())[2:], *self._properties.values()]
        self.names = [*inputs, *self._own.values(), *self._properties.values()]

    def name_of(self, field: str) -> str:
        """Returns the column that has a property of the answer, or the whole `answer`."""
        return self._properties.get(field) or self._own.get(field, field)

    def facts_of(self, result: Result) -> dict[str, Any]:
        return {self.facts[fact]: of(result) for fact, of in _FACTS.items()}

    def cells(self, result: Result, is_spread: bool) -> dict[str, Any]:
        """Returns the new cells of a row."""
        parts = result.answer if is_spread and isinstance(result.answer, dict) else None
        error = result.error and f"{result.error.code}: {result.error.text}"
        cells: dict[str, Any] = {self._own["status"]: result.status, self._own["error"]: error}
        if "answer" in self._own:
            cells[self._own["answer"]] = result.answer if parts is None else None
        for key, name in self._properties.items():
            cells[name] = parts.get(key) if parts else None
        return cells


class ResultRows:
    """Reads an outcome's rows, whether they are a map's or tasks, with every column that they can have."""

    def __init__(self, outcome: Outcome) -> None:
        self._outcome, self._tasks = outcome, list[Entry]()
        if rows := outcome.rows:
            self.schema, declared = rows.call.schema, _properties(rows.call.schema)
            properties = (*declared, *rows.tally.answer_keys) if declared else ()
            has_whole = not declared or rows.tally.has_other_answers
            self.columns = Columns(outcome.layout.columns, has_whole, properties)
        else:
            self.columns = self._read_tasks()

    def _read_tasks(self) -> Columns:
        outcome = self._outcome
        asked = [pair for pair in zip(outcome.tasks, outcome.results, strict=True) if not pair[0].role]
        schemas = dict.fromkeys(task.answer_schema for task, _ in asked)
        self.schema, declared = next(iter(schemas), None), {schema: _properties(schema) for schema in schemas}
        self._tasks = entries = [
            Entry(_input_of(task, result), result, bool(declared[task.answer_schema]))
            for task, result in asked
        ]
        typed = [result.answer for _, result, is_spread in entries if is_spread and result.answer is not None]
        objects = [answer for answer in typed if isinstance(answer, dict)]
        has_whole = not all(declared.values()) or len(objects) < len(typed)
        inputs = dict.fromkeys(chain(outcome.layout.columns, *(given for given, *_ in entries)))
        return Columns(list(inputs), has_whole, chain(*declared.values(), *objects))

    @cached_property
    def gold(self) -> "Gold | None":
        if not self._outcome.view.gold:
            return None
        from batchcode.bulk.gold import Gold

        return Gold(self._outcome.view.gold, self.columns.inputs, self.schema)

    @property
    def all_columns(self) -> list[str]:
        facts = (name for fact, name in self.columns.facts.items() if fact != _CORRECT or self.gold)
        return [*self.columns.names, *facts]

    @property
    def usual_columns(self) -> list[str]:
        method = self._outcome.rows and self._outcome.rows.call.method
        facts = ["agreement"] * (method.votes > 1) + ["model"] * bool(method.cheap) if method else []
        return [*self.columns.names, *map(self.columns.facts.__getitem__, facts)]

    def has_labels(self, column: str) -> bool:
        """Says whether a column of the answer is one of a fixed list."""
        from batchcode.bulk.gold import fields_of, labels_of

        fields = fields_of(self.schema).items()
        return any(labels_of(node) for field, node in fields if self.columns.name_of(field) == column)

    def entries(self) -> Iterator[Entry]:
        """Yields the rows that are to be shown."""
        outcome, is_spread = self._outcome, bool(_properties(self.schema))
        of_map = (
            (Entry(row.values, result, is_spread) for row, result in outcome.rows.read())
            if outcome.rows
            else ()
        )
        entries = chain(of_map, self._tasks)
        return (
            entries if outcome.matched is None else (each for each in entries if outcome.shows(each.result))
        )

    def facts(self, entry: Entry) -> dict[str, Any]:
        correct = (
            {self.columns.facts[_CORRECT]: self.gold.is_right(entry.given, entry.result)} if self.gold else {}
        )
        return self.columns.facts_of(entry.result) | correct

    def whole_row(self, entry: Entry) -> dict[str, Any]:
        return {**entry.given, **self.columns.cells(entry.result, entry.is_spread), **self.facts(entry)}
