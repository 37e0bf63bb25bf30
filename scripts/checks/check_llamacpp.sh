#!/usr/bin/env bash
# Runs a tool loop over each protocol, streamed and plain, against llama.cpp's server on loopback, and then
# carries one session through all three. It judges the wire, not the model: a run passes if a call was parsed
# and run, the server took it back with its result, and tokens were counted.
# The first run installs llama.cpp and fetches a model; see scripts/local_model/server.sh.
set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source-path=SCRIPTDIR source=../local_model/server.sh disable=SC1091
source "$root/scripts/local_model/server.sh"
scratch=$(mktemp -d)
trap 'local_model_stop; rm -rf "$scratch"' EXIT
trap 'exit 130' INT

BATCHCODE_LOCAL_MODEL=smollm2 local_model_start 4096 1
"$LOCAL_MODEL_SERVER" --version 2>&1 | grep -i '^version' || true
cd "$root"
export BATCHCODE_HOME=$scratch/home

for protocol in chat anthropic responses; do
    python3 -m batchcode gconf add "$protocol" --preset=llamacpp --protocol="$protocol" \
        --url="$LOCAL_MODEL_URL" --model="$LOCAL_MODEL_NAME" --websearch=none --workdir=scripts/samples \
        --temperature=0 --max-model-calls=2 --max-output-tokens=256 >/dev/null
done

# judge LABEL: reads the last task's result and the history of its session.
judge() {
    python3 - "$1" "$scratch/result.json" <<'PYTHON'
import json, os, sys

label, path = sys.argv[1:]
with open(path, encoding="utf-8") as file:
    (task,) = json.load(file)["tasks"]
with open(f"{os.environ['BATCHCODE_HOME']}/session/{task['sessionid']}/ctx.json", encoding="utf-8") as file:
    kinds = [event["kind"] for event in json.load(file)["events"]]
since_input = kinds[len(kinds) - kinds[::-1].index("user_content") :]
replied = "tool" in since_input and {"assistant_content", "tool_call"} & set(since_input[since_input.index("tool") :])
# Two model calls make a loop; a small model may well want a third.
code, usage = (task["error"] or {}).get("code"), task["usage"]
passed = replied and code in (None, "ROUND_LIMIT") and usage["input_tokens"] and usage["output_tokens"]
print("ok  " if passed else "FAIL", f"{label:24}", json.dumps(usage), code or "", repr(task["answer"])[:80])
if not passed:
    sys.exit(f"{task['error']}\n{kinds}")
PYTHON
}

failed=0
check() {
    python3 -m batchcode task "${@:2}" --json >"$scratch/result.json" 2>/dev/null || true
    judge "$1" || failed=$((failed + 1))
}

for protocol in chat anthropic responses; do
    for stream in true false; do
        check "$protocol, stream=$stream" --name="$protocol-$stream" --modelconf="$protocol" --stream="$stream" \
            --content='Read invoice.txt. What is the total?'
    done
done
for protocol in anthropic responses chat; do
    check "one session, $protocol" chat-true --modelconf="$protocol" --content='When is payment due?'
done
echo "$failed failed"
((failed == 0))
