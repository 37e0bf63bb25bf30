#!/usr/bin/env bash
# Bootstraps a minimal Debian and, in a fresh copy of it for each of chroot and proot, installs the release
# ZIP, runs a batch against a loopback provider, reinstalls and uninstalls.
set -euo pipefail

usage() {
    cat <<'TEXT'
Usage: bash scripts/checks/check_debian.sh [chroot] [proot]      (default: both)

Needs root, debootstrap, proot and a Debian mirror. It changes nothing outside a temporary folder.

Environment:
  DEBIAN_SUITE    the release to bootstrap (default bookworm)
  DEBIAN_MIRROR   default: debootstrap's own
  DEBIAN_BASE     a folder that keeps the bootstrapped system for the next run
TEXT
}

die() {
    echo "FAILED: $*" >&2
    exit 1
}

# refuses STATUS CODE COMMAND...
refuses() {
    local status=0 output
    output=$("${@:3}" 2>&1) || status=$?
    echo "$output"
    [[ $status == "$1" && $output == *"critical/$2:"* ]] || die "expected $2 and status $1, got $status"
}

data_digest() {
    (cd "$BATCHCODE_HOME" && cat model/* websearch/* session_index.json session/*/*.json | sha256sum)
}

# Runs inside the guest, in the unzipped release.
guest() {
    local packages before
    export BATCHCODE_HOME=$PWD
    python3 --version 2>/dev/null && die "the guest has Python already"
    packages=$(dpkg-query --show)

    echo "-- install"
    bash install.sh 2>/tmp/install.log || { cat /tmp/install.log && die "install.sh"; }
    dpkg-query --show ca-certificates python3
    # Lines that are gone are packages that were upgraded or removed.
    grep -Fxv -e "$(dpkg-query --show)" <<<"$packages" && die "packages were changed"

    echo "-- batch"
    python3 scripts/checks/check_installed.py batchcode --home "$PWD"
    batchcode gconf set deepseek-flash --api-key=a-key-that-must-be-kept
    before=$(data_digest)

    echo "-- reinstall"
    bash install.sh
    [[ $(data_digest) == "$before" ]] || die "the reinstall changed data"

    echo "-- uninstall, first while the home is in use"
    refuses 3 BUSY flock --shared locks/lifecycle.lock bash uninstall.sh
    batchcode --version
    bash uninstall.sh
    [[ $(echo /usr/local/bin/* .*) != *@(batchcode|.venv)* ]] || die "the link or .venv is left"
    [[ $(data_digest) == "$before" ]] || die "the uninstall changed data"
}

# check chroot|proot
check() {
    local system=$scratch/$1 folder="/opt/with space" enter=(chroot "$scratch/$1")
    [[ $1 == chroot ]] || enter=(proot -0 -r "$system" -b /dev -b /proc -w /)
    echo "== $1"
    cp -a "$base" "$system"
    cp /etc/hosts /etc/resolv.conf "$system/etc/"
    python3 -m zipfile -e "$scratch/release.zip" "$system$folder"
    "${enter[@]}" /usr/bin/env -i -C "$folder/batchcode" HOME=/root ${http_proxy:+"http_proxy=$http_proxy"} \
        PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin bash scripts/checks/check_debian.sh --guest
    echo "== $1: passed"
}

for argument in "$@"; do
    case $argument in
        chroot | proot) ;;
        --guest)
            [[ $PWD == "/opt/with space/batchcode" ]] || die "--guest is for the bootstrapped system only"
            guest
            exit
            ;;
        -h | --help) usage && exit ;;
        *) usage >&2 && exit 2 ;;
    esac
done
(($#)) || set -- chroot proot
((EUID == 0)) || die "debootstrap and chroot need root"
for program in debootstrap "$@"; do
    command -v "$program" >/dev/null || die "$program is not installed"
done

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT
python3 "$root/scripts/package.py" --output "$scratch/release.zip" >/dev/null
base=${DEBIAN_BASE:-$scratch/base}
if [[ ! -f $base/etc/debian_version || -d $base/debootstrap ]]; then
    echo "== debootstrap ${DEBIAN_SUITE:=bookworm}"
    debootstrap --variant=minbase "$DEBIAN_SUITE" "$base" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >"$scratch/log" 2>&1 ||
        { tail "$scratch/log" && die debootstrap; }
fi
for way in "$@"; do
    check "$way"
done
