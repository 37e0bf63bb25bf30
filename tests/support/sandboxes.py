"""Which sandboxes this machine can run."""

import ctypes
import functools
import shutil
import subprocess
import sys


@functools.cache
def missing(backend):
    """Why a backend cannot work here. The product is not asked, so its faults cannot turn into skips."""
    if sys.platform != "linux":
        return "this is not Linux"
    if backend == "landlock":
        version = ctypes.CDLL(None).syscall(444, None, ctypes.c_long(0), 1)
        return "" if version >= 6 else "the kernel has no Landlock of version 6"
    if not shutil.which(backend):
        return f"{backend} is not installed"
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return "bwrap cannot make namespaces" if subprocess.run(trial, capture_output=True).returncode else ""
