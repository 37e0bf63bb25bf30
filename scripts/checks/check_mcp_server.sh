#!/usr/bin/env bash
# Drives `batchcode mcp` with the official Python client, in a throwaway venv and home, against a loopback model.
set -euo pipefail

here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch"
"$scratch/bin/pip" install --quiet --disable-pip-version-check mcp==2.4.1
PYTHONPATH=$here/../../tests "$scratch/bin/python" -B "$here/mcp_sdk_host.py"
