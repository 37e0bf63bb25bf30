#!/usr/bin/env python3
"""Labels 48 rows of BANKING77 by `map`, by `map --pack=8` and by direct requests, and prints accuracy and tokens.

    python3 scripts/checks/check_labels.py banking77-test.csv PORT

PORT is that of a Chat Completions server on loopback, such as the one of `scripts/try.sh --serve`. The file is the
test split of PolyAI-LDN/task-specific-datasets (CC BY 4.0). The exit status is 1 if `map` has more than two right
rows fewer than the direct requests, or uses over a third more tokens.
"""

import argparse
import csv
import http.client
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
INTENTS, ROWS_OF_EACH = 6, 8
PROMPT = "Classify this customer message: {text}"
DIRECT_PROMPT = "Classify this customer message as one of {labels}: {text}"


class Run(NamedTuple):
    labels: list[str | None]
    input_tokens: int
    output_tokens: int


def sample(path: str, seed: int) -> list[dict]:
    with open(path, encoding="utf-8", newline="") as file:
        rows, chance = list(csv.DictReader(file)), random.Random(seed)
    chosen = []
    for intent in chance.sample(sorted({row["category"] for row in rows}), INTENTS):
        chosen += chance.sample([row for row in rows if row["category"] == intent], ROWS_OF_EACH)
    return chance.sample(chosen, len(chosen))


def direct(rows: list[dict], labels: list[str], port: int) -> Run:
    """The shortest request that names the labels and has the server enforce them."""
    schema = {"type": "object", "properties": {"label": {"enum": labels}}, "required": ["label"]}
    form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    replies = []
    for row in rows:
        content = DIRECT_PROMPT.format(labels=", ".join(labels), text=row["text"])
        body = {"messages": [{"role": "user", "content": content}], "response_format": form}
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
        connection.request("POST", "/v1/chat/completions", json.dumps(body | {"temperature": 0}))
        replies.append(json.load(connection.getresponse()))
    return Run(
        [json.loads(reply["choices"][0]["message"]["content"])["label"] for reply in replies],
        *(sum(reply["usage"][key] for reply in replies) for key in ("prompt_tokens", "completion_tokens")),
    )


def mapped(rows: list[dict], labels: list[str], port: int, pack: int) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "BATCHCODE_HOME": f"{folder}/home", "PYTHONPATH": str(ROOT)}
        options = {"env": env, "cwd": folder, "text": True, "stdout": subprocess.PIPE}
        batchcode, url = [sys.executable, "-m", "batchcode"], f"--url=http://127.0.0.1:{port}/v1"
        profile = ["gconf", "add", "local", "--preset=llamacpp", url, "--model=local", "--temperature=0"]
        subprocess.run([*batchcode, *profile], check=True, **options)
        words = ["map", "-", PROMPT, f"--labels={','.join(labels)}", f"--pack={pack}", "--modelconf=local"]
        words += ["--parallel=1", "--out=out.json", "--json"]
        usage = json.loads(subprocess.run([*batchcode, *words], input=json.dumps(rows), **options).stdout)[
            "usage"
        ]
        table = json.loads(Path(folder, "out.json").read_text(encoding="utf-8"))
    return Run([row["label"] for row in table], usage["input_tokens"], usage["output_tokens"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("port", type=int)
    parser.add_argument("--seed", type=int, default=1, help="Chooses the intents and the rows.")
    arguments = parser.parse_args()
    rows = sample(arguments.file, arguments.seed)
    labels = sorted({row["category"] for row in rows})
    print(
        f"Intents: {', '.join(labels)}\n\n| Way | Right of {len(rows)} | Input tokens a row | Output tokens a row |"
    )
    given, scores = (rows, labels, arguments.port), []
    ways = {
        "direct": lambda: direct(*given),
        "map": lambda: mapped(*given, 1),
        "map --pack=8": lambda: mapped(*given, 8),
    }
    for name, way in ways.items():
        run = way()
        right = sum(label == row["category"] for label, row in zip(run.labels, rows, strict=True))
        scores.append((right, run.input_tokens + run.output_tokens))
        print(
            f"| {name} | {right} | {run.input_tokens / len(rows):.1f} | {run.output_tokens / len(rows):.1f} |",
            flush=True,
        )
    (direct_right, direct_tokens), (right, tokens), _ = scores
    return int(right < direct_right - 2 or tokens > direct_tokens * 4 / 3)


if __name__ == "__main__":
    sys.exit(main())
