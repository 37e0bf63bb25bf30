"""Options check themselves, so every way in takes the same values."""

import json
import sys

from support import CliTestCase

from batchcode.failure import Failure
from batchcode.tasks.options import Options

PYTHON = """import batchcode, json, sys
try: print(batchcode.run("Hi", **json.loads(sys.argv[1]))[0].status)
except batchcode.Failure as failure: print(failure.code)"""


class Values(CliTestCase):
    def test_what_is_not_allowed_is_refused_when_they_are_made_or_changed(self):
        nan, inf = float("nan"), float("inf")
        for code, name, values in (
            ("INVALID_ARGUMENT", "budget_tokens", (0, -1, nan, inf, True, "5")),
            ("INVALID_ARGUMENT", "budget_cost", (-0.5, nan, inf, False, "1")),
            ("INVALID_ARGUMENT", "limit", (0, 1.5, True)),
            ("INVALID_CONFIG", "parallel", (0, 4097, 2.5)),
            ("INVALID_NAME", "name", ("", "last", "a/b", 5)),
        ):
            for value in values:
                for make in (Options, Options().replace):
                    with self.subTest(name=name, value=value), self.assertRaisesRegex(Failure, code):
                        make(**{name: value})

    def test_commands_scripts_evals_the_server_and_python_agree(self):
        self.add_profile("mock", price_input=0, price_output=0)
        self.write("cwd/s.py", "def main(batch): batch.open_tab(name='t', prompt='Hi')")
        self.write("cwd/suite.jsonl", '{"content":"Hi","expect":{"contains":"Hi"}}')
        commands = (("task", "--content=Hi"), ("script", "s.py"), ("eval", "suite.jsonl"), ("mcp",))
        for key, value, is_taken in (
            ("budget_tokens", 100000.5, True),
            ("budget_cost", 0, True),
            ("budget_tokens", 0, False),
            ("budget_cost", -1, False),
        ):
            with self.subTest(key=key, value=value):
                for words in commands:
                    result = self.batchcode(*words, f"--{key.replace('_', '-')}={value}")
                    expected = (0, []) if is_taken else (2, ["INVALID_ARGUMENT"])
                    self.assertEqual((result.returncode, result.codes("critical")), expected, result)
                said = self.ok(PYTHON, json.dumps({key: value}), command=(sys.executable, "-S", "-c")).stdout
                self.assertEqual(said, "completed\n" if is_taken else "INVALID_ARGUMENT\n")
