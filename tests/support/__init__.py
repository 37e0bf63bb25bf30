"""The test harness: the real CLI, a throwaway home, and scripted servers on loopback.

    class Answers(CliTestCase):
        def test_a_submission_is_the_answer(self):
            self.provider.script(calls(call("read_file", path="a.md")), submit("42"))
            self.assertIn("sum/answer: 42\\n", self.batchcode("task", "--name=sum", "--content=Add").stdout)

`steps` says what a server can be told to do, `provider` how a script is chosen, `chat` what goes on the wire.
Under `unittest discover` the tests run in several processes: see `workers`.
"""

import compileall
import signal
import sys

from .case import CliTestCase
from .home import Home, Session
from .process import REPO, Finished, Running
from .provider import MODEL_KEY, Provider, echo
from .server import PATIENCE, Gate, LoopbackServer, Request
from .steps import (
    Call,
    Reply,
    Usage,
    call,
    calls,
    cut,
    hang_up,
    http_error,
    json_body,
    raw,
    say,
    sse,
    stall,
    submit,
)
from .tavily import SEARCH_KEY, Tavily

__all__ = [
    "MODEL_KEY",
    "PATIENCE",
    "REPO",
    "SEARCH_KEY",
    "Call",
    "CliTestCase",
    "Finished",
    "Gate",
    "Home",
    "LoopbackServer",
    "Provider",
    "Reply",
    "Request",
    "Running",
    "Session",
    "Tavily",
    "Usage",
    "call",
    "calls",
    "cut",
    "echo",
    "hang_up",
    "http_error",
    "json_body",
    "raw",
    "say",
    "sse",
    "stall",
    "submit",
]

sys.path.insert(0, str(REPO))  # for the tests that import the package, from whichever folder they are run

# `nohup` and `&` start us with a signal ignored. Children would inherit that, but they do not inherit a handler.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def load_tests(loader, tests, pattern):
    """Discovery calls this whatever the pattern, and builds its final suite from `loader.suiteClass`."""
    from .workers import ParallelSuite

    # Even under PYTHONDONTWRITEBYTECODE: copies of the package and `python -B` would compile it at each start.
    compileall.compile_dir(REPO / "batchcode", quiet=2)
    loader.suiteClass = ParallelSuite
    return tests
