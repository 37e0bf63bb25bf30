#!/usr/bin/env bash
# Overflows llama.cpp's server on loopback, with no limit set, over each protocol: a session with too much
# history must recover and keep its events, and a request that is too large alone must fail with its sizes.
# The first run installs llama.cpp and fetches a model; see scripts/local_model/server.sh.
set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source-path=SCRIPTDIR source=../local_model/server.sh disable=SC1091
source "$root/scripts/local_model/server.sh"
scratch=$(mktemp -d)
trap 'local_model_stop; rm -rf "$scratch"' EXIT
trap 'exit 130' INT

BATCHCODE_LOCAL_MODEL=smollm2 local_model_start 2048 1
cd "$root"
BATCHCODE_HOME=$scratch/home python3 - "$LOCAL_MODEL_URL" "$LOCAL_MODEL_NAME" <<'PYTHON'
import json, os, pathlib, subprocess, sys

sys.path.insert(0, "tests")
from support.home import Home, assistant_evt, make_ctx, user_evt


def batchcode(*arguments):
    return subprocess.run([sys.executable, "-m", "batchcode", *arguments], capture_output=True, text=True)


def task(*arguments):
    run = batchcode("task", "--json", *arguments)
    (result,) = json.loads(run.stdout)["tasks"]
    return result, result["error"] or {"code": None, "message": ""}, run.stderr


url, model = sys.argv[1:]
home, failed = Home(pathlib.Path(os.environ["BATCHCODE_HOME"])), 0
notes = [f"Crate {number} holds {number * 37} bolts and stands in aisle {number % 9}." for number in range(240)]
turns = [(user_evt(" ".join(notes[at : at + 8])), assistant_evt("Noted.")) for at in range(0, len(notes), 8)]
history = make_ctx(*([event] for turn in turns for event in turn))
for protocol in ("chat", "anthropic", "responses"):
    batchcode(
        *("gconf", "add", protocol, "--preset=llamacpp", f"--protocol={protocol}", f"--url={url}"),
        *(f"--model={model}", "--websearch=none", "--temperature=0", "--max-output-tokens=48"),
        *("--max-model-calls=2", "--request-timeout-seconds=600"),
    ).check_returncode()
    session = home.add_session(protocol, history, {"modelconf": protocol})
    result, error, stderr = task(protocol, "--content=Say hello.")
    events, before = session.ctx["events"], history["events"]
    # It judges the wire: a small model may well ramble or want another call.
    recovered = (
        "CONTEXT_COMPACTED" in stderr
        and error["code"] in (None, "ROUND_LIMIT", "MODEL_INCOMPLETE")
        and events[: len(before)] == before
        and len(events) > len(before) + 1
    )
    print("ok  " if recovered else "FAIL", protocol, "long history:", json.dumps(result["usage"]), error["code"] or "")
    print(batchcode("session", "get", "request", protocol, "--explain").stdout + ("" if recovered else stderr))

    _, error, stderr = task(f"--modelconf={protocol}", f"--content={' '.join(notes)}")
    refused = error["code"] == "CONTEXT_OVERFLOW" and "cannot fit" in error["message"]
    print("ok  " if refused else "FAIL", protocol, "large request:", error["message"], flush=True)
    failed += (not recovered) + (not refused)
print(failed, "failed")
sys.exit(bool(failed))
PYTHON
