"""Makes an answer's schema, and a few words that describe it, from a list of labels or of fields."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from batchcode import codec
from batchcode.failure import Failure, did_you_mean
from batchcode.schema.pattern import DATE
from batchcode.tasks.parse import checked_schema

_TYPES: dict[str, tuple[str, dict[str, object]]] = {  # how the model is told of each, and its schema
    "text": ("text", {"type": "string"}),
    "number": ("number", {"type": "number"}),
    "integer": ("integer", {"type": "integer"}),
    "boolean": ("boolean", {"type": "boolean"}),
    "date": ('"YYYY-MM-DD"', {"type": "string", "format": "date", "pattern": DATE}),
    "list": ("list of texts", {"type": "array", "items": {"type": "string"}}),
}
_SPELLINGS = {"string": "text", "str": "text", "float": "number", "int": "integer", "bool": "boolean"}
Pairs = Iterable[tuple[str, str]]


class AnswerForm(NamedTuple):
    """Holds the schema that each answer must fit, if there is one, and how the model is told of it."""

    schema: str | None = None
    hint: str = ""


def object_schema(properties: Mapping[str, object]) -> str:
    closed = {"required": list(properties), "additionalProperties": False}
    return checked_schema({"type": "object", "properties": properties, **closed})


def _distinct(pairs: Pairs, noun: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, about in ((name.strip(), about.strip()) for name, about in pairs):
        if name in found or (about and not name):
            cause = f"The {noun} {codec.compact(codec.shorten(name, 60))} is {'given twice' if name else 'empty'}."
            raise Failure("INVALID_ARGUMENT", cause, f"Name each once, as in {example}.")
        found |= {name: about} if name else {}
    return found


def labels_form(pairs: Pairs) -> AnswerForm:
    """Returns the form of an answer that is one of these labels, each of which may have a description."""
    labels = _distinct(pairs, "label", "bug,request,other")
    if len(labels) < 2:
        hint = "Give them with commas between, as in bug,request,other. In a file, each has its own line."
        found = f"only {codec.compact(codec.shorten(next(iter(labels)), 200))}" if labels else "none"
        raise Failure("INVALID_ARGUMENT", f"It takes two labels or more, and there is {found}.", hint)
    meanings = "".join(f"\n{name}: {about}" for name, about in labels.items() if about)
    schema = object_schema({"label": {"type": "string", "enum": list(labels)}})
    return AnswerForm(schema, f'{{"label":{"|".join(map(codec.compact, labels))}}}{meanings}')


def fields_in(texts: Iterable[str]) -> Pairs:
    return [text.rpartition(":")[::2] if ":" in text else (text, "") for text in texts]


def extract_form(pairs: Pairs) -> AnswerForm:
    """Returns the form of an answer that has these fields, each with its type, and null where a row is silent."""
    if not (fields := _distinct(pairs, "field", "vendor,total:number")):
        raise Failure("INVALID_ARGUMENT", "There is no field to extract.", "Name some: vendor,total:number.")
    words, properties = [], {}
    for name, given in fields.items():
        if (kind := _SPELLINGS.get(given.lower(), given.lower() or "text")) not in _TYPES:
            cause = f"The field {codec.shorten(name, 60)} has the unknown type {codec.shorten(given, 60)}."
            raise Failure(
                "INVALID_ARGUMENT", cause, f"{did_you_mean(given, _TYPES)}There are: {', '.join(_TYPES)}."
            )
        word, schema = _TYPES[kind]
        words.append(f"{codec.compact(name)}:{word}")
        properties[name] = {**schema, "type": [schema["type"], "null"]}
    return AnswerForm(object_schema(properties), f"{{{','.join(words)}}}, with null for what is not stated.")


def form_of(labels: object, extract: object, schema: object) -> AnswerForm:
    """Takes labels or fields as a text with commas, a list or a mapping, or else a JSON Schema as data."""
    if sum(each is not None for each in (labels, extract, schema)) > 1:
        cause = "Only one of labels, extract and answer_schema can say what an answer is."
        raise Failure("INPUT_CONFLICT", cause, "Choose one.")
    if (given := extract if labels is None else labels) is None:
        return AnswerForm(None if schema is None else checked_schema(schema))
    listed = given.split(",") if isinstance(given, str) else given
    parts = [*listed, *listed.values()] if isinstance(listed, dict) else listed
    if not isinstance(parts, list) or not all(isinstance(part, str) for part in parts):
        cause = f"{'extract' if labels is None else 'labels'} is not a list of texts."
        raise Failure("INVALID_ARGUMENT", cause, 'Give one, such as ["a", "b"].')
    if labels is None:
        return extract_form(listed.items() if isinstance(listed, dict) else fields_in(parts))
    return labels_form(listed.items() if isinstance(listed, dict) else ((name, "") for name in parts))
