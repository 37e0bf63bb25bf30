#!/usr/bin/env python3
"""The long versions of tests/e2e/test_faults.py, against a loopback provider. Exits 1 if anything is wrong.

    python3 scripts/checks/check_faults.py [sweep] [storm] [full] [interrupt] [--only=PREFIX]

sweep      fails each call that changes the disk (once, then for good) and kills at each, for every storing command
storm      kills a 200-task batch 50 times, and a map of 1,000 rows
full       runs a batch and a map on small tmpfs mounts; needs the right to mount
interrupt  times SIGINT on a 20,000-task batch at --parallel=300
"""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import echo
from support.faults import SCENARIOS
from support.injector import MODES
from support.map_faults import MAP_SCENARIOS, MapFaultCase
from support.ordeals import OrdealCase

PARALLEL = 8


@contextlib.contextmanager
def fresh_case(kind=OrdealCase):
    case = kind()
    case.setUp()
    try:
        yield case
    finally:
        clean = case.doCleanups()
    case.assertTrue(clean, "a key was stored, or the provider refused a request")


def sweep(arguments):
    total, failed = 0, 0
    kinds = dict.fromkeys(SCENARIOS, OrdealCase) | dict.fromkeys(MAP_SCENARIOS, MapFaultCase)
    for name in (name for name in kinds if name.startswith(tuple(arguments.only or [""]))):
        with fresh_case(kinds[name]) as case:
            trials, problems = case.sweep(name, MODES)
        print(f"{name}: {trials} trials, {len(problems)} wrong", *problems[:3], sep="\n  ", flush=True)
        total, failed = total + trials, failed + len(problems)
    print(f"sweep: {total} trials, {failed} wrong")
    return total and not failed


def storm(arguments):
    for what, kind, count in (("tasks", OrdealCase, 200), ("rows", MapFaultCase, 1000)):
        with fresh_case(kind) as case:
            kills, repeated, worst = case.storm(count, 50, PARALLEL, arguments.seed)
        print(
            f"storm: {count} {what} after {kills} kills; {repeated} requests repeated, at most {worst} a kill"
        )
    return True


def full(_):
    disks = [("tasks", OrdealCase, 100, f"size={kib}k") for kib in (64, 160, 300, 600, 1000)]
    disks += [("tasks", OrdealCase, 100, "nr_inodes=400")]
    disks += [("rows", MapFaultCase, 1000, f"size={kib}k") for kib in (100, 200, 300, 400)]
    for what, kind, count, limit in disks:
        with fresh_case(kind) as case:
            home = case.home.path
            if subprocess.run(["mount", "-t", "tmpfs", "-o", limit, "tmpfs", home]).returncode:
                print("full: not checked, as no tmpfs can be mounted")
                return False
            try:
                shutil.copytree(case.blank, home, dirs_exist_ok=True)
                first = case.start_batch(count, PARALLEL).finish()
                asked = len(case.provider.requests)
                grow = ["mount", "-o", "remount,size=64m,nr_inodes=99999", home]
                repeated = case.assert_survives_full_disk(
                    first, lambda grow=grow: subprocess.run(grow, check=True), count, PARALLEL
                )
            finally:
                subprocess.run(["umount", home], check=True)
        codes = ",".join(sorted(set(first.codes("critical"))))
        print(f"full, {count} {what}, {limit}: {codes} after {asked} requests, {repeated} of them repeated")
    return True


def reaped_cpu():
    return sum(os.times()[2:4])


def live_cpu(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def interrupt(_):
    def slow(request):
        time.sleep(0.5)
        return echo(request)

    times = []
    for requests in (300, 1500):
        with fresh_case() as case:
            case.provider.default = slow
            running = case.start_batch(20_000, 300)
            case.provider.wait_for_requests(requests)
            start, used = time.monotonic(), reaped_cpu() + live_cpu(running.process.pid)
            finished = running.signal(signal.SIGINT)
            times.append(time.monotonic() - start)
            case.assertEqual((finished.returncode, len(finished.tasks)), (4, 20_000))
            cpu = reaped_cpu() - used  # on a busy machine this says more than the time
        print(f"interrupt after {requests} requests: {times[-1]:.2f} s, {cpu:.2f} s of CPU", flush=True)
    return max(times) <= 1


def main():
    checks = {check.__name__: check for check in (sweep, storm, full, interrupt)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help="All of them by default.")
    parser.add_argument("--only", action="append", help="Sweep the scenarios whose names start with this.")
    parser.add_argument("--seed", type=int, default=1, help="For the storm.")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(checks):
        parser.error(f"there is no check {min(unknown)}")
    passed = [checks[name](arguments) for name in arguments.checks or checks]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
