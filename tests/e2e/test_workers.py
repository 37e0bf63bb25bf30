"""Tests that run in worker processes are reported as they are in one, and none can vanish."""

import re
import shutil
import sys

from support import REPO, CliTestCase

EVERY_OUTCOME = """
import unittest
class Sample(unittest.TestCase):
    def test_passes(self): pass
    def test_fails(self): self.assertEqual(1, 2)
    def test_raises(self): raise KeyError("lost")
    def test_skips(self): self.skipTest("not here")
    def test_parts(self):
        with self.subTest("first"): self.fail("one part")
        with self.subTest("second"): raise KeyError("another")
    @unittest.expectedFailure
    def test_known(self): self.fail()
    @unittest.expectedFailure
    def test_mended(self): pass
class Unprepared(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError("no fixture")
    def test_one(self): pass
    def test_two(self): pass
"""
CRASHES = """
import os, unittest
class Sample(unittest.TestCase):
    def test_exits(self): os._exit(0)
    def test_is_killed(self): os.kill(os.getpid(), 9)
    def test_later(self): pass
"""


class Workers(CliTestCase):
    def setUp(self):
        super().setUp()
        shutil.copytree(REPO / "tests/support", self.cwd / "tests/support")
        self.write("cwd/tests/test_outcomes.py", EVERY_OUTCOME)
        self.write("cwd/tests/test_crashes.py", CRASHES)

    def discover(self, workers, *flags):
        """The exit status and the report's sections, whose order depends on which worker is first."""
        command = (sys.executable, "-S", "-m", "unittest", "discover", "-s", "tests")
        process = self.start(*flags, command=command, env={"TEST_WORKERS": str(workers)}).process
        report = re.sub(r" in [\d.]+s", "", process.communicate()[1].decode())
        return process.returncode, re.split(r"={70}\n|-{70}\n(?=Ran )", report)

    def test_the_report_is_that_of_a_single_process(self):
        status, (progress, *sections) = self.discover(2, "-p", "test_outcomes.py")
        _, (plain_progress, *plain_sections) = self.discover(1, "-p", "test_outcomes.py")

        self.assertEqual(status, 1)
        self.assertCountEqual(map(str.strip, sections), map(str.strip, plain_sections))
        self.assertLessEqual(set(plain_progress), set(progress))
        self.assertIn("Ran 7 tests\n\nFAILED (failures=2, errors=3, skipped=1, expected", sections[-1])

    def test_a_crashed_worker_fails_the_run_and_the_other_chosen_tests_still_run(self):
        status, sections = self.discover(2, "-v", "-k", "crashes")

        self.assertEqual((status, sections[-1]), (1, "Ran 3 tests\n\nFAILED (errors=2)\n"))
        self.assertRegex(sections[0], r"test_later .* ok\n")
        self.assertRegex("".join(sections), r"ERROR: test_is_killed .*\n-+\n.* status -9 ")
