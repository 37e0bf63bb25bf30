"""One batchcode process, running or finished."""

import json
import re
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

from .server import PATIENCE

REPO = Path(__file__).resolve().parents[2]
CRASH_MARKS = ("Traceback (most recent call last)", "Exception ignored", "Fatal Python error")


class Finished(NamedTuple):
    returncode: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def tasks(self):
        """The tasks of a `--json` document, by name."""
        return {task["name"]: task for task in self.json["tasks"]}

    def codes(self, level):
        """The codes of stderr's "critical" or "warning" lines, in order."""
        return re.findall(rf"^{level}/(\w+):", self.stderr, re.MULTILINE)

    def diagnostic(self, code):
        """The first stderr line with this code."""
        found = re.search(rf"^(critical|warning)/{code}:.*", self.stderr, re.MULTILINE)
        if not found:
            raise AssertionError(f"no {code} line in {self}")
        return found.group()

    def __str__(self):
        return f"exit {self.returncode}\n--- stdout\n{self.stdout[-3000:]}\n--- stderr\n{self.stderr[-3000:]}"


class Running:
    def __init__(self, process, secrets):
        self.process = process
        self._secrets = secrets

    def finish(self, stdin=None):
        """Wait for the exit, and check that the output shows no traceback and no key."""
        try:
            output = self.process.communicate(stdin, timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            self.discard()
            raise AssertionError(f"still running after {PATIENCE} s: {self.process.args}") from None
        finished = Finished(self.process.returncode, *((data or b"").decode("utf-8") for data in output))
        if any(mark in finished.stderr for mark in CRASH_MARKS):
            raise AssertionError(f"a traceback shows: {finished}")
        if any(secret in finished.stdout or secret in finished.stderr for secret in self._secrets):
            raise AssertionError(f"a key shows: {finished}")
        return finished

    def signal(self, number):
        self.process.send_signal(number)
        return self.finish()

    def kill(self):
        return self.signal(signal.SIGKILL)

    def discard(self):
        with self.process:  # closes the pipes and reaps
            self.process.kill()
