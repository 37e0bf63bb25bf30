#!/usr/bin/env python3
"""Takes a loopback server down in the middle of a batch, in real time and with the default settings.

Every task must complete, and none be answered twice. The kinds of outage run side by side.

    python3 scripts/checks/check_outage.py --seconds 130
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import MODEL_KEY, REPO, Home, Provider, echo, hang_up, http_error

TASKS, WIDTH, BEFORE_THE_OUTAGE = 600, 32, 100
KINDS = {"500": http_error(500), "502": http_error(502), "503": http_error(503), "dropped": hang_up()}


class Failing(Provider):
    """Fails every request for some seconds, once it has served enough."""

    def __init__(self, failure, seconds):
        super().__init__()
        self.failure, self.seconds, self.ends, self.default = failure, seconds, None, self.answer

    def answer(self, _):
        if self.ends is None and len(self.requests) > BEFORE_THE_OUTAGE:
            self.ends = time.monotonic() + self.seconds
        return self.failure if self.ends and time.monotonic() < self.ends else echo


def trial(seconds, kind):
    provider, start = Failing(KINDS[kind], seconds), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        home.write_profile("mock", {"url": provider.url, "model": "m", "api_key": MODEL_KEY})
        home.select("mock", None)
        words = ("task", "--tasks-stdin", "--json", "--stop-on-submit", f"--parallel={WIDTH}")
        done = subprocess.run(
            [sys.executable, "-m", "batchcode", *words],
            input=json.dumps([{"content": f"Task {number}"} for number in range(TASKS)]),
            env={**os.environ, "BATCHCODE_HOME": folder},
            cwd=REPO,
            text=True,
            capture_output=True,
            check=False,
        )
    provider.stop()
    completed = json.loads(done.stdout)["counts"].get("completed", 0)
    served = sum(request.status == 200 for request in provider.requests)
    figures = f"{completed} completed, {len(provider.requests) - served} requests failed, {time.monotonic() - start:.0f} s"
    print(f"{'ok' if completed == served == TASKS else 'FAILED'}: {kind}: {figures}", flush=True)
    return completed == served == TASKS


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=130)
    with ThreadPoolExecutor(len(KINDS)) as pool:
        return 0 if all(list(pool.map(partial(trial, parser.parse_args().seconds), KINDS))) else 1


if __name__ == "__main__":
    sys.exit(main())
