"""usage: meter.py REPORT PROGRAM [ARGUMENT...]

Runs a program and writes to REPORT its exit status, wall and CPU seconds, peak KiB and bytes written.
This is a small process of its own because a child's peak memory starts at its parent's.
"""

import os
import signal
import sys
import time

PATIENCE_SECONDS = 3600


def main(report: str, *command: str) -> None:
    started = time.perf_counter()
    child = os.posix_spawn(command[0], command, os.environ)
    signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
    signal.alarm(PATIENCE_SECONDS)
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    wall = time.perf_counter() - started
    # Reaping adds the child's counts to ours, which unlike a zombie's can be read without privileges.
    before = bytes_written()
    _, status, usage = os.wait4(child, 0)
    written = bytes_written() - before
    cpu = usage.ru_utime + usage.ru_stime
    with open(report, "w") as file:
        print(os.waitstatus_to_exitcode(status), wall, cpu, usage.ru_maxrss, written, file=file)


def bytes_written() -> int:
    """Counts write(2) but not send(2), which Python's plain sockets use: so files, not requests."""
    with open("/proc/self/io") as file:
        return int(file.read().split("wchar:")[1].split()[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
