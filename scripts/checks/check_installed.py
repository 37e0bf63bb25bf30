#!/usr/bin/env python3
"""Runs a batch with an installed batchcode, from outside the checkout, in a new home, against loopback."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests"))

from support import MODEL_KEY, Provider  # noqa: E402


def check(command: str, folder: str, home: str, provider: Provider) -> None:
    env = {"PATH": os.environ["PATH"], "HOME": folder, "BATCHCODE_HOME": home, "DEEPSEEK_API_KEY": MODEL_KEY}

    def run(*words: str, stdin: str = "") -> str:
        done = subprocess.run(
            [command, *words], input=stdin, cwd=folder, env=env, text=True, capture_output=True, timeout=120
        )
        if done.returncode:
            sys.exit(
                f"batchcode {' '.join(words)} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
            )
        return done.stdout

    # These succeed only if the home was given the shipped profiles.
    run("gconf", "set", "deepseek-flash", f"--url={provider.url}", "--websearch=none")
    run("gconf", "set", "tavily", "--search", f"--url={provider.origin}", f"--extract-url={provider.origin}")
    prompts = [f"question {number}" for number in range(8)]
    tasks = json.dumps([{"content": prompt} for prompt in prompts])
    answers = [
        task["answer"] for task in json.loads(run("task", "--tasks-stdin", "--json", stdin=tasks))["tasks"]
    ]
    if answers != [f"echo: {prompt}" for prompt in prompts] or provider.problems:
        sys.exit(f"Wrong answers or requests: {answers} {provider.problems}")
    print(f"{len(answers)} tasks answered; {run('self-check')}", end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the installed command: a name on PATH, or an absolute path")
    parser.add_argument("--home", help="a home to use and keep; its shipped profiles are pointed at loopback")
    arguments = parser.parse_args()
    provider = Provider()
    try:
        with tempfile.TemporaryDirectory() as folder:
            check(arguments.command, folder, arguments.home or f"{folder}/home", provider)
    finally:
        provider.stop()


if __name__ == "__main__":
    main()
