#!/usr/bin/env bash
# Checks the readers and the writer of Office files against other programs. It needs LibreOffice's soffice.
# Any arguments are further .xlsx or .docx files to compare, or folders of them.
set -euo pipefail

here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch"
"$scratch/bin/pip" install --quiet --disable-pip-version-check openpyxl XlsxWriter python-docx
PYTHONPATH=$here/../.. BATCHCODE_HOME=$scratch "$scratch/bin/python" -B "$here/office_peers.py" "$@"
