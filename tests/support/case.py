"""The base class of tests that drive the real CLI."""

import contextlib
import json
import os
import pty
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from .home import Home
from .process import REPO, Running
from .provider import MODEL_KEY, Provider
from .steps import calls, submit
from .tavily import SEARCH_KEY, Tavily
from .terminal import Terminal

# -S: the package needs nothing from site-packages, and importing site can cost more than a task.
COMMAND = (sys.executable, "-S", "-m", "batchcode")


class CliTestCase(unittest.TestCase):
    """Each test gets a folder (`root`) with `home`, `inbox` (a default read root) and `cwd` in it.

    The model profiles are `mock` (the default; OpenAI's dialect) and `deepseek-flash`, both served by
    `provider`; the search profile is `tavily`, served by `tavily`. The shipped names are taken, so that no
    shipped profile can be used. Besides its own assertions, a test fails on a traceback, on one of `secrets`
    in output or run state, and on a request that a real provider would refuse.
    """

    maxDiff = None
    provider_class = Provider

    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="batchcode-test-")
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name).resolve()
        self.home = Home(self.root / "home")
        self.inbox = self.root / "inbox"
        self.cwd = self.root / "cwd"
        for path in (self.home.path, self.inbox, self.cwd, self.root / "user", self.root / "tmp"):
            path.mkdir()
        self.secrets = {MODEL_KEY, SEARCH_KEY}
        self.addCleanup(lambda: self.assertEqual(self.home.leaks(self.secrets), [], "a key was stored"))
        self.provider = self.serve(self.provider_class())
        self.tavily = self.serve(Tavily())
        self.env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self.root / "user"),
            "TMPDIR": str(self.root / "tmp"),
            "PYTHONPATH": str(REPO),
            "BATCHCODE_HOME": str(self.home.path),
        }
        self.add_profile("mock")
        self.add_profile("deepseek-flash", model="deepseek-flash", provider="deepseek")
        search = {
            "url": self.tavily.search_url,
            "extract_url": self.tavily.extract_url,
            "api_key": SEARCH_KEY,
        }
        self.home.write_profile("tavily", search, "websearch")
        self.home.select("mock", "tavily")

    def serve(self, server):
        """Adopt a loopback server: it is stopped after the test, and its problems fail the test."""
        self.addCleanup(lambda: self.assertEqual(server.problems, [], "\n".join(server.problems[:3])))
        self.addCleanup(server.stop)
        return server

    def add_profile(self, name, **fields):
        self.home.write_profile(
            name, {"url": self.provider.url, "model": "mock-model", "api_key": MODEL_KEY, **fields}
        )

    def write(self, path, content):
        """Write text or bytes at `path` (relative to `root`), making its folders."""
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def copy_fixture(self, folder):
        """Copy a stored `home/` and `cwd/` here, with this test's folder and provider filled in."""
        for path in folder.glob("*/**/*"):
            if path.is_file() and "__pycache__" not in path.parts:
                data = path.read_bytes().replace(b"@ROOT@", bytes(self.root))
                self.write(path.relative_to(folder), data.replace(b"@ORIGIN@", self.provider.origin.encode()))
        for record in self.home.path.glob("state/batches/*"):
            (record / "lock").touch()

    def start(self, *args, env=None, ulimit=None, command=COMMAND, **popen):
        """Start batchcode in the background. `env` adds variables; `ulimit` is such as "-Sn 1024"."""
        limiter = ("bash", "-c", f'ulimit {ulimit} && exec "$@"', "bash") if ulimit else ()
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [*limiter, *command, *args],
            env={**self.env, **(env or {})},
            **{**defaults, "cwd": self.cwd, "start_new_session": True, **popen},
        )
        running = Running(process, self.secrets)
        self.addCleanup(running.discard)
        return running

    def batchcode(self, *args, stdin=None, **options):
        """Run batchcode to its end. `stdin` is text, bytes, or a list or dict to send as JSON."""
        if stdin is None:
            return self.start(*args, **options).finish()
        if not isinstance(stdin, (str, bytes)):
            stdin = json.dumps(stdin)
        data = stdin.encode() if isinstance(stdin, str) else stdin
        return self.start(*args, stdin=subprocess.PIPE, **options).finish(data)

    def ok(self, *args, **options):
        """Run batchcode and require exit status 0."""
        result = self.batchcode(*args, **options)
        self.assertEqual(result.returncode, 0, result)
        return result

    def on_terminal(self, stream, *args, **options):
        """Runs a command that says little, with this stream on a terminal. Returns its result and what that shows."""
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        result, shown = self.ok(*args, **{stream: terminal}, **options), b""
        os.close(terminal)
        with contextlib.suppress(OSError):  # how Linux reports the end of a terminal
            while data := os.read(screen, 4096):
                shown += data
        return result, shown.decode()

    def at_terminal(self, *args, size=(80, 24), env=None, **popen):
        """Starts batchcode on a terminal that the test types at. Returns that, and the process."""
        terminal = Terminal(*size)
        self.addCleanup(terminal.close)
        self.addCleanup(
            lambda: self.assertNotRegex(
                terminal.output, "|".join(("Traceback", "INTERNAL_ERROR", *self.secrets))
            )
        )
        return terminal, self.start(
            *args, env={"TERM": "screen", **(env or {})}, **{**terminal.attached, **popen}
        )

    def batch(self, tasks, *flags, **options):
        """Run a list of batch objects under `--json`."""
        return self.batchcode("task", "--tasks-stdin", "--json", *flags, stdin=tasks, **options)

    def run_scripts(self, scripts, *flags, settings=None):
        """Run a task for each entry of {name: steps} in one call. The name is also the prompt.

        `settings` is {name: further keys of that task}.
        """
        for name, steps in scripts.items():
            self.provider.script_for(name, *steps)
        tasks = [{"name": name, "content": name, **(settings or {}).get(name, {})} for name in scripts]
        return self.batch(tasks, *flags)

    def feedback(self, made, *flags, **options):
        """Have the model make these calls in one reply, and return what it is told about each."""
        self.provider.script(calls(*made), submit("done"))
        self.ok("task", "--content=Use the tools", *flags, **options)
        return self.provider.requests[-1].conversation.results[:-1]

    def assert_failed(self, result, code, status):
        self.assertIn(code, result.codes("critical"), result)
        self.assertEqual(result.returncode, status, result)

    def assert_refused(self, code, *args, status=2, **options):
        """Run a command that must be refused whole: no stdout, no request and no changed file."""
        files, requests = self.home.files(), len(self.provider.requests)
        result = self.batchcode(*args, **options)
        self.assert_failed(result, code, status)
        self.assertEqual(result.stdout, "")
        self.assertEqual(self.home.files(), files)
        self.assertEqual(len(self.provider.requests), requests)
        return result

    def assert_outcomes(self, result, expected):
        """Compare a `--json` result with {name: its error code, or None for a completed task}."""
        codes = {name: task["error"] and task["error"]["code"] for name, task in result.tasks.items()}
        self.assertEqual(codes, expected, result.stderr[-3000:])
        for task in result.json["tasks"]:
            self.assertEqual(task["status"] == "completed", task["error"] is None, task)
