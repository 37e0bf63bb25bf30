#!/usr/bin/env bash
# Finds or installs a Python, then hands over to batchcode/cli/install.py.
# Programs are tried, never tested for: under proot, stat, [ -r ] and [ -x ] can fail on files that work.
set -euo pipefail

usage() {
    cat <<'TEXT'
Usage: bash install.sh [--local]

Makes a private .venv in this folder, links the batchcode command into /usr/local/bin or ~/.local/bin,
and runs the offline self-check. It keeps keys and sessions, never asks for a password, and is safe to repeat.
If python3 or the CA certificates are missing, it installs just those with apt-get.

  --local   leave PATH alone; the command is .venv/bin/batchcode
TEXT
}

fail() {
    printf '[critical 1, warning 0]\ncritical/%s:  %s\n' "$1" "$2" >&2
    exit 2
}

# Prints a usable interpreter. One in a venv gives way to its base, as the venv may be the one we rebuild.
find_python() {
    local candidate probe='
import sys
assert sys.version_info >= (3, 10)
import fcntl, json, os, ssl, venv
print(sys.executable if sys.prefix == sys.base_prefix else os.path.realpath(sys.executable))'
    for candidate in python3 python3.{15..10}; do
        "$candidate" -Ic "$probe" 2>/dev/null && return
    done
    return 1
}

has_certificates() {
    "$1" -ISc '
import os, ssl, sys
paths = ssl.get_default_verify_paths()
sys.exit(not (paths.cafile or paths.capath and os.listdir(paths.capath)))'
}

apt_get() {
    local sudo=()
    ((EUID == 0)) || sudo=(sudo -n)
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive LC_ALL=C apt-get "$@" </dev/null
}

# install_packages NAME...: on failure, `obstacle` says why.
install_packages() {
    local plan verb package options=(install --yes --no-install-recommends --no-upgrade --no-remove)
    obstacle="there is no apt-get"
    apt-get --version >/dev/null 2>&1 || return
    obstacle="apt-get needs root, or sudo without a password"
    apt_get --version >/dev/null 2>&1 || return
    echo "installing $* with apt-get"
    # One unreachable source fails the update, though the others may be enough.
    apt_get -qq update >&2 || true
    obstacle="apt-get found no way to install that"
    plan=$(apt_get --simulate "${options[@]}" "$@") || return
    while read -r verb package _; do
        # Replacing coreutils can leave a proot guest without a working shell environment.
        if [[ $verb =~ ^(Inst|Conf|Remv|Purg)$ && $package == *coreutils* ]]; then
            obstacle="apt-get would change $package, which this script never allows"
            return 1
        fi
    done <<<"$plan"
    obstacle="apt-get failed"
    apt_get -qq "${options[@]}" "$@" >&2
}

action=install
for argument in "$@"; do
    case $argument in
        --local) action=local ;;
        -h | --help) usage && exit ;;
        *) fail INVALID_ARGUMENT "The only flag is --local. See: bash install.sh --help" ;;
    esac
done

if ! python=$(find_python); then
    if python3 -c 'import sys; sys.exit(sys.version_info >= (3, 10))' 2>/dev/null; then
        fail INSTALL_FAILED "python3 is older than 3.10. Put a newer one on PATH and try again."
    fi
    install_packages python3 ca-certificates ||
        fail INSTALL_FAILED "Python is missing, and $obstacle. Install python3 (3.10 or newer) and ca-certificates, then try again."
    python=$(find_python) ||
        fail INSTALL_FAILED "python3 is older than 3.10, or lacks ssl or venv. Put a newer one on PATH and try again."
elif ! has_certificates "$python" && ! install_packages ca-certificates; then
    echo "warning/NO_CERTIFICATES:  https will fail until you install ca-certificates: $obstacle." >&2
fi

script=${BASH_SOURCE[0]}
[[ $script == */* ]] || script=./$script
exec "$python" -ISc '
import os, sys
sys.path.append(os.path.realpath(sys.argv[1]))
from batchcode.cli.install import main
sys.exit(main(*sys.argv[1:]))' "${script%/*}/" "$action"
