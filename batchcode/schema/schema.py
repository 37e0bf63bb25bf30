"""Provides the JSON Schema that an answer must match, parsed once and used to validate many values."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

from batchcode.failure import Failure
from batchcode.schema.shape import DEFINITIONS, Node, ParsedSchema, not_json, steps_of
from batchcode.schema.validate import describe, problems_of


class Schema:
    """A Schema validates answers against one JSON Schema. It is immutable, so threads can share it."""

    def __init__(self, document: object) -> None:
        if reason := not_json(document):
            raise Failure("INVALID_SCHEMA", f"The schema {reason}.", "Give a plain JSON Schema.")
        self._text = json.dumps(document)
        self.parsed = ParsedSchema(json.loads(self._text))

    def problem(self, value: object, root: str = "answer") -> str | None:
        """Returns what a model must change for the value to be valid, or None if it is valid."""
        if reason := not_json(value):
            return f"{root}: {reason}"
        return describe(problems_of(self.parsed, value), root) or None

    def as_parameters(self, place: str = "#") -> dict[str, Any]:
        """Returns an object whose one property, `answer`, has this schema. `place` is where that will stand."""
        copy = ParsedSchema(json.loads(self._text))
        for node in copy.nodes:
            node.pop("$schema", None)
            node.pop("$id", None)
            if "$ref" in node:
                steps = steps_of(node["$ref"])
                if not steps or steps[0] not in DEFINITIONS:
                    node["$ref"] = f"{place}/properties/answer" + node["$ref"][1:]
        answer = copy.root
        if isinstance(answer, bool):
            answer = {} if answer else {"not": {}}
        hoisted = {key: answer.pop(key) for key in DEFINITIONS if key in answer}
        return {"type": "object", "properties": {"answer": answer}, "required": ["answer"], **hoisted}

    def properties(self) -> list[str]:
        """Returns an answer's property names, or [] unless every valid answer is an object or null."""
        shapes: dict[int, _Shape] = {}
        for node in self.parsed.nodes:
            shapes[id(node)] = self._shape(node, shapes)
        names, kinds = _known(self.parsed.root, shapes)
        return names if kinds and kinds - {"null"} == {"object"} else []

    def _shape(self, node: dict[str, Any], shapes: dict[int, _Shape]) -> _Shape:
        parts = [_known(part, shapes) for part in node.get("allOf", [])]
        if "$ref" in node:
            parts.insert(0, _known(self.parsed.targets[node["$ref"]], shapes))
        parts.append((list(node.get("properties", {})), _own_kinds(node)))
        for keyword in ("anyOf", "oneOf"):
            if keyword in node:
                parts.append(_union([_known(branch, shapes) for branch in node[keyword]]))
        limits = [kinds for _, kinds in parts if kinds is not None]
        return _names(parts), set.intersection(*limits) if limits else None


# A schema's property names, and the types that it allows (None: it does not say).
_Shape = tuple[list[str], "set[str] | None"]


def _known(node: Node, shapes: dict[int, _Shape]) -> _Shape:
    if isinstance(node, bool):
        return [], None if node else set()
    return shapes[id(node)]


def _own_kinds(node: dict[str, Any]) -> set[str] | None:
    if node.get("not") in ({}, True):
        return set()
    if "type" in node:
        return {node["type"]} if isinstance(node["type"], str) else set(node["type"])
    if "const" in node or "enum" in node:
        values = node.get("enum", [node.get("const")])
        return {"null" if v is None else "object" if isinstance(v, dict) else "other" for v in values}
    return {"object"} if "properties" in node else None


def _union(branches: list[_Shape]) -> _Shape:
    limits = [kinds for _, kinds in branches if kinds is not None]
    return _names(branches), set().union(*limits) if len(limits) == len(branches) else None


def _names(shapes: list[_Shape]) -> list[str]:
    return list(dict.fromkeys(name for names, _ in shapes for name in names))


@lru_cache(maxsize=256)
def schema_of(text: str) -> Schema:
    try:
        document = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        reason = error if isinstance(error, ValueError) else "it is nested too deep"
        raise Failure("INVALID_SCHEMA", f"The schema is not JSON: {reason}.", "Correct it.") from None
    return Schema(document)
