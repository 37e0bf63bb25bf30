"""Seeded random JSON Schemas, and values that come near to fitting them."""

NAMES = ["a", "b", "ab", "c/~d", "$ref", "if"]
SCALARS = [None, True, False, 0, 1, 1.0, -1, 2, 2.5, 3, 10**20, "", "a", "ab", "b1", "12", "é😀"]
# Only patterns and steps on which JavaScript and Python, and decimal and binary arithmetic, agree.
PATTERNS = ["^a", "b$", r"^\d+$", "[a-c]{2}", "^.?$"]
STEPS = [1, 2, 0.5]
TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"]


def random_value(rng, depth=2):
    roll = rng.random() if depth > 0 else 1
    if roll < 0.2:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if roll < 0.4:
        return {name: random_value(rng, depth - 1) for name in rng.sample(NAMES, rng.randrange(4))}
    return rng.choice(SCALARS)


def value_near(rng, schema, depth=3):
    if not isinstance(schema, dict) or not depth or rng.random() < 0.15:
        return random_value(rng)
    if "enum" in schema or "const" in schema:
        return rng.choice(schema.get("enum") or [schema["const"]])
    if "properties" in schema:
        return {
            k: value_near(rng, v, depth - 1) for k, v in schema["properties"].items() if rng.random() < 0.8
        }
    if "items" in schema:
        return [value_near(rng, schema["items"], depth - 1) for _ in range(rng.randrange(4))]
    branches = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    return value_near(rng, rng.choice(branches), depth) if branches else random_value(rng)


def random_schema(rng, draft=2020):
    """A schema of draft 4, 7 or 2020 whose references resolve and never loop in place."""
    section = "$defs" if draft == 2020 else "definitions"
    shared = f"#/{section}/s~1t%20u"
    inner = ["#", shared]
    return {**_node(rng, draft, 3, [shared], inner), section: {"s/t u": _node(rng, draft, 2, [], inner)}}


def _node(rng, draft, depth, references, inner):
    def beside():
        return _node(rng, draft, depth - 1, references, inner)

    def below():
        return (
            rng.random() < 0.5
            if draft > 4 and rng.random() < 0.1
            else _node(rng, draft, depth - 1, inner, inner)
        )

    def several(make):
        return [make() for _ in range(rng.randint(1, 3))]

    nested = [
        lambda: {"properties": {name: below() for name in rng.sample(NAMES, 2)}},
        lambda: {"properties": {"a": below()}, "additionalProperties": rng.choice([False, below()])},
        lambda: {"patternProperties": {rng.choice(PATTERNS): below()}, "additionalProperties": below()},
        lambda: {"propertyNames": below()} if draft > 4 else {},
        lambda: {"items": below()},
        lambda: dict(zip(_tuple_keywords(draft), (several(below), below()), strict=True)),
        lambda: {rng.choice(["anyOf", "oneOf", "allOf"]): several(beside)},
        lambda: {rng.choice(["anyOf", "oneOf"]): several(beside)},
        lambda: {"not": beside()},
    ]
    node = {}
    for _ in range(rng.randint(1, 3)):
        node.update(rng.choice(nested)() if depth > 0 and rng.random() < 0.55 else _rule(rng, draft))
    if isinstance(node.get("items"), bool):
        node.pop("additionalItems", None)  # the jsonschema package raises on this pair
    if references and rng.random() < 0.15:
        reference = {"$ref": rng.choice(references)}
        # Before 2019 a $ref silences the keywords beside it.
        node.update(reference if draft == 2020 else {"allOf": [reference]})
    return node


def _tuple_keywords(draft):
    return ("prefixItems", "items") if draft == 2020 else ("items", "additionalItems")


def _rule(rng, draft):
    side, bound = rng.choice(["inimum", "aximum"]), rng.choice([0, 1, 2.5])
    flagged = {f"m{side}": bound, f"exclusiveM{side}": rng.random() < 0.5}
    return rng.choice(
        [
            {"type": rng.choice(TYPES)},
            {"type": rng.sample(TYPES, 3)},
            {"enum": [random_value(rng, 1) for _ in range(3)]},
            {"const": random_value(rng, 1)} if draft > 4 else {},
            {rng.choice(["min", "max"]) + rng.choice(["Length", "Items", "Properties"]): rng.randrange(3)},
            flagged if draft == 4 else {rng.choice(list(flagged)): bound},
            {"multipleOf": rng.choice(STEPS)},
            {"pattern": rng.choice(PATTERNS)},
            {"required": rng.sample(NAMES, 1)},
            {"uniqueItems": rng.random() < 0.8},
            {"format": "email", "default": {"$ref": "nowhere"}, "x-note": {"if": 1}},
        ]
    )
