#!/usr/bin/env bash
# A first run with no API key: real agents on a small open model, served from this machine.
set -euo pipefail

usage() {
    cat <<'TEXT'
Usage: bash scripts/try.sh [--serve]

Serves a small open model on loopback with llama.cpp, runs a parallel batch over scripts/samples, forks
one of its sessions, labels the rows of a table, and stops the server.
It needs no API key and leaves your profiles and sessions alone.
The first run installs llama.cpp if it is missing (with micromamba, conda or brew) and fetches up to
1.8 GB from huggingface.co.

  --serve   afterwards, leave the server up and print how to use it

Environment:
  BATCHCODE_CACHE         where llama.cpp and models are kept (default ~/.cache/batchcode)
  BATCHCODE_LOCAL_MODEL   auto (qwen3, else smollm2), qwen3, smollm2, or the path of a GGUF file
  HF_ENDPOINT             a mirror of huggingface.co
TEXT
}

heading() {
    printf '\n# %s\n' "$*"
}

# Prints a batchcode command as one would type it, then runs it. INPUT may be empty.
run() {
    local input=$1 word typed=
    shift
    for word in "$@"; do
        if [[ $word == *' '* ]]; then typed+=" '$word'"; else typed+=" $word"; fi
    done
    if [[ -n $input ]]; then
        printf "\$ python3 -m batchcode%s <<'JSON'\n%s\nJSON\n" "$typed" "$input"
    else
        printf '$ python3 -m batchcode%s\n' "$typed"
    fi
    python3 -m batchcode "$@" <<<"$input"
}

explain_serving() {
    heading "The server is still up. To give it your own tasks:"
    printf 'cd %q\nexport BATCHCODE_HOME=%q\n' "$PWD" "$BATCHCODE_HOME"
    echo "python3 -m batchcode task --modelconf=local --workdir=scripts/samples" \
        "--content='Read invoice.txt. When is payment due?'"
    heading "To make it that home's default, for ask and chat:"
    echo "python3 -m batchcode onboard --provider=llamacpp --url=$LOCAL_MODEL_URL"
    heading "To stop it and delete these sessions:"
    printf 'kill %s; rm -r %q %q; unset BATCHCODE_HOME\n' "$LOCAL_MODEL_PID" "$BATCHCODE_HOME" "$LOCAL_MODEL_LOG"
}

serve=false
for argument in "$@"; do
    case $argument in
        --serve) serve=true ;;
        -h | --help) usage && exit ;;
        *) echo "Unknown argument: $argument. Usage: bash scripts/try.sh [--serve]" >&2 && exit 2 ;;
    esac
done
if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
    echo "batchcode needs Python 3.10 or newer on PATH as python3." >&2
    exit 1
fi

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source-path=SCRIPTDIR source=local_model/server.sh disable=SC1091
source "$root/scripts/local_model/server.sh"
scratch=
trap 'local_model_stop; [[ -z $scratch ]] || rm -rf "$scratch"' EXIT
trap 'exit 130' INT

echo "# Start a local model"
local_model_start 4096 3

cd "$root"
scratch=$(mktemp -d "$LOCAL_MODEL_CACHE/try-home.XXXXXX")
export BATCHCODE_HOME=$scratch
heading "Make a profile for it, in a home of its own"
printf '$ export BATCHCODE_HOME=%q\n' "$BATCHCODE_HOME"
run "$(local_model_profile)" gconf add local --heredoc

# A small model may fail a task. Go on, so that the rest can still be seen.
status=0
heading "Run three agents at once, each on a file in scripts/samples (a minute or two on two cores)"
run '[
  {"name": "incident", "content": "Read incident.txt. What caused the outage?"},
  {"name": "invoice", "content": "Read invoice.txt. What is the total?"},
  {"name": "release", "content": "Read release.txt. Which database does it need?"}
]' task --modelconf=local --workdir=scripts/samples --parallel=3 --granularity=fine --tasks-stdin || status=$?

heading "Fork one session twice: each branch inherits its settings and what it has read"
run '[
  {"name": "who", "fork_from": "incident", "content": "Who fixed it?"},
  {"name": "when", "fork_from": "incident", "content": "When is the review?"}
]' task --parallel=2 --tasks-stdin || status=$?

heading "Label each row of a table, with one small request a row"
run '' map scripts/samples/tickets.csv 'Classify this ticket: {text}' --labels=bug,request,billing \
    --modelconf=local || status=$?

if $serve; then
    explain_serving
    local_model_detach
    scratch=
else
    local_model_stop
    heading "Stopped the server. Add --serve to keep it up for your own tasks."
fi
exit "$status"
