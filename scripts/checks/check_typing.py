#!/usr/bin/env python3
"""Times the chat from a key to its echo: alone, and beside a batch that it has launched against a quick server.

It fails if a key in a hundred takes more than a tenth of a second.

    python3 scripts/checks/check_typing.py --tasks=500
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import MODEL_KEY, REPO, Home, Provider, call, calls
from support.terminal import Terminal

KEYS, LIMIT_SECONDS, REPLY_SECONDS = 200, 0.1, 1.0
SCRIPT = """def main(batch):
    for number in range(int(batch.args()[0])):
        batch.open_tab(name=f"job-{number}", prompt=f"Job {number}")
"""


def next_call(request):
    """Keeps an agent calling tools for as long as the check lasts."""
    time.sleep(REPLY_SECONDS)
    return calls(call("list_directory", path=".", offset=len(request.conversation.results)))


def timed(terminal: Terminal, what: str) -> float:
    seconds = []
    for number in range(KEYS):
        key, wanted = ("\x7f", r"^[>/]$") if number % 2 else ("j", r"^[>/] j$")
        time.sleep(0.03)
        start = time.perf_counter()
        terminal.type(key)
        terminal.expect(wanted)
        seconds.append(time.perf_counter() - start)
    median, slow = statistics.median(seconds), statistics.quantiles(seconds, n=100)[-1]
    print(f"{what:32} median {median * 1000:.1f} ms, 99th percentile {slow * 1000:.1f} ms")
    return slow


def measure(terminal: Terminal, tasks: int) -> None:
    terminal.expect("ctx 0")
    slow = [timed(terminal, "alone")]
    terminal.enter(f"/batch jobs.py --parallel={tasks} --batch=jobs {tasks}", f"tasks 0/{tasks}")
    slow.append(timed(terminal, f"beside {tasks} running agents"))
    terminal.enter("/sessions", f"{tasks} running")
    slow.append(timed(terminal, "narrowing their list"))
    terminal.enter("", "list_directory")
    slow.append(timed(terminal, "watching one of them"))
    sys.exit(int(max(slow) > LIMIT_SECONDS))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=500)
    tasks = parser.parse_args().tasks
    server, terminal = Provider(), Terminal()
    server.default = next_call
    # At the default, the server's waiting threads would take both cores from everyone.
    sys.setswitchinterval(1.0)
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder, "home"))
        home.write_profile("mock", {"url": server.url, "model": "m", "api_key": MODEL_KEY})
        home.select("mock", None)
        (home.path / "websearch").mkdir()
        Path(folder, "jobs.py").write_text(SCRIPT)
        env = {**os.environ, "BATCHCODE_HOME": str(home.path), "PYTHONPATH": str(REPO), "TERM": "screen"}
        batchcode = [sys.executable, "-m", "batchcode"]
        with subprocess.Popen([*batchcode, "chat"], env=env, cwd=folder, **terminal.attached) as chat:
            try:
                # In a process of its own, or its clock would wait for the server's threads.
                typist = multiprocessing.get_context("fork").Process(target=measure, args=(terminal, tasks))
                typist.start()
                typist.join()
            finally:
                chat.terminate()
                subprocess.run(
                    [*batchcode, "batch", "cancel", "jobs"], env=env, capture_output=True, check=False
                )
    print(f"{len(server.requests)} requests were served meanwhile")
    return int(bool(typist.exitcode))


if __name__ == "__main__":
    sys.exit(main())
