"""Fits a batch's width to what this process may use."""

import resource
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_FILES_PER_TASK = 7  # two locks, the journal, the model's connection, and what a tool opens
_FILES_SPARE = 48

# The open-file limit and the switch interval are the process's, and several batches may run in it.
_lock = threading.Lock()
_widths: dict[int, int] = {}  # by the thread that runs the batch
_usual_interval = sys.getswitchinterval()


def allowed_width(wanted: int) -> int:
    """Raises the soft open-file limit as far as needed and allowed."""
    with _lock:
        others = sum(width for thread, width in _widths.items() if thread != threading.get_ident())
        return max(1, _fitting(others + wanted) - others)


def _fitting(wanted: int) -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted * _FILES_PER_TASK + _FILES_SPARE
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    raised = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
    except (OSError, ValueError):
        raised = soft
    return min(wanted, (raised - _FILES_SPARE) // _FILES_PER_TASK)


def _set_width(width: int) -> None:
    global _usual_interval
    with _lock:
        if not _widths:
            _usual_interval = sys.getswitchinterval()
        _widths[threading.get_ident()] = width
        if not width:
            del _widths[threading.get_ident()]
        sys.setswitchinterval(max(_usual_interval, min(1.0, sum(_widths.values()) / 500)))


@contextmanager
def switch_interval_for(width: int) -> Iterator[None]:
    """Lengthens the GIL's switch interval, as each waiting thread wakes once in it and thousands starve."""
    _set_width(width)
    try:
        yield
    finally:
        _set_width(0)
