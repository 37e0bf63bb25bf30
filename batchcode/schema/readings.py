"""Finds the one value that a sloppy submission can mean under a schema, if there is just one."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from batchcode import codec
from batchcode.schema import loose_json
from batchcode.schema.shape import Node, ParsedSchema, not_json
from batchcode.schema.validate import identity, problems_of

_WRAPPERS = ("answer", "value", "result", "output", "response", "arguments", "parameters", "properties")
_MOST_STEPS = 50_000  # a recursive union can branch without end


class _NoSingleReading(Exception):
    pass


class Reader:
    """Reads one submission. Each public method returns a list with the value in it, or an empty one."""

    def __init__(self, schema: ParsedSchema) -> None:
        self._schema, self._steps = schema, 0
        self._names = {name for node in schema.nodes for name in node.get("properties", ())}
        listed = (each for node in schema.nodes for each in node.get("enum", [node.get("const")]))
        self._choices = {each for each in listed if isinstance(each, str)}

    def of_arguments(self, text: str) -> list[Any]:
        """Reads what was passed to a tool whose one parameter is `answer`."""
        with suppress(ValueError, ArithmeticError, RecursionError, _NoSingleReading):
            if len(found := self._in_arguments(loose_json.parse(text))) == 1 and not not_json(found[0]):
                return found
        return []

    def of_text(self, text: str) -> list[Any]:
        """Reads a reply's text. Prose is no submission, even if the schema allows any string."""
        bare = loose_json.unfenced(text)
        return self.of_arguments(codec.compact({"answer": bare}) if bare in self._choices else text)

    def _in_arguments(self, value: Any) -> list[Any]:
        root = self._schema.root
        if isinstance(value, str) and value.lstrip().startswith(("{", '"', "`")):  # encoded once more
            return self._in_arguments(loose_json.parse(value))
        if not isinstance(value, dict):
            return self._readings(root, value)
        if list(value) == ["answer"] and (found := self._readings(root, value["answer"])):
            return found
        # The answer's own fields may stand where the parameter should.
        found = self._mended(root, value) if value and self._names.issuperset(value) else []
        if len(value) == 1 and (key := next(iter(value))) in _WRAPPERS[1:]:
            inner = value[key]
            found += (
                self._in_arguments(inner)
                if key in ("arguments", "parameters")
                else self._readings(root, inner, False)
            )
        return _distinct(found)

    def _is_valid(self, node: Node, value: Any) -> bool:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise _NoSingleReading
        return not problems_of(self._schema, value, node)

    def _readings(self, node: Node, value: Any, is_as_sent: bool = True) -> list[Any]:
        """Returns the valid values that this one may stand for. One that is valid as it was sent stands alone."""
        if is_as_sent and self._is_valid(node, value):
            return [value]
        found = self._mended(node, value)
        for inner in self._inner_values(value):
            found += self._readings(node, inner, is_as_sent=False)
        bare = loose_json.unfenced(value) if isinstance(value, str) else None
        spelled = [bare] if bare in self._choices else []
        spelled += [str(value)] if is_as_sent and codec.is_integer(value) else []
        return _distinct(found + [each for each in spelled if self._is_valid(node, each)])

    def _inner_values(self, value: Any) -> Iterator[Any]:
        if isinstance(value, str):
            try:
                decoded = loose_json.parse(value)
            except ValueError:
                return
            if not isinstance(decoded, float) or Decimal(repr(decoded)) == Decimal(
                loose_json.unfenced(value)
            ):
                yield decoded
        elif isinstance(value, list) and len(value) == 1:
            yield value[0]
        elif isinstance(value, dict) and len(value) == 1:
            yield from (value[key] for key in value if key in _WRAPPERS)

    def _mended(self, node: Node, value: Any) -> list[Any]:
        """Returns the valid values that have this one's shape, with its members read in turn."""
        if self._is_valid(node, value):
            return [value]
        if isinstance(node, bool) or not isinstance(value, (dict, list)):
            return []
        values = [self._with_members_read(node, value)]
        for part in (
            *([self._schema.targets[node["$ref"]]] if "$ref" in node else ()),
            *node.get("allOf", ()),
        ):
            values = _distinct([found for each in values for found in self._mended(part, each)])
        for branches in filter(None, map(node.get, ("anyOf", "oneOf"))):
            values = _distinct(
                [found for each in values for part in branches for found in self._mended(part, each)]
            )
        return [each for each in values if self._is_valid(node, each)]

    def _with_members_read(self, node: dict[str, Any], value: dict[str, Any] | list[Any]) -> Any:
        if isinstance(value, dict):
            declared = node.get("properties", {})
            rest = True if "patternProperties" in node else node.get("additionalProperties", True)
            return {name: self._member(declared.get(name, rest), part) for name, part in value.items()}
        leading, rest = node.get("prefixItems", []), node.get("items", True)
        if isinstance(rest, list):
            leading, rest = rest, node.get("additionalItems", True)
        return [
            self._member(leading[at] if at < len(leading) else rest, part) for at, part in enumerate(value)
        ]

    def _member(self, node: Node, value: Any) -> Any:
        if len(found := self._readings(node, value)) > 1:
            raise _NoSingleReading
        return found[0] if found else value


def _distinct(values: list[Any]) -> list[Any]:
    return list({identity(value): value for value in values}.values()) if len(values) > 1 else values
