"""Finds where a value violates a schema, and describes each violation for a model to correct."""

import operator
from collections.abc import Generator, Hashable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.schema.pattern import DATE, is_found
from batchcode.schema.shape import Node, ParsedSchema, is_number, shown

SHOWN_PROBLEMS = 5
_KEPT_PROBLEMS = 50
_SIZES = {
    "string": ("Length", "characters"),
    "array": ("Items", "items"),
    "object": ("Properties", "properties"),
}


class Violation(NamedTuple):
    """A Violation says which part of a value breaks the schema, and how."""

    path: tuple[str | int, ...]
    reason: str
    expected: tuple[str, ...] = ()  # the types or values allowed; a union merges those of its branches
    keyword: str = ""


# A check yields each (subschema, part) that it needs checked and is sent the violations, so that
# neither a deep value nor a long chain of references uses the interpreter's stack.
Check = Generator[tuple[Node, Any], list[Violation], list[Violation]]


def problems_of(schema: ParsedSchema, value: object, part_of_schema: Node | None = None) -> list[Violation]:
    root = schema.root if part_of_schema is None else part_of_schema
    # Without the memo, a recursive union takes time exponential in the value's depth.
    checked: dict[tuple[int, int], list[Violation]] = {}
    stack = [((id(root), id(value)), _check(schema, root, value))]
    reply: Any = None
    while stack:
        key, check = stack[-1]
        try:
            node, part = check.send(reply)
        except StopIteration as done:
            reply = checked[key] = list(dict.fromkeys(done.value))[:_KEPT_PROBLEMS]
            stack.pop()
            continue
        key = id(node), id(part)
        reply = checked.get(key)
        if reply is None:
            stack.append((key, _check(schema, node, part)))
    return list(reply)


def describe(problems: list[Violation], root: str) -> str:
    lines = [f"{root}{''.join(map(_step, p.path))}: {p.reason}" for p in problems[:SHOWN_PROBLEMS]]
    return "; ".join(lines + ["and more"] * (len(problems) > SHOWN_PROBLEMS))


def _step(step: str | int) -> str:
    plain = isinstance(step, str) and step.isidentifier() and len(step) <= 60
    return f".{step}" if plain else f"[{shown(step)}]"


def _check(schema: ParsedSchema, node: Node, value: Any) -> Check:
    if isinstance(node, bool):
        return [] if node else [Violation((), "is not allowed", keyword="never")]
    if value is None and node.get("nullable"):
        return []
    if mismatch := _mismatch(node, value):
        return [mismatch]
    found = [Violation((), reason) for reason in _broken_limits(schema, node, value)]
    if isinstance(value, dict):
        found += yield from _check_object(schema, node, value)
    elif isinstance(value, list):
        found += yield from _check_array(node, value)
    if "$ref" in node:
        found += yield schema.targets[node["$ref"]], value
    for part in node.get("allOf", []):
        found += yield part, value
    for keyword in ("anyOf", "oneOf"):
        if keyword in node:
            found += yield from _check_union(node[keyword], value, keyword == "oneOf")
    if "not" in node and not (yield node["not"], value):
        never = node["not"] in ({}, True)
        found += (
            (yield False, value) if never else [Violation((), f"must not match {shown(node['not'], 120)}")]
        )
    return found


def _kind(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return "integer"
    return codec.type_name(value)


def identity(value: object) -> Hashable:
    """Returns a key that is equal for values that JSON holds equal: 1 and 1.0, but not 1 and true."""
    if isinstance(value, dict):
        return frozenset(zip(value, map(identity, value.values()), strict=True))
    if isinstance(value, list):
        return tuple(map(identity, value))
    return str(value).encode() if isinstance(value, bool) else value


def _mismatch(node: dict[str, Any], value: object) -> Violation | None:
    choices = [[node["const"]]] if "const" in node else []
    for allowed in choices + ([node["enum"]] if "enum" in node else []):
        if identity(value) not in map(identity, allowed):
            return _expected((), tuple(map(shown, allowed)), value, "enum")
    if "type" in node:
        names = (node["type"],) if isinstance(node["type"], str) else tuple(node["type"])
        if _kind(value) not in names and not ("number" in names and is_number(value)):
            return _expected((), names, value, "type")
    return None


def _expected(
    path: tuple[str | int, ...], options: tuple[str, ...], value: object, keyword: str
) -> Violation:
    got = f"an {_kind(value)}" if isinstance(value, (dict, list)) else shown(value)
    if keyword == "type" and isinstance(value, str):
        got = f"the string {got}"
    return Violation(path, f"expected {_either(options)}, got {got}", options, keyword)


def _either(options: tuple[str, ...]) -> str:
    if len(options) <= 2:
        return " or ".join(options) or "nothing"
    return "one of " + ", ".join(options[:20]) + (f" and {len(options) - 20} more" if options[20:] else "")


def _broken_limits(schema: ParsedSchema, node: dict[str, Any], value: Any) -> Iterator[str]:
    if is_number(value):
        yield from _broken_bounds(node, value)
    elif isinstance(value, (str, list, dict)):
        suffix, unit = _SIZES[_kind(value)]
        for prefix, words, breaks in (("min", "least", operator.lt), ("max", "most", operator.gt)):
            if prefix + suffix in node and breaks(len(value), limit := int(node[prefix + suffix])):
                yield f"must have at {words} {limit} {unit}, has {len(value)}"
    if isinstance(value, str) and "pattern" in node and not is_found(schema.patterns[node["pattern"]], value):
        pattern = f"match the pattern {shown(node['pattern'], 160)}"
        yield f"must {'be a date as YYYY-MM-DD' if node['pattern'] == DATE else pattern}, got {shown(value)}"


def _broken_bounds(node: dict[str, Any], value: float) -> Iterator[str]:
    for keyword, exclusive, words, strict_words, beyond in (
        ("minimum", "exclusiveMinimum", "at least", "greater than", operator.lt),
        ("maximum", "exclusiveMaximum", "at most", "less than", operator.gt),
    ):
        # In draft 4 the exclusive keyword is a flag on the plain one.
        for bound, strict in ((node.get(keyword), node.get(exclusive) is True), (node.get(exclusive), True)):
            if is_number(bound) and (beyond(value, bound) or (strict and value == bound)):
                yield f"must be {strict_words if strict else words} {shown(bound)}, got {shown(value)}"
    # By decimal digits, as binary floats make 0.07 no multiple of 0.01.
    if "multipleOf" in node and Fraction(str(value)) % Fraction(str(node["multipleOf"])):
        yield f"must be a multiple of {shown(node['multipleOf'])}, got {shown(value)}"


def _under(step: str | int, problems: list[Violation]) -> list[Violation]:
    return [problem._replace(path=(step, *problem.path)) for problem in problems]


def _check_object(schema: ParsedSchema, node: dict[str, Any], value: dict[str, Any]) -> Check:
    found = [Violation((name,), "is required") for name in node.get("required", []) if name not in value]
    declared, patterned = node.get("properties", {}), node.get("patternProperties", {})
    for name, part in value.items():
        rules = [declared[name]] if name in declared else []
        rules += [rule for source, rule in patterned.items() if is_found(schema.patterns[source], name)]
        if not rules and node.get("additionalProperties") is False:
            known = (
                f" (expected {_either(tuple(map(shown, declared)))})" if declared and not patterned else ""
            )
            found.append(Violation((name,), f"is not a known property{known}"))
        elif not rules and "additionalProperties" in node:
            rules = [node["additionalProperties"]]
        for rule in rules:
            found += _under(name, (yield rule, part))
        if "propertyNames" in node:
            wrong = yield node["propertyNames"], name
            found += [Violation((name,), f"as a property name, {problem.reason}") for problem in wrong]
    return found


def _check_array(node: dict[str, Any], value: list[Any]) -> Check:
    leading, rest = node.get("prefixItems", []), node.get("items", True)
    if isinstance(rest, list):
        leading, rest = rest, node.get("additionalItems", True)
    found: list[Violation] = []
    first_at: dict[Hashable, int] = {}
    for index, item in enumerate(value):
        found += _under(index, (yield leading[index] if index < len(leading) else rest, item))
        if node.get("uniqueItems") and (first := first_at.setdefault(identity(item), index)) != index:
            found.append(Violation((index,), f"repeats item {first}, but items must be unique"))
    return found


def _check_union(branches: list[Node], value: Any, exactly_one: bool) -> Check:
    misses = []
    for branch in branches:
        if problems := (yield branch, value):
            misses.append(problems)
        elif not exactly_one:
            return []
    fitting = len(branches) - len(misses)
    if fitting > 1:
        return [Violation((), f"fits {fitting} of the oneOf alternatives, but must fit exactly one")]
    return [] if fitting else _closest(misses, value)


def _is_wrong_tag(problem: Violation) -> bool:
    return problem.keyword == "enum" and len(problem.path) == 1


def _closest(misses: list[list[Violation]], value: Any) -> list[Violation]:
    """Returns the violations of the branch that the value was most likely meant to match."""
    misses = [m for m in misses if (m[0].path, m[0].keyword) != ((), "never")] or misses
    near = [m for m in misses if not any(p.expected and not p.path for p in m)]
    if not near:
        options = [option for m in misses for p in m if not p.path for option in p.expected]
        keyword = "enum" if any(p.keyword == "enum" for m in misses for p in m) else "type"
        return [_expected((), tuple(dict.fromkeys(options)), value, keyword)]
    tags = [{p.path: p.expected for p in m if _is_wrong_tag(p)} for m in near]
    for path in tags[0]:
        # Every branch wants another value here, so this property is what tells them apart.
        if len({tag.get(path) for tag in tags}) > 1 and all(path in tag for tag in tags):
            options = [option for tag in tags for option in tag[path]]
            return [_expected(path, tuple(dict.fromkeys(options)), value[path[0]], "enum")]
    return min(near, key=_distance)


def _distance(problems: list[Violation]) -> tuple[int, int, int]:
    wrong_tags = sum(_is_wrong_tag(p) and len(p.expected) == 1 for p in problems)
    return wrong_tags, sum(len(p.path) <= 1 for p in problems), len(problems)
