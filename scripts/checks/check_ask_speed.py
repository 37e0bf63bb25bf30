#!/usr/bin/env python3
"""Times `ask`, llm and aichat from their start to the first byte of an answer, against an instant server.

The runs are interleaved, and each program saves its conversation. It fails unless `ask` is five times as fast as llm.

    python3 scripts/checks/check_ask_speed.py --llm=PATH --aichat=PATH
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import REPO, Home, LoopbackServer, chat, say

ANSWER, TARGET = "Because air scatters blue light most.", 5


class Instant(LoopbackServer):
    """Answers whatever comes, as the peers send fields that the strict mock would refuse."""

    def choose(self, request):
        return chat.shape_reply(say(ANSWER), request.json)


def environment(folder: Path, origin: str) -> dict[str, str]:
    home = Home(folder / "home")
    home.write_profile("mock", {"url": f"{origin}/v1/chat/completions", "model": "m", "auth": "none"})
    home.select("mock", None)
    (folder / "home" / "websearch").mkdir()
    (folder / "extra-openai-models.yaml").write_text(
        f'- {{model_id: mock, model_name: m, api_base: "{origin}/v1"}}\n'
    )
    client = f'{{type: openai-compatible, name: mock, api_base: "{origin}/v1", models: [{{name: m}}]}}'
    (folder / "config.yaml").write_text(f"model: mock:m\nsave: true\nclients:\n  - {client}\n")
    own = dict.fromkeys(("HOME", "LLM_USER_PATH", "AICHAT_CONFIG_DIR"), str(folder))
    return {**own, "PATH": os.defpath, "BATCHCODE_HOME": str(home.path), "PYTHONPATH": str(REPO)}


def first_byte(command: list[str], env: dict[str, str]) -> float:
    start = time.perf_counter()
    with subprocess.Popen(
        [*command, "Why?"], env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as child:
        printed, seconds = child.stdout.read(1), time.perf_counter() - start
        printed += child.stdout.read()
    if child.returncode or printed.decode().strip() != ANSWER:
        sys.exit(f"{command[0]} exited with {child.returncode} and printed {printed!r}")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llm", required=True)
    parser.add_argument("--aichat", required=True)
    parser.add_argument("--runs", type=int, default=21)
    arguments, server = parser.parse_args(), Instant()
    with tempfile.TemporaryDirectory() as folder:
        env = environment(Path(folder), server.origin)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", f"{folder}/venv"], check=True)
        commands = {
            "batchcode ask": [f"{folder}/venv/bin/python", "-m", "batchcode", "ask"],  # in a venv, as llm is
            "llm": [arguments.llm, "-m", "mock"],
            "aichat": [arguments.aichat],
        }
        rounds = [[first_byte(each, env) for each in commands.values()] for _ in range(arguments.runs + 1)]
    # The first round compiles and makes files.
    times = dict(zip(commands, zip(*rounds[1:], strict=True), strict=True))
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, median in medians.items():
        spread, ratio = f"{min(times[name]):.3f} to {max(times[name]):.3f}", median / medians["batchcode ask"]
        print(f"{name:14} median {median:.3f} s ({spread}), {ratio:.2f} times ask's")
    return int(medians["llm"] < TARGET * medians["batchcode ask"])


if __name__ == "__main__":
    sys.exit(main())
