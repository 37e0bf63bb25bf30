#!/usr/bin/env bash
# Runs the MCP client against the official reference servers and a server made with the official Python SDK.
# Needs node and npm. All is installed in a throwaway folder; the model is the tests' mock.
set -euo pipefail

here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
npm install --silent --ignore-scripts --prefix "$scratch" \
    @modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/server-filesystem@2026.8.31
python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet --disable-pip-version-check mcp==2.4.1
INSTALLED=$scratch PYTHONPATH=$here/../../tests python3 -B "$here/mcp_reference/check.py" -v
