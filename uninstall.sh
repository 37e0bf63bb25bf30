#!/usr/bin/env bash
# Finds a Python, then hands over to batchcode/cli/install.py.
set -euo pipefail

usage() {
    cat <<'TEXT'
Usage: bash uninstall.sh

Removes this folder's .venv and its link on PATH. The source, profiles, keys, sessions and artifacts stay.
While a batchcode command is running, it changes nothing and exits with status 3.
TEXT
}

fail() {
    printf '[critical 1, warning 0]\ncritical/%s:  %s\n' "$1" "$2" >&2
    exit 2
}

case $* in
    '') ;;
    -h | --help) usage && exit ;;
    *) fail INVALID_ARGUMENT "It takes no arguments. See: bash uninstall.sh --help" ;;
esac

script=${BASH_SOURCE[0]}
[[ $script == */* ]] || script=./$script
root=${script%/*}/
python=
for candidate in "$root.venv/bin/python" python3 python3.{15..10}; do
    "$candidate" -ISc 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && python=$candidate && break
done
[[ -n $python ]] ||
    fail INSTALL_FAILED "There is no Python 3.10 or newer. Delete .venv and the batchcode link on PATH by hand."
exec "$python" -ISc '
import os, sys
sys.path.append(os.path.realpath(sys.argv[1]))
from batchcode.cli.install import main
sys.exit(main(*sys.argv[1:]))' "$root" uninstall
