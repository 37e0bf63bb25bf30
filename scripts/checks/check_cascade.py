#!/usr/bin/env python3
"""Simulates cascades whose true agreement is known, and prints how often each misses its target.

    python3 scripts/checks/check_cascade.py [--runs=500] [--rows=1500] [--agree=0.95]

The exit status is 1 if a model misses in over 5% of runs, or if one that agrees on 99% of 1,500 rows ever sends 700
of them to the main model.
"""

import argparse
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

import support  # noqa: F401 (which makes the package importable)
from support.cascades import MODELS, simulate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--rows", type=int, default=1500)
    parser.add_argument("--agree", type=float, default=0.95)
    given, failed = parser.parse_args(), False
    print("| Cheap model | Runs that miss | Rows to the main model, median | Most |")
    for model in MODELS:
        runs = [simulate(model, seed, given.rows, given.agree) for seed in range(given.runs)]
        misses, sent = sum(run.agreement < given.agree - 1e-9 for run in runs), [run.to_main for run in runs]
        print(
            f"| {model.__name__} | {misses} of {given.runs} | {statistics.median(sent):.0f} | {max(sent)} |"
        )
        is_good = model.__name__ in ("good", "good_with_logprobs") and (given.rows, given.agree) == (
            1500,
            0.95,
        )
        failed |= misses > 0.05 * given.runs or (is_good and max(sent) >= 700)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
