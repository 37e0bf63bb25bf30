#!/usr/bin/env bash
# Turns a folder of invoices into a workbook with a model that can see. It needs poppler, and a local server:
#   check_vision.sh http://127.0.0.1:8000/v1/chat/completions MODEL
set -euo pipefail

here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch"
"$scratch/bin/pip" install --quiet --disable-pip-version-check openpyxl python-docx pillow reportlab
PYTHONPATH=$here/../.. "$scratch/bin/python" -B "$here/invoice_folder.py" "${1:?the URL}" "${2:?the model}"
