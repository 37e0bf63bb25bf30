#!/usr/bin/env bash
# Installs batchcode with pip into a clean venv and runs a batch with it. pip fetches setuptools to build.
# Usage: bash scripts/checks/check_pip.sh wheel|git      (git installs the last commit, not the working tree)
set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd -P)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
pip=(venv/bin/pip --quiet --disable-pip-version-check)

case ${1:-} in
    wheel)
        # From the release ZIP, which checks that too and leaves no build/ in the checkout.
        python3 -m zipfile -e "$(python3 "$root/scripts/package.py" --output release.zip)" source
        python3 -m venv venv
        "${pip[@]}" wheel --no-deps --wheel-dir wheels ./source/batchcode
        "${pip[@]}" install --no-index wheels/batchcode-*.whl
        expected=$(cd "$root/batchcode" && find . -type f -not -path '*/__pycache__/*' -not -name '.*' | cut -c 3-)
        ;;
    git)
        python3 -m venv venv
        "${pip[@]}" install "git+$(python3 -c 'import pathlib, sys; print(pathlib.Path(sys.argv[1]).as_uri())' "$root")"
        expected=$(git -C "$root/batchcode" ls-tree -r --name-only HEAD)
        ;;
    *) echo "Usage: bash scripts/checks/check_pip.sh wheel|git" >&2 && exit 2 ;;
esac

echo "Every file of the package is installed, manual pages included:"
installed=$(cd venv/lib/python3*/site-packages/batchcode && find . -type f -not -path '*/__pycache__/*' | cut -c 3-)
diff <(sort <<<"$expected") <(sort <<<"$installed")
echo "$(wc -l <<<"$installed") files"

echo "The default home is under XDG_DATA_HOME:"
BATCHCODE_HOME='' XDG_DATA_HOME=$(pwd -P)/data venv/bin/python -Ic 'from batchcode.home import locate; print(locate().root)' |
    grep -Fx "$(pwd -P)/data/batchcode"

python3 "$root/scripts/checks/check_installed.py" "$scratch/venv/bin/batchcode"
