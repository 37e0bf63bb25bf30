# shellcheck shell=bash
# A real model on loopback, for scripts to source. Needs bash 3.2+ and python3.
#
#   source scripts/local_model/server.sh
#   local_model_start 4096 2    # tokens of context per slot, slots
#   local_model_profile | python3 -m batchcode gconf add local --heredoc
#
# local_model_start sets LOCAL_MODEL_URL (http://127.0.0.1:PORT), LOCAL_MODEL_NAME, LOCAL_MODEL_PID and
# LOCAL_MODEL_LOG, so do not call it in a subshell. It traps EXIT and INT to stop the server, unless the
# script has traps of its own: those must then exit and call local_model_stop. Messages go to stderr.
#
#   BATCHCODE_CACHE          where llama.cpp and models are kept (default ~/.cache/batchcode)
#   BATCHCODE_LOCAL_MODEL    auto (qwen3, else smollm2), qwen3, smollm2, or the path of a GGUF file
#   HF_ENDPOINT              a mirror of huggingface.co
#   LLAMA_ARG_THREADS, ...   llama-server reads its own variables

LOCAL_MODEL_DIR=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
LOCAL_MODEL_CACHE=${BATCHCODE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/batchcode}
[[ $LOCAL_MODEL_CACHE == /* ]] || LOCAL_MODEL_CACHE=$PWD/$LOCAL_MODEL_CACHE
LOCAL_MODEL_PID=

# local_model_start [CONTEXT [SLOTS [llama-server arguments...]]] returns once the model answers.
local_model_start() {
    local context=${1:-4096} slots=${2:-2} port
    if ! [[ $context =~ ^[1-9][0-9]*$ && $slots =~ ^[1-9][0-9]*$ ]]; then
        _local_model_say "local_model_start takes two positive numbers: tokens per slot, and slots."
        return 2
    fi
    local_model_stop
    mkdir -p "$LOCAL_MODEL_CACHE" && _local_model_find_server && _local_model_find_model || return

    port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])') || return
    LOCAL_MODEL_URL=http://127.0.0.1:$port
    LOCAL_MODEL_LOG=$LOCAL_MODEL_CACHE/server-$port.log
    # llama.cpp divides --ctx-size among the slots.
    local arguments=(--model "$LOCAL_MODEL_FILE" --alias "$LOCAL_MODEL_NAME" --host 127.0.0.1 --port "$port"
        --ctx-size $((context * slots)) --parallel "$slots" --jinja)
    case $LOCAL_MODEL_NAME in
        SmolLM2-*) arguments+=(--chat-template-file "$LOCAL_MODEL_DIR/tools.jinja") ;;
        # On a CPU, thinking would take minutes for each step.
        Qwen3-*) arguments+=(--chat-template-kwargs '{"enable_thinking":false}') ;;
    esac

    [[ -n $(trap -p EXIT) ]] || trap local_model_stop EXIT
    # Otherwise bash carries on after Ctrl-C when the running command handles it, as batchcode does.
    [[ -n $(trap -p INT) ]] || trap 'exit 130' INT
    nohup "$LOCAL_MODEL_SERVER" "${arguments[@]}" "${@:3}" </dev/null >"$LOCAL_MODEL_LOG" 2>&1 &
    LOCAL_MODEL_PID=$!
    if ! _local_model_wait; then
        tail -n 15 "$LOCAL_MODEL_LOG" >&2
        _local_model_say "$LOCAL_MODEL_SERVER did not start; its last lines are above." \
            "If it rejects an argument or the model, update llama.cpp."
        local_model_stop
        return 1
    fi
    _local_model_say "Serving $LOCAL_MODEL_NAME at $LOCAL_MODEL_URL (slots: $slots, tokens per slot: $context)"
}

# Stops the server and deletes its log. Does nothing when there is no server.
local_model_stop() {
    [[ -n $LOCAL_MODEL_PID ]] || return 0
    local tries=30
    {
        kill "$LOCAL_MODEL_PID" || true
        while kill -0 "$LOCAL_MODEL_PID"; do
            # The server finishes its current batch of tokens first, which can take long on a CPU.
            ((tries-- > 0)) || kill -KILL "$LOCAL_MODEL_PID" || true
            sleep 0.1
        done
        wait "$LOCAL_MODEL_PID" || true
    } 2>/dev/null
    LOCAL_MODEL_PID=
    rm -f "$LOCAL_MODEL_LOG"
}

# Lets the server outlive the script. Read LOCAL_MODEL_PID first.
local_model_detach() {
    disown "$LOCAL_MODEL_PID"
    LOCAL_MODEL_PID=
}

# Prints a batchcode profile for the running server. The bounds end a small model's loops.
local_model_profile() {
    cat <<JSON
{
  "url": "$LOCAL_MODEL_URL/v1/chat/completions",
  "model": "$LOCAL_MODEL_NAME",
  "api_key": "",
  "auth": "none",
  "websearch": null,
  "temperature": 0,
  "request_timeout_seconds": 600,
  "max_model_calls": 6,
  "max_output_tokens": 256
}
JSON
}

_local_model_say() {
    printf '%s\n' "$@" >&2
}

# Sets LOCAL_MODEL_SERVER, installing llama.cpp if need be.
_local_model_find_server() {
    LOCAL_MODEL_SERVER=$(command -v llama-server) && return
    local prefix=$LOCAL_MODEL_CACHE/llama.cpp installer
    LOCAL_MODEL_SERVER=$prefix/bin/llama-server
    [[ -e $prefix/.complete ]] && return
    for installer in micromamba conda; do
        command -v "$installer" >/dev/null || continue
        _local_model_conda_install "$installer" "$prefix" && return
    done
    if command -v brew >/dev/null; then
        _local_model_say "Installing llama.cpp with brew"
        brew install llama.cpp >&2 && LOCAL_MODEL_SERVER=$(brew --prefix)/bin/llama-server && return
    fi
    _local_model_say "llama-server is not on PATH, and no micromamba, conda or brew could install it." \
        "Install one of those, or unpack a build from https://github.com/ggml-org/llama.cpp/releases" \
        "and add the folder that holds llama-server to PATH. Then run this again."
    return 1
}

_local_model_conda_install() {
    local installer=$1 prefix=$2 package=llama.cpp
    # With a GPU present, the solver would pick gigabytes of CUDA libraries.
    [[ $(uname) == Linux ]] && package='llama.cpp=*=cpu*'
    _local_model_say "Installing llama.cpp with $installer into $prefix"
    # An environment cannot be renamed into place, so a marker tells a whole one from an interrupted one.
    rm -rf "$prefix"
    "$installer" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
        "$package" >&2 && touch "$prefix/.complete"
}

# Sets LOCAL_MODEL_FILE and LOCAL_MODEL_NAME, fetching the model if need be.
_local_model_find_model() {
    local choice=${BATCHCODE_LOCAL_MODEL:-auto} quantizer=${LOCAL_MODEL_SERVER%/*}/llama-quantize
    [[ -x $quantizer ]] || quantizer=
    if [[ $choice =~ ^(auto|qwen3|smollm2)$ ]]; then
        LOCAL_MODEL_FILE=$(python3 -B "$LOCAL_MODEL_DIR/fetch.py" "$choice" "$LOCAL_MODEL_CACHE/models" \
            --quantizer="$quantizer") || return
    elif [[ -f $choice ]]; then
        LOCAL_MODEL_FILE=$choice
    else
        _local_model_say "BATCHCODE_LOCAL_MODEL must be auto, qwen3, smollm2 or a GGUF file, not: $choice"
        return 2
    fi
    LOCAL_MODEL_NAME=$(basename -- "$LOCAL_MODEL_FILE" .gguf)
    LOCAL_MODEL_NAME=${LOCAL_MODEL_NAME//[^A-Za-z0-9._-]/-} # it goes into JSON unescaped
}

_local_model_wait() {
    local deadline=$((SECONDS + 300))
    while ((SECONDS < deadline)) && kill -0 "$LOCAL_MODEL_PID" 2>/dev/null; do
        # http.client, because urllib would send this through a configured proxy.
        python3 - "${LOCAL_MODEL_URL#http://}" 2>/dev/null <<'PYTHON' && return
import http.client, sys
server = http.client.HTTPConnection(sys.argv[1], timeout=5)
server.request("GET", "/health")
sys.exit(server.getresponse().status != 200)
PYTHON
        sleep 0.3
    done
    return 1
}
