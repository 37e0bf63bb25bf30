"""Seeded values in every wrapping: the reader gives the value back or refuses, and never gives another."""

import json
import random
import unittest

from batchcode.schema.readings import Reader
from batchcode.schema.schema import Schema
from batchcode.schema.validate import identity

TEXTS = (
    "a",
    "4",
    "true",
    "null",
    "it's",
    'say "hi"',
    "a,]",
    "{b: 1,}",
    "True",
    "\\",
    "line\nbreak",
    "中🙂",
    "```",
    " x ",
    "[1]",
)
NAMES = ("label", "n", "answer", "value", "two words")


def generate(chance, depth=0):
    """A schema, and a value that fits it."""
    kind = chance.choice(
        (
            "string",
            "integer",
            "number",
            "boolean",
            "enum",
            *["array", "object", "object", "union"] * (depth < 3),
        )
    )
    if kind == "array":
        schema, value = generate(chance, depth + 1)
        return {"type": "array", "items": schema}, [value] * chance.randrange(3)
    if kind == "object":
        fields = {name: generate(chance, depth + 1) for name in chance.sample(NAMES, chance.randrange(1, 4))}
        schema = {"type": "object", "properties": {name: pair[0] for name, pair in fields.items()}}
        schema |= {"required": list(fields)} if chance.random() < 0.7 else {}
        return schema, {name: pair[1] for name, pair in fields.items()}
    if kind == "union":
        schema, value = generate(chance, depth + 1)
        return {"anyOf": [schema, {"type": "null"}]}, chance.choice((value, value, None))
    if kind == "enum":
        return {"enum": ["bug", "idea", 3]}, chance.choice(("bug", "idea", 3))
    values = {
        "string": TEXTS,
        "integer": (0, -7, 10**20),
        "number": (0.1, -2.5e-9, 3),
        "boolean": (True, False),
    }
    return {"type": kind}, chance.choice(values[kind])


def with_last_commas(value):
    text = json.dumps(value, indent=1)
    return text[:-2] + ",\n" + text[-1] if value and isinstance(value, (dict, list)) else text


def with_members_quoted(value):
    if isinstance(value, dict):
        return {name: with_members_quoted(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(with_members_quoted, value))
    return value if isinstance(value, str) else json.dumps(value)


NOTATIONS = (
    json.dumps,
    repr,
    with_last_commas,
    lambda value: f"```json\n{json.dumps(value)}\n```",
    lambda value: f" {json.dumps(value, ensure_ascii=False)}\n",
)
WRAPPINGS = (
    *NOTATIONS,
    with_members_quoted,
    lambda value: [value],
    *(
        lambda value, key=key: {key: value}
        for key in ("answer", "value", "result", "output", "response", "properties")
    ),
)
ENVELOPES = (
    lambda value: {"answer": value},
    lambda value: json.dumps({"answer": value}),
    lambda value: {"arguments": {"answer": value}},
    lambda value: {"parameters": {"answer": value}},
)


def read(schema, arguments):
    return Reader(schema.parsed).of_arguments(arguments)


def leaves(value):
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return [value] if parts is None else [leaf for part in parts for leaf in leaves(part)]


class Readings(unittest.TestCase):
    def test_a_valid_value_in_any_wrapping_comes_back_or_is_refused(self):
        taken = tried = 0
        for seed in range(4000):
            chance = random.Random(seed)
            document, value = generate(chance)
            schema, sent, is_another_value = Schema(document), value, False
            for wrap in chance.choices(WRAPPINGS, k=chance.randrange(3)):
                sent = wrap(sent)
                # What fits the schema as it stands is a submission in its own right.
                is_another_value |= not schema.problem(sent) and sent != value
            if is_another_value or '"anyOf": [{"type": "string"}' in json.dumps(document):
                continue
            arguments = chance.choice(NOTATIONS)(chance.choice(ENVELOPES)(sent))

            found = read(schema, arguments)

            self.assertIn(
                list(map(identity, found)), ([], [identity(value)]), (seed, document, arguments, found)
            )
            taken, tried = taken + len(found), tried + 1
        self.assertGreater(tried, 3000)
        self.assertGreater(taken / tried, 0.9)

    def test_an_invalid_value_is_refused_in_any_wrapping(self):
        wrong = {
            "integer": (
                "4.5",
                4.5,
                "four",
                "04",
                "0x4",
                "1_000",
                "1,000",
                "4 5",
                True,
                "",
                None,
                [1, 2],
                "4px",
                "٤",
                "NaN",
            ),
            "number": ("1,5", "1e999", "Infinity", "$4", "50%", "1/2", ".5", False),
            "boolean": ("yes", "1", 1, 0, "TRUE", "t", "", None),
            "array": ("a, b", "[1, 2", "['a' 'b']", "[1,,2]", "[,]", "(1, 2)", 4),
            "object": ('{"a": 1', '{"a": 1, "a": 2}', '{"a": b}', '{"a": 1} {"a": 2}', 'Here: {"a": 1}'),
        }
        for seed in range(2000):
            chance = random.Random(seed)
            kind = chance.choice(list(wrong))
            schema, sent = (
                Schema({"type": "object", "properties": {"x": {"type": kind}}, "required": ["x"]}),
                {"x": chance.choice(wrong[kind])},
            )
            for wrap in chance.choices(WRAPPINGS, k=chance.randrange(3)):
                sent = wrap(sent)
            arguments = chance.choice(NOTATIONS)(chance.choice(ENVELOPES)(sent))

            self.assertEqual(read(schema, arguments), [], (seed, kind, arguments))

    def test_a_cut_submission_is_never_completed(self):
        for seed in range(200):
            document, value = generate(random.Random(seed))
            schema, whole = Schema(document), json.dumps({"answer": value})
            self.assertEqual([end for end in range(len(whole)) if read(schema, whole[:end])], [], whole)

    def test_two_readings_are_none(self):
        def pair(first, second):
            return {"properties": {"a": {"type": first}, "b": {"type": second}}, "type": "object"}

        cases = (
            ({"anyOf": [pair("integer", "string"), pair("string", "integer")]}, {"a": "1", "b": "2"}),
            ({"type": ["integer", "array"]}, "[4]"),
            ({"type": "object", "properties": {"a": {}}}, '{"answer": {"a": 1}}'),
        )
        for document, sent in cases:
            self.assertEqual(read(Schema(document), json.dumps({"answer": sent})), [], document)

    def test_prose_is_no_typed_answer_but_a_bare_choice_is(self):
        cases = (
            ({"type": "string"}, "I cannot say.", []),
            ({"enum": ["bug"]}, " bug\n", ["bug"]),
            ({"type": "integer"}, "4", [4]),
            ({"type": "integer"}, "About 4", []),
        )
        for document, text, expected in cases:
            self.assertEqual(Reader(Schema(document).parsed).of_text(text), expected)
