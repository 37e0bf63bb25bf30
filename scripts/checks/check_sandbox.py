#!/usr/bin/env python3
"""Runs the sandbox tests on the slow backends too: srt, and Landlock under proot.

If srt is not on PATH, npm installs it into a temporary folder. It needs bubblewrap, socat and ripgrep.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SRT = "@anthropic-ai/sandbox-runtime@0.0.78"
TESTS = Path(__file__).resolve().parents[2] / "tests"


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        if not shutil.which("srt") and shutil.which("npm"):
            subprocess.run(["npm", "install", "--silent", "--prefix", folder, SRT], check=True)
        path = f"{os.environ['PATH']}:{folder}/node_modules/.bin"
        command = [sys.executable, "-m", "unittest", "discover", "-v", "-s", TESTS, "-p", "test_exec.py"]
        return subprocess.run(
            command, env={**os.environ, "PATH": path, "CHECK_SLOW_SANDBOXES": "1"}
        ).returncode


if __name__ == "__main__":
    sys.exit(main())
