#!/usr/bin/env python3
"""Measures batchcode against its speed and memory targets, and prints the result as Markdown.

It needs Linux, no installs and no key: every request goes to a load server on loopback. A whole run wants a
quiet machine and about 6 GB in $TMPDIR, which should be a real disk, as syncing is part of the work.
The exit status is 1 if one of batchcode's runs, or the floor's, failed; a missed target is only reported.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmark import compaction, labels, notes, report  # noqa: F401 (importing a row adds it)
from benchmark.rig import Rig, RunFailed
from benchmark.rows import ROWS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(ROWS), metavar="ROW[,ROW]", help=", ".join(ROWS))
    parser.add_argument("--runs", type=int, default=5, metavar="N", help="runs behind a median (default 5)")
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="multiplies sizes and latencies")
    parser.add_argument("--peers", action="store_true", help="install the OpenAI SDKs in a venv and add them")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.only.split(",") if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    if arguments.runs < 1 or not 0 < arguments.scale < float("inf"):
        parser.error("--runs and --scale must be above 0")
    if sys.platform != "linux":
        parser.error("the measurements need Linux's /proc")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    rows, failures = [], []
    # Homes stay until the end: some filesystems create files slowly for minutes after many were deleted.
    with tempfile.TemporaryDirectory(prefix="batchcode-bench-") as scratch:
        rig = Rig(Path(scratch).resolve(), arguments.runs, arguments.scale)
        if arguments.peers:
            rig.install_peers()
        for name in arguments.only.split(","):
            print(f"{name}:", file=sys.stderr)
            try:
                rows.append(ROWS[name](rig))
            except RunFailed as failure:
                failures.append(f"The row `{name}` has no figures. {failure}")
        print(report.markdown(rig, rows), *failures, sep="\n\n", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RunFailed as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)
