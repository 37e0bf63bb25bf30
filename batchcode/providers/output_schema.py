"""Rewrites the schema of a reply for a provider's structured output. Replies are checked against the original."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.providers.tool_schema import Node, adapted, subschemas

_STRUCTURE = """type enum const title description properties required additionalProperties items anyOf
    $defs definitions $ref pattern format"""
_BOUNDS = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems"
_STRICT = frozenset(f"{_STRUCTURE} {_BOUNDS}".split())
_UNENFORCED = f"{_BOUNDS} minLength maxLength uniqueItems minProperties maxProperties".split()
_FORMATS = ("date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class OutputSchema(NamedTuple):
    """Holds a schema as it is sent, and whether it keeps to the subset of OpenAI's strict mode."""

    schema: Node
    is_strict: bool


def _nodes(node: Any) -> Iterator[Node]:
    if isinstance(node, dict):
        yield node
        for part in subschemas(node):
            yield from _nodes(part)


def _is_strict(node: Node) -> bool:
    kinds = node.get("type", ())
    is_closed = node.get("additionalProperties") is False
    requires_all = set(node.get("required", ())) == set(node.get("properties", ()))
    is_typed = bool(kinds) or "anyOf" in node or list(node) == ["$ref"]
    is_known = node.keys() <= _STRICT and node.get("format", "date") in _FORMATS
    return is_typed and is_known and ("object" not in kinds or (is_closed and requires_all))


@lru_cache(maxsize=64)
def output_schema(schema_text: str, limits: frozenset[str], takes_bounds: bool = True) -> OutputSchema:
    nodes = list(_nodes(schema := adapted(codec.parse_stored(codec.utf8(schema_text)), limits)))
    may_close = not any(
        "allOf" in node or ("properties" in node and node.keys() & {"anyOf", "oneOf", "$ref"})
        for node in nodes
    )
    for node in nodes:
        if may_close and "properties" in node and "patternProperties" not in node:
            node.setdefault("additionalProperties", False)  # which enforcing servers require
        if node.get("format") == "date":
            node.pop("pattern", None)  # servers take either, but not all take both
        if not takes_bounds and (bounds := {key: node.pop(key) for key in _UNENFORCED if key in node}):
            node["description"] = f"{node.get('description', '')} {codec.compact(bounds)}".lstrip()
    return OutputSchema(schema, all(map(_is_strict, nodes)))
