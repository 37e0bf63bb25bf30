"""Reads a JSON Schema: refuses what cannot be enforced, and resolves references and patterns."""

import json
import math
import re
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeGuard
from urllib.parse import unquote

from batchcode.failure import Failure
from batchcode.schema.pattern import compile_pattern

Node = dict[str, Any] | bool
MAX_DEPTH = 100
TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
DEFINITIONS = ("$defs", "definitions")
COMBINATIONS = ("allOf", "anyOf", "oneOf")
# Keywords of any draft that restrict values. Ignoring one would let wrong answers through.
_UNSUPPORTED = """
    if then else contains minContains maxContains dependencies dependentRequired dependentSchemas
    unevaluatedItems unevaluatedProperties $dynamicRef $recursiveRef extends disallow divisibleBy
    formatMinimum formatMaximum formatExclusiveMinimum formatExclusiveMaximum
"""
UNSUPPORTED = frozenset(_UNSUPPORTED.split())
_ONE = ("items", "additionalItems", "additionalProperties", "propertyNames", "not")
_LISTS = ("items", "prefixItems", *COMBINATIONS)
_MAPS = ("properties", "patternProperties", *DEFINITIONS)
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def _is_type(given: object) -> bool:
    names = given if isinstance(given, list) else [given]
    return bool(names) and all(name in TYPES for name in names)


_FORMS: tuple[tuple[tuple[str, ...], str, Callable[[Any], bool]], ...] = (
    (("type",), f"one or a list of {', '.join(TYPES)}", _is_type),
    (("enum", "prefixItems"), "a list", lambda v: isinstance(v, list)),
    (COMBINATIONS, "a list of one or more schemas", lambda v: isinstance(v, list) and bool(v)),
    (_MAPS, "an object of schemas", lambda v: isinstance(v, dict)),
    (_COUNTS, "a whole number from 0", lambda v: is_number(v) and v >= 0 and v == int(v)),
    (("minimum", "maximum"), "a number", is_number),
    (("exclusiveMinimum", "exclusiveMaximum"), "a number", lambda v: isinstance(v, (int, float))),
    (("multipleOf",), "a number above 0", lambda v: is_number(v) and v > 0),
    (("uniqueItems", "nullable"), "true or false", lambda v: isinstance(v, bool)),
    (("pattern", "$ref"), "a string", lambda v: isinstance(v, str)),
    (
        ("required",),
        "a list of property names",
        lambda v: isinstance(v, list) and all(isinstance(name, str) for name in v),
    ),
)


def not_json(value: object) -> str | None:
    """Returns why a value is not valid JSON data, or None. A value that contains itself is too deep."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        for item in {id(item): item for item in level}.values():
            if isinstance(item, list):
                below += item
            elif isinstance(item, dict) and all(isinstance(key, str) for key in item):
                below += item.values()
            elif isinstance(item, float) and not math.isfinite(item):
                return "holds a number that is not finite"
            elif isinstance(item, int) and item.bit_length() > 14_000:
                return "holds a number with too many digits"
            elif item is not None and not isinstance(item, (str, int, float)):
                return "holds a value that JSON does not have"
        if not below:
            return None
        level = below
    return f"is nested more than {MAX_DEPTH} deep"


def shown(value: object, limit: int = 60) -> str:
    text = json.dumps(value, ensure_ascii=False)
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    return text.encode("utf-8", "backslashreplace").decode()


def steps_of(reference: str) -> list[str]:
    return [s.replace("~1", "/").replace("~0", "~") for s in unquote(reference).split("/")[1:]]


def _invalid_schema(keyword: str, place: str, reason: str, next_step: str = "Correct it.") -> Failure:
    return Failure("INVALID_SCHEMA", f"The schema's {keyword} at {place} {reason}.", next_step)


def _children(node: dict[str, Any], place: str) -> Iterator[tuple[object, str]]:
    for keyword, given in node.items():
        if keyword in _MAPS:
            for name, child in given.items():
                yield child, f"{place}/{keyword}/{name.replace('~', '~0').replace('/', '~1')}"
        elif keyword in _LISTS and isinstance(given, list):
            yield from ((child, f"{place}/{keyword}/{n}") for n, child in enumerate(given))
        elif keyword in _ONE:
            yield given, f"{place}/{keyword}"


def _check_keywords(node: dict[str, Any], place: str) -> None:
    for keyword in node:
        if keyword in UNSUPPORTED:
            hint = "Remove it, and state that rule in a description or in the prompt."
            raise _invalid_schema(f"keyword {keyword}", place, "is not supported", hint)
    for keywords, form, fits in _FORMS:
        for keyword in keywords:
            if keyword in node and not fits(node[keyword]):
                raise _invalid_schema(keyword, place, f"must be {form}, not {shown(node[keyword])}")
    if "prefixItems" in node and isinstance(node.get("items"), list):
        raise _invalid_schema("items", place, "cannot be a list beside prefixItems")


class ParsedSchema:
    """A ParsedSchema is a checked JSON Schema with its references resolved and its patterns compiled.

    In `nodes`, each subschema comes after those that it applies to the same value.
    """

    def __init__(self, root: Any) -> None:
        self.root: Node = root
        self.targets: dict[str, Node] = {}
        self.patterns: dict[str, re.Pattern[str]] = {}
        found: dict[int, tuple[dict[str, Any], str]] = {}
        waiting: list[tuple[object, str]] = [(root, "#")]
        for node, place in waiting:
            if isinstance(node, bool) or id(node) in found:
                continue
            if not isinstance(node, dict):
                raise _invalid_schema("value", place, f"must be a schema (an object), not {shown(node)}")
            found[id(node)] = node, place
            _check_keywords(node, place)
            self._compile_patterns(node, place)
            waiting += _children(node, place)
            if "$ref" in node:
                self.targets[node["$ref"]] = target = self._resolve(node["$ref"], place)
                waiting.append((target, node["$ref"]))
        self.nodes = self._ordered(found)

    def _compile_patterns(self, node: dict[str, Any], place: str) -> None:
        sources = [("patternProperties", source) for source in node.get("patternProperties", {})]
        if "pattern" in node:
            sources.append(("pattern", node["pattern"]))
        for keyword, source in sources:
            try:
                self.patterns[source] = compile_pattern(source)
            except (re.error, ValueError, OverflowError, RecursionError) as error:
                reason = f"cannot be used ({shown(source)}): {getattr(error, 'msg', error)}"
                raise _invalid_schema(keyword, place, reason, "Simplify or remove it.") from None

    def _resolve(self, reference: str, place: str) -> Node:
        label = f"$ref {shown(reference, 120)}"
        if reference != "#" and not reference.startswith("#/"):
            hint = 'Put the definition under $defs and write "#/$defs/NAME".'
            raise _invalid_schema(label, place, "is not a path inside this schema", hint)
        target: Any = self.root
        for step in steps_of(reference):
            if isinstance(target, list):
                target = {str(n): item for n, item in enumerate(target)}
            if not isinstance(target, dict) or step not in target:
                raise _invalid_schema(label, place, "points at nothing")
            target = target[step]
        if not isinstance(target, (dict, bool)):
            raise _invalid_schema(label, place, "points at something that is not a schema")
        return target

    def _ordered(self, found: dict[int, tuple[dict[str, Any], str]]) -> list[dict[str, Any]]:
        graph = {}
        for key, (node, _) in found.items():
            applied = [branch for keyword in COMBINATIONS for branch in node.get(keyword, [])]
            applied += [node.get("not"), self.targets.get(node.get("$ref", ""))]
            graph[key] = [id(other) for other in applied if isinstance(other, dict)]
        try:
            return [found[key][0] for key in TopologicalSorter(graph).static_order()]
        except CycleError as error:
            place = next(found[key][1] for key in error.args[1] if "$ref" in found[key][0])
            hint = "A schema may refer to itself only inside a property or an item."
            raise _invalid_schema("$ref", place, "forms a cycle that never ends", hint) from None
