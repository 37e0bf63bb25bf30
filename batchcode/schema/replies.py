"""Reads a typed answer from the text of a reply, and says which JSON to ask a model for."""

from functools import lru_cache
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.schema import loose_json
from batchcode.schema.schema import Schema, schema_of


class Reading(NamedTuple):
    """Holds a reply's answer as JSON text, or else what is wrong with the reply."""

    answer: str = ""
    problem: str = ""
    is_json: bool = True
    has_other_keys: bool = False  # than the schema's properties, which it allows


def _is_object(schema: Schema) -> bool:
    root = schema.parsed.root
    return isinstance(root, dict) and root.get("type") == "object"


@lru_cache(maxsize=64)
def reply_schema(schema_text: str) -> str:
    """Returns the schema of a whole reply. Providers want an object, so any other answer goes under `answer`."""
    schema = schema_of(schema_text)
    return schema_text if _is_object(schema) else codec.compact(schema.as_parameters())


@lru_cache(maxsize=64)
def _properties(schema_text: str) -> frozenset[str]:
    return frozenset(schema_of(schema_text).properties())


@lru_cache(maxsize=256)  # labels repeat, and a run's result reads its reply again
def read_reply(schema_text: str, text: str) -> Reading:
    schema = schema_of(schema_text)
    try:
        value = loose_json.parse(text)
    except ValueError as error:
        found = _lossless(schema, text, loose_json.unfenced(text))
        problem = f"It is not JSON: {codec.explain(error)}"
        return Reading(codec.compact(found[0])) if found else Reading(problem=problem, is_json=False)
    is_wrapped = not _is_object(schema) and isinstance(value, dict) and list(value) == ["answer"]
    value = value["answer"] if is_wrapped else value
    if not (wrong := schema.problem(value)):
        names = _properties(schema_text) if isinstance(value, dict) else None
        return Reading(codec.compact(value), has_other_keys=bool(names and not names.issuperset(value)))
    found = _lossless(schema, text, value)
    return Reading(codec.compact(found[0])) if found else Reading(problem=wrong.rstrip("."))


def _lossless(schema: Schema, text: str, value: object) -> list[Any]:
    """Returns the one valid value that the text can stand for, such as a label without its object."""
    from batchcode.schema.readings import Reader

    root = schema.parsed.root
    if isinstance(root, dict) and len(fields := root.get("properties", {})) == 1:
        ((name, field),) = fields.items()
        if isinstance(field, dict) and "enum" in field:
            if not schema.problem({name: value}):
                return [{name: value}]
            if found := Reader(schema.parsed).of_text(codec.compact({name: value})):
                return found
    return Reader(schema.parsed).of_text(text)
