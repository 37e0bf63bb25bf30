"""Runs the real CLI with its calls that change the disk failing, from the nth on.

As a program, this is a warm process that forks once for each order on stdin. `Injector` is its other end.
Syncs are counted and can fail, but are not carried out: only a power cut could tell.
"""

import ctypes
import errno
import fcntl
import gc
import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
import types

ONCE, LASTING, KILL = MODES = ("once", "lasting", "kill")
FULL, OVER_QUOTA = "ENOSPC", "EDQUOT"  # no file can be made or grow, and the nth other call is killed
HANG_SECONDS = 60


def needs_room(name, target, data=b"", *_):
    if name == "write":
        return os.lseek(target, 0, os.SEEK_CUR) + len(data) > os.fstat(target).st_size or is_appending(target)
    return name in ("create", "mkdir")


def is_appending(descriptor):
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND


class Saboteur:
    """Lives in the forked child. A write that fails or is killed leaves half of its bytes behind."""

    def __init__(self, mode, at, trace):
        self._mode, self._at, self._trace = mode, at, trace
        self._count, self._write, self._turn = 0, os.write, threading.RLock()
        self._is_full = mode in (FULL, OVER_QUOTA)

    def install(self):
        def exists(path, *_, dir_fd=None):
            return os.access(path, os.F_OK, dir_fd=dir_fd, follow_symlinks=False)

        def creates(path, flags, *_, **options):
            return flags & os.O_CREAT and not exists(path, **options)

        os.write = self._wrap("write", os.write, lambda descriptor, _: descriptor > 2)
        os.open = self._wrap("create", os.open, creates)
        os.mkdir = self._wrap("mkdir", os.mkdir, lambda *given: not exists(*given))
        os.fsync = self._wrap("fsync", lambda _: None, lambda _: True)
        for name in ("replace", "unlink", "rmdir"):
            setattr(os, name, self._wrap(name, getattr(os, name), exists))
        library = types.SimpleNamespace(syncfs=lambda target: -1 if self._strikes("syncfs", target) else 0)
        ctypes.CDLL = lambda *_, **__: library

    def _wrap(self, name, real, counts):
        def wrapped(target, *rest, **options):
            with self._turn:
                if self._is_full and counts(target, *rest, **options) and needs_room(name, target, *rest):
                    number = getattr(errno, self._mode)
                    raise OSError(number, os.strerror(number))
                if counts(target, *rest, **options) and self._strikes(name, target, *rest):
                    number = errno.ENOSPC if name in ("write", "create", "mkdir") else errno.EIO
                    raise OSError(number, os.strerror(number), *([target] if isinstance(target, str) else []))
                return real(target, *rest, **options)

        return wrapped

    def _strikes(self, name, target, data=b"", *_):
        with self._turn:
            self._count += 1
            first = self._count == self._at
            struck = first or (self._mode == LASTING and self._count > self._at)
            path = os.path.realpath(f"/dev/fd/{target}") if isinstance(target, int) else target
            self._write(self._trace, json.dumps([name, path, struck]).encode() + b"\n")
            if first and name == "write":
                self._write(target, data[: len(data) // 2])
            if first and (self._mode == KILL or self._is_full):
                os.kill(os.getpid(), signal.SIGKILL)
            return struck


def carry_out(order, run):
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err, tempfile.TemporaryFile() as trace:
        child = os.fork()
        if not child:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(out.fileno(), 1)
            os.dup2(err.fileno(), 2)
            signal.alarm(HANG_SECONDS)
            sys.argv[1:] = order["words"]
            Saboteur(order["mode"], order["at"], trace.fileno()).install()
            run()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        texts = [os.pread(file.fileno(), 1 << 26, 0).decode() for file in (out, err, trace)]
    return [status, *texts]


def serve():
    import batchcode
    from batchcode.cli.main import run

    for module in pkgutil.walk_packages(batchcode.__path__, "batchcode."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    for name in ("shutil", "difflib", "shlex", "encodings.idna"):
        importlib.import_module(name)
    gc.freeze()  # so that a child's collector copies no pages
    for line in sys.stdin:
        print(json.dumps(carry_out(json.loads(line), run)), flush=True)


class Injector:
    def __init__(self, env, cwd):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, "-S", "-c", f"import runpy; runpy.run_path({__file__!r})['serve']()"]
        self._process = subprocess.Popen(command, env=env, cwd=cwd, text=True, **pipes)

    def run(self, words, mode=ONCE, at=0):
        """Returns (status, stdout, stderr) and each counted call as [name, path, whether it was struck]."""
        print(json.dumps({"words": words, "mode": mode, "at": at}), file=self._process.stdin, flush=True)
        *finished, trace = json.loads(self._process.stdout.readline())
        return finished, [json.loads(line) for line in trace.splitlines()]

    def close(self):
        self._process.communicate()
