#!/usr/bin/env python3
"""Migrates five packages of OpenTelemetry's Python repository with a scripted model, and applies what passed.

Usage: python3 scripts/checks/check_repository.py CLONE, with a clone of open-telemetry/opentelemetry-python
at 0a5d76b65. pip installs its packages into a copy. The check is each package's own tests.
"""

import re
import subprocess
import sys
import time
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import CliTestCase, call, calls, say, submit

OLD, RIGHT, WRONG = "getLogger(__name__)", "getLogger(name=__name__)", "get_logger(name=__name__)"
PREFIX = "opentelemetry-exporter-"
TRIES = {  # what the model writes at each attempt
    "otlp-common": [RIGHT],
    "otlp-json-common": [RIGHT],
    "otlp-json-file": [WRONG, RIGHT],
    "otlp-proto-common": [WRONG, WRONG, RIGHT],
    "zipkin-json": [WRONG, WRONG, WRONG],
}
NEEDED = """opentelemetry-api opentelemetry-sdk opentelemetry-semantic-conventions opentelemetry-proto
    opentelemetry-proto-json tests/opentelemetry-test-utils exporter/opentelemetry-exporter-http-transport"""


def model(request):
    conversation = request.conversation
    name, path = re.match(rf"Move {PREFIX}(\S+) in (\S+)", conversation.prompts[0]).groups()
    tries, attempt = TRIES[name], len(conversation.prompts) - 1
    if conversation.step:
        return say("Done.") if conversation.submitted else submit(f"Moved {name}.")
    edit = f"s/logging.{[OLD, *tries][attempt]}/logging.{tries[attempt]}/"
    command = (
        f"find {path}/src -name '*.py' | xargs sed -i '{edit}' && git status --short && git log --oneline"
    )
    return calls(call("exec_command", command=command))


class Migration(CliTestCase):
    def sh(self, *words):
        return subprocess.run(words, cwd=self.cwd, check=True, text=True, stdout=subprocess.PIPE).stdout

    def test_only_checked_work_is_applied(self):
        packages = [f"exporter/{PREFIX}{name}" for name in TRIES]
        self.sh("git", "clone", "--quiet", CLONE, ".")
        self.sh(sys.executable, "-m", "venv", ".venv")
        editable = (f"--editable={folder}" for folder in (*NEEDED.split(), *packages))
        self.sh(
            ".venv/bin/pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
            "pytest",
            "urllib3",
            *editable,
        )
        self.provider.default = model
        for sandbox in ("bwrap", "landlock"):
            with self.subTest(sandbox):
                self.sh("git", "checkout", "--quiet", ".")
                self.migrate(sandbox, packages)

    def migrate(self, sandbox, packages):
        asked, start = len(self.provider.requests), time.monotonic()
        result = self.batchcode(
            "task",
            *(f"--each={folder}/" for folder in packages),
            *("--workdir=.", "--worktree", "--worktree-share=.venv", "--project"),
            "--tools=+edit_file,+exec_command",
            "--content=Move {name} in {path} to the new logging API",
            "--check=pytest exporter/{name}/tests",
            *(f"--batch={sandbox}", f"--sandbox={sandbox}", "--json"),
        )
        seconds, tasks = time.monotonic() - start, result.json["tasks"]
        outcomes = [(task["error"] and task["error"]["code"], task["check"]["attempts"]) for task in tasks]
        self.assertEqual(outcomes, [(None, 1), (None, 1), (None, 2), (None, 3), ("CHECK_FAILED", 3)], result)
        self.assertIn("has no attribute 'get_logger'", tasks[-1]["check"]["output"])
        conversations = [request.conversation for request in self.provider.requests[asked:]]
        rules = (self.cwd / "AGENTS.md").read_text().strip()
        self.assertTrue(all(rules in each.system for each in conversations))
        for told in (each.results[0] for each in conversations if each.step == 1):
            self.assertRegex(
                told["output"], r"\A( M exporter/\S+\.py\n)+\w+ The files as they were copied\n\Z"
            )
        self.assertEqual(self.sh("git", "status", "--short"), "")

        applied = self.batchcode("batch", "apply", sandbox)

        print(f"\n{sandbox}: {len(tasks)} tasks in {seconds:.1f} s\n{applied.stdout}")
        changed = {path.split("/")[1] for path in self.sh("git", "diff", "--name-only").split()}
        self.assertEqual((applied.returncode, changed), (1, {PREFIX + name for name in list(TRIES)[:-1]}))
        self.assertNotIn(WRONG, self.sh("git", "diff"))
        for folder in packages:
            print(folder, self.sh(".venv/bin/pytest", "--quiet", f"{folder}/tests").splitlines()[-1])
        again = self.batchcode("batch", "apply", sandbox, "--json").json
        self.assertEqual(again["counts"], {"already_applied": 4, "left": 1})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    CLONE = str(Path(sys.argv.pop()).resolve())
    unittest.main()
