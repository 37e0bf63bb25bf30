"""Fits a batch's width to what this process may use."""

from __future__ import annotations

import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_FILES_PER_TASK = 7  # two locks, the journal, the model's connection, and what a tool opens
_FILES_SPARE = 48


def allowed_width(wanted: int) -> int:
    """Raises the soft open-file limit as far as needed and allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted * _FILES_PER_TASK + _FILES_SPARE
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    raised = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
    except (OSError, ValueError):
        raised = soft
    return max(1, min(wanted, (raised - _FILES_SPARE) // _FILES_PER_TASK))


@contextmanager
def calm_switching(width: int) -> Iterator[None]:
    """Each thread that waits for the GIL wakes once per switch interval; thousands then starve the process."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(max(before, min(1.0, width / 500)))
    try:
        yield
    finally:
        sys.setswitchinterval(before)
