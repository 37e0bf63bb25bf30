#!/usr/bin/env python3
"""Times a batch at --parallel=64 and at --parallel=8 against a loopback server that admits 8 at a time.

The wide run must complete every task, be refused less often than served, and take at most 1.5 times as long.

    python3 scripts/checks/check_rate_control.py --reply-seconds 0.05 0.5
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import MODEL_KEY, REPO, Home, Provider, echo, http_error

ADMITTED, WIDE, WORST_RATIO = 8, 64, 1.5
REFUSAL_SECONDS = 0.03  # a round trip, during which more requests go out


class Measured(NamedTuple):
    seconds: float
    completed: int
    accepted: int
    rejected: int


def measure(tasks, parallel, reply_seconds, headers):
    places = threading.Semaphore(ADMITTED)

    def answer(request):
        if not places.acquire(blocking=False):
            time.sleep(REFUSAL_SECONDS)
            return http_error(429, "Too many requests.", headers=headers)
        time.sleep(reply_seconds)
        places.release()
        return echo

    provider = Provider()
    provider.default = answer
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        home.write_profile("mock", {"url": provider.url, "model": "mock-model", "api_key": MODEL_KEY})
        home.select("mock", None)
        command = [
            sys.executable,
            "-m",
            "batchcode",
            "task",
            "--tasks-stdin",
            "--json",
            f"--parallel={parallel}",
        ]
        batch = json.dumps([{"content": f"Task {number}"} for number in range(tasks)])
        env, start = {**os.environ, "BATCHCODE_HOME": folder}, time.monotonic()
        done = subprocess.run(
            command, input=batch, env=env, cwd=REPO, text=True, capture_output=True, check=False
        )
        seconds = time.monotonic() - start
    provider.stop()
    if not provider.requests:
        sys.exit(done.stderr)
    completed = sum(task["status"] == "completed" for task in json.loads(done.stdout)["tasks"])
    statuses = [request.status for request in provider.requests]
    return Measured(seconds, completed, statuses.count(200), statuses.count(429))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tasks", type=int, default=200)
    parser.add_argument("--reply-seconds", type=float, nargs="+", default=[0.05, 0.5])
    options = parser.parse_args()
    verdicts = []
    for seconds in options.reply_seconds:
        narrow = measure(options.tasks, ADMITTED, seconds, {})
        for headers in ({}, {"Retry-After": 1}):
            wide = measure(options.tasks, WIDE, seconds, headers)
            ratio = wide.seconds / narrow.seconds
            whole = wide.completed == narrow.completed == options.tasks
            verdicts.append(whole and wide.rejected < wide.accepted and ratio <= WORST_RATIO)
            print(
                f"{'ok' if verdicts[-1] else 'FAILED'}: replies of {seconds} s, "
                f"{'with' if headers else 'no'} Retry-After: {wide.seconds:.1f} s against {narrow.seconds:.1f} s "
                f"({ratio:.2f}x); {wide.completed} completed, {wide.accepted} accepted, {wide.rejected} rejected",
                flush=True,
            )
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
