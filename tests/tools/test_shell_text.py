"""Values in shell commands, and the programs that a command needs."""

import random
import subprocess
import unittest

from batchcode.tools.shell_text import filled, is_quoting_unclear, programs_of, would_run


class ShellText(unittest.TestCase):
    def test_any_value_is_one_word_however_its_place_is_quoted(self):
        chance = random.Random(7)
        pieces = [*" '\"\\$`;&|*?~#!(){}<>=\n", "é", "a", "$(echo x)", "-n"]
        values = ["", *("".join(chance.choices(pieces, k=chance.randint(1, 8))) for _ in range(60))]
        places = [("", ""), ("a", "b"), ('"a ', ' b"'), ("'a ", " b'"), ("\\'", ""), ("\"'", "'\"")]
        shown = [("", ""), ("a", "b"), ("a ", " b"), ("a ", " b"), ("'", ""), ("'", "'")]
        lines = [
            filled([f"printf '%s\\0' {start}", end], [value]) for start, end in places for value in values
        ]
        expected = "".join(f"{start}{value}{end}\0" for start, end in shown for value in values)
        for shell in ("sh", "bash"):
            self.assertEqual(
                subprocess.check_output([shell, "-c", "\n".join(lines)]).decode(), expected, shell
            )

    def test_a_value_that_another_shell_would_read_is_known(self):
        for start in (
            "sh -c 'ls ",
            "bash -euo pipefail -lc ",
            '"$SHELL" -c ',
            "eval ls ",
            "echo $((",
            "[[ 1 -eq ",
            "true | sh; echo ",
        ):
            self.assertEqual(
                [would_run([start, ""], value) for value in ("a b", "a-b")], [True, False], start
            )
        self.assertFalse(would_run(["sh test.sh ", " -q | tee a.sh"], "a b"))

    def test_a_value_arrives_whole_wherever_its_quoting_is_taken_for_clear(self):
        starts = (
            "",
            "# it's\n",
            ":;# it's\n",
            '# a "b\n',
            ": '#' \"it's\"; ",
            "x=$(echo 'a'); ",
            ": <<E\nit's\nE\n",
        )
        places = ("echo @", "echo '@'", 'echo "$(echo @)"', "echo \"$(echo '@')\"", "echo \"`echo '@'`\"")
        documents = ("cat <<E\n@\nE", "cat <<'E'\n@\nE", 'cat <<-"E"\n@\nE', "cat <<\\E\n@\nE")
        commands = [(start + place).split("@") for start in starts for place in (*places, *documents)]
        clear = [each for each in commands if not is_quoting_unclear(each[:1], "a  b")]

        printed = subprocess.check_output(["bash", "-c", "\n".join(filled(it, ["a  b"]) for it in clear)])

        self.assertEqual((printed.decode(), len(clear)), ("a  b\n" * len(clear), 11))
        self.assertFalse(any(is_quoting_unclear(each[:1], "plain") for each in commands))

    def test_only_programs_that_are_sure_to_run_are_named(self):
        cases = {
            "cd a && CI=1 pytest -q | tee log": ["cd", "pytest", "tee"],
            "./configure && make\n./a.out": ["./configure", "make"],
            "x='a b'; lint $x 2>&1": ["lint"],
            ". venv/bin/activate && pytest": [],
            "PATH=/opt/bin npm test": [],
            "ruff check || black .": [],
            "f() { true; }; f": [],
            "cat <<E\nnot a program\nE": [],
            "make; for x in a; do y; done": ["make"],
            "echo 'open": [],
            "'grep -q x' && ls": ["grep -q x", "ls"],
            '"$HOME/my tool"': [],
            "grep ';' a \"&&\" b|find . -exec ls {} \\; -print": ["grep", "find"],
        }
        self.assertEqual({command: programs_of(command) for command in cases}, cases)
