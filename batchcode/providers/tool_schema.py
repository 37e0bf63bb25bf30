"""Rewrites a tool's parameters into a schema that the provider accepts. Calls are checked against the original."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from batchcode import codec

Node = dict[str, Any]
_ONE = ("items", "additionalProperties", "propertyNames", "not", "contains", "if", "then", "else")
_LISTS = ("prefixItems", "allOf", "anyOf", "oneOf")
_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_VALUES = """type enum const title description default examples format pattern required $ref multipleOf
    minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength minItems maxItems uniqueItems
    minProperties maxProperties dependentRequired"""
_KNOWN = frozenset((*_ONE, *_LISTS, *_MAPS, *_VALUES.split()))


def subschemas(node: Node) -> Iterator[Any]:
    for key, part in node.items():
        if key in _ONE:
            yield part
        elif (key in _LISTS and isinstance(part, list)) or (key in _MAPS and isinstance(part, dict)):
            yield from part.values() if isinstance(part, dict) else part


def _modernise(node: Node) -> None:
    """Turns the forms of older drafts into those of draft 2020-12, which is all that some providers take."""
    node.pop("$schema", None)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"] or [{}], node.pop("additionalItems", {})
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if not isinstance(node.get("required", []), list):
        del node["required"]
    if "array" in _types(node) and node.get("items", True) is True:
        node["items"] = {}


def _types(node: Node) -> list[Any]:
    kinds = node.get("type", [])
    return kinds if isinstance(kinds, list) else [kinds]


def _note(node: Node, text: str) -> None:
    node["description"] = f"{node.get('description', '')} {text}".lstrip()


def _drop_unknown_keywords(node: Node) -> None:
    if node.get("nullable") is True and "type" in node and "null" not in _types(node):
        node["type"] = [*_types(node), "null"]
    for key in node.keys() - _KNOWN:
        del node[key]


def _flatten_tuples(node: Node) -> None:
    if isinstance(leading := node.pop("prefixItems", None), list):
        node["items"] = {"anyOf": [*leading, *filter(None, [node.get("items")])]}


def _spell_out_constants(node: Node) -> None:
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if not isinstance(choices := node.get("enum"), list):
        return
    if kinds := list(dict.fromkeys(map(codec.type_name, choices))):
        node.setdefault("type", kinds if len(kinds) > 1 else kinds[0])
    if "array" in _types(node):
        node.setdefault("items", {})
    if not all(isinstance(each, str) and each for each in choices):
        _note(node, f"One of: {codec.compact(node.pop('enum'))}.")


def _split_type_lists(node: Node) -> None:
    if isinstance(node.get("type"), list) and "anyOf" not in node:
        kinds, shared = node.pop("type"), ("description", "title", "default", "$defs", "definitions")
        rest = {key: node.pop(key) for key in list(node) if key not in shared}
        node["anyOf"] = [{"type": kind} | ({} if kind == "null" else rest) for kind in kinds]


_REWRITES: dict[str, Callable[[Node], None]] = {
    "unknown keywords": _drop_unknown_keywords,
    "tuples": _flatten_tuples,
    "constants": _spell_out_constants,
    "type lists": _split_type_lists,
}


def adapted(schema: Any, limits: Collection[str]) -> Any:
    """Returns a copy in draft 2020-12, after the rewrites that `limits` names."""
    if not isinstance(schema, dict) or schema in ({"type": "string"}, {"type": "integer"}):
        return schema
    _modernise(node := dict(schema))
    for key, part in node.items():
        if key in _ONE:
            node[key] = adapted(part, limits)
        elif key in _LISTS and isinstance(part, list):
            node[key] = [adapted(each, limits) for each in part]
        elif key in _MAPS and isinstance(part, dict):
            node[key] = {name: adapted(each, limits) for name, each in part.items()}
    for name, rewrite in _REWRITES.items():
        if name in limits:
            rewrite(node)
    return node
