"""The answer validator: verdicts, the words for a model, refusals, tool parameters and columns."""

import json
import random
import unittest

from support.schemas import random_schema, value_near

from batchcode.failure import Failure
from batchcode.schema.schema import Schema, schema_of

NULL, TEXT, WHOLE = {"type": "null"}, {"type": "string"}, {"type": "integer"}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def nested(depth, value):
    for _ in range(depth):
        value = [value]
    return value


PET = {"oneOf": [record(kind={"const": "cat"}, lives=WHOLE), record(kind={"const": "dog"}, a=TEXT, b=TEXT)]}


class Verdicts(unittest.TestCase):
    def assert_splits(self, document, good, bad):
        schema = Schema(document)
        fitting = [value for value in good + bad if schema.problem(value) is None]
        self.assertEqual(json.dumps(fitting), json.dumps(good), document)

    def test_keywords(self):
        for case in [
            (WHOLE, [1, 1.0, 10**400], [True, 1.5, "1", None]),
            ({"type": ["number", "null"]}, [1, 0.5, None], [False, float("nan"), float("inf")]),
            ({"enum": [1, [False], {"a": 0}]}, [1.0, [False], {"a": 0.0}], [True, [0], {"a": False}]),
            ({"const": None}, [None], [0, ""]),
            ({"minimum": 1, "exclusiveMaximum": 2}, [1, "x"], [0.9, 2]),
            ({"minimum": 1, "exclusiveMinimum": True, "maximum": 2, "exclusiveMaximum": False}, [2], [1, 3]),
            ({"multipleOf": 0.01}, [0.07, 1e308], [0.071]),
            ({"minLength": 1, "maxLength": 1}, ["😀"], ["", "ab"]),
            ({"uniqueItems": True, "minItems": 1}, [[1, True]], [[], [1, 1.0], [{"a": 1}, {"a": 1}]]),
            ({"prefixItems": [TEXT], "items": WHOLE}, [[], ["a", 1]], [[1], ["a", "b"]]),
            ({"items": [TEXT], "additionalItems": False}, [["a"]], [[1], ["a", 1]]),
            ({"propertyNames": {"enum": ["a"]}, "minProperties": 1}, [{"a": 1}], [{}, {"b": 1}]),
            (
                {"patternProperties": {"^x": TEXT}, "additionalProperties": WHOLE},
                [{"x": "", "y": 1}],
                [{"x": 1}, {"y": ""}],
            ),
            ({"allOf": [TEXT], "nullable": True}, [None, "a"], [1]),
            ({"oneOf": [WHOLE, {"minimum": 2}]}, [1, 2.5], [2, 0.5]),
            ({"anyOf": [{"not": {}}, TEXT]}, ["a"], [None]),
            ({"$ref": "#/$defs/a", "maximum": 1, "$defs": {"a": WHOLE}}, [1], [2, 0.5]),
            ({**TEXT, "format": "email", "default": {"$ref": "x"}, "x-a": {"if": 1}}, ["a"], [1]),
        ]:
            self.assert_splits(*case)

    def test_patterns_read_as_in_javascript(self):
        for pattern, good, bad in [
            (r"^\d+$", ["12"], ["12\n", "٣"]),
            (r"^(?<a>.)\k<a>$", ["xx"], ["xy", "\r\r"]),
            (r"^[\w-.$]+$", ["a-.$"], ["é", ","]),
            (r"^\s[\S][^]$", ["\u00a0a\n"], ["\x1ca\n", " \ufeff\n"]),
            (r"^\p{L}[\P{Lu}]$", ["Éa"], ["1a", "aÉ"]),
            (r"^\u{1F600}\uD83D\uDE00[[]a{,2}$", ["😀😀[a{,2}"], ["😀😀[a"]),
        ]:
            self.assert_splits({"pattern": pattern}, good, bad)

    def test_problems_name_the_path_and_the_reason(self):
        strict = {**record(a=TEXT), "additionalProperties": False}
        for document, value, text in [
            (
                record(items={"items": record(name=TEXT)}),
                {"items": [{}]},
                "answer.items[0].name: is required",
            ),
            (strict, {"a": "", "b c": 1}, 'answer["b c"]: is not a known property (expected "a")'),
            ({"anyOf": [WHOLE, NULL]}, "1", 'answer: expected integer or null, got the string "1"'),
            ({"anyOf": [NULL, {"minimum": 2, **WHOLE}]}, 1, "answer: must be at least 2, got 1"),
            (PET, {"kind": "dog", "lives": 1}, "answer.a: is required; answer.b: is required"),
            (PET, {"kind": "cow"}, 'answer.kind: expected "cat" or "dog", got "cow"'),
            (WHOLE, "\ud800", 'answer: expected integer, got the string "\\ud800"'),
        ]:
            self.assertEqual(Schema(document).problem(value), text)

    def test_the_text_stays_short(self):
        text = Schema({"items": WHOLE}).problem(["x" * 10_000] * 1000, root="rows")
        self.assertRegex(text, r"^rows\[0\]: .{,600}; and more$")

    def test_deep_values_and_long_chains(self):
        branch = {"type": "array", "items": {"$ref": "#"}}
        schema = Schema({"anyOf": [branch, {**branch, "minItems": 1}, WHOLE]})
        self.assertIsNone(schema.problem(nested(100, 1)))
        self.assertIn("[0]: expected array or integer", schema.problem(nested(100, None)))
        endless = []
        endless += [endless, endless]
        for value in (nested(101, 1), nested(5000, 1), endless):
            self.assertEqual(schema.problem(value), "answer: is nested more than 100 deep")
        chain = {str(n): {"$ref": f"#/$defs/{n + 1}"} for n in range(2000)}
        schema = Schema({"$ref": "#/$defs/0", "$defs": {**chain, "2000": record(a=TEXT)}})
        self.assertEqual((schema.problem({}), schema.properties()), ("answer.a: is required", ["a"]))


class Reading(unittest.TestCase):
    def test_refusals_name_the_keyword_and_its_place(self):
        for document, words in [
            ([], "value at # must be a schema"),
            (record(a="string"), "at #/properties/a must be a schema"),
            (record(a={"type": "str"}), "type at #/properties/a"),
            (record(a={"required": True}), "required at #/properties/a"),
            ({"items": {"if": {}}}, "if at #/items is not supported"),
            ({"$defs": {"a": {"minItems": -1}}}, "minItems at #/$defs/a"),
            ({"anyOf": []}, "anyOf at #"),
            ({"pattern": "("}, "pattern at #"),
            ({"pattern": r"\p{Emoji}"}, r"\p{Emoji} is not"),
            ({"$ref": "other.json#/a"}, "at # is not a path inside"),
            ({"items": {"$ref": "#/$defs/a"}}, "at #/items points at nothing"),
            ({"$ref": "#"}, "$ref at # forms a cycle"),
            ({"anyOf": [TEXT, {"not": {"$ref": "#"}}]}, "$ref at #/anyOf/1/not forms a cycle"),
            ({"enum": nested(200, 1)}, "100 deep"),
        ]:
            with self.assertRaises(Failure, msg=words) as caught:
                Schema(document)
            self.assertEqual(caught.exception.code, "INVALID_SCHEMA")
            self.assertIn(words, caught.exception.cause)

    def test_text_is_read_once(self):
        self.assertIs(schema_of('{"type":"null"}'), schema_of('{"type":"null"}'))
        for text in ("{", "[" * 100_000, '{"minimum":NaN}'):
            self.assertRaisesRegex(Failure, "INVALID_SCHEMA", schema_of, text)

    def test_parameters(self):
        def holder(root):
            return record(
                a={"$ref": root}, b={"$ref": f"{root}/properties/a"}, **{"$id": {"$ref": "#/$defs/t"}}
            )

        schema = Schema({"$schema": "s", "$id": "i", "$defs": {"t": TEXT}, **holder("#")})
        for _ in range(2):
            self.assertEqual(
                schema.as_parameters(), {**record(answer=holder("#/properties/answer")), "$defs": {"t": TEXT}}
            )

    def test_columns(self):
        for document, names in [
            (record(z=TEXT, a=TEXT), ["z", "a"]),
            ({"allOf": [{"$ref": "#/$defs/a"}, record(b=TEXT)], "$defs": {"a": record(a=TEXT)}}, ["a", "b"]),
            ({"anyOf": [PET, NULL]}, ["kind", "lives", "a", "b"]),
            ({"anyOf": [PET, TEXT]}, []),
            ({"anyOf": [PET, {}]}, []),
            ({"type": "array", "items": PET}, []),
            (True, []),
        ]:
            self.assertEqual(Schema(document).properties(), names, document)


class Seeded(unittest.TestCase):
    def test_parameters_and_negation_agree_with_the_schema(self):
        rng, verdicts = random.Random(7), []
        for _ in range(200):
            document = random_schema(rng, rng.choice([4, 7, 2020]))
            schema = Schema(document)
            parameters = schema.as_parameters()
            wrapped = Schema(parameters)
            negated = Schema(
                {
                    **parameters,
                    "properties": {
                        **parameters["properties"],
                        "other": {"not": {"$ref": "#/properties/answer"}},
                    },
                    "required": [],
                }
            )
            for value in (value_near(rng, document) for _ in range(10)):
                verdicts.append(fits := schema.problem(value) is None)
                self.assertEqual(wrapped.problem({"answer": value}) is None, fits, (document, value))
                self.assertEqual(negated.problem({"other": value}) is None, not fits, (document, value))
        self.assertTrue(500 < sum(verdicts) < 1500)

    def test_a_damaged_schema_is_refused_or_works(self):
        rng, refused = random.Random(8), 0
        keywords = [
            "type",
            "items",
            "$ref",
            "enum",
            "required",
            "pattern",
            "properties",
            "not",
            "anyOf",
            "minimum",
        ]
        for _ in range(500):
            try:
                schema = Schema({**random_schema(rng), rng.choice(keywords): value_near(rng, True)})
            except Failure:
                refused += 1
                continue
            self.assertIsInstance(schema.properties(), list)
            self.assertEqual(schema.as_parameters()["required"], ["answer"])
            self.assertNotEqual(schema.problem(value_near(rng, True)), "")
        self.assertTrue(100 < refused < 480)
