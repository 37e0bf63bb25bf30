"""Runs poppler's programs on a PDF, within limits on time, memory and output."""

import os
import shutil
import subprocess
import threading
from collections.abc import Sequence
from typing import IO

from batchcode import codec, files
from batchcode.deadline import Deadline, Wait
from batchcode.failure import Failure
from batchcode.home import locate

PROGRAMS = ("pdfinfo", "pdftotext", "pdfimages", "pdftoppm")
INSTALL = "Install the package poppler-utils, which Homebrew and conda call poppler."
# 2 GiB of memory, and at least 256 MiB of output, as shells count files in blocks of 512 or 1,024 bytes.
_LIMITED = 'ulimit -v 2097152 2>/dev/null; ulimit -f 524288 2>/dev/null; exec "$@"'
_SECONDS, _SECONDS_A_PAGE = 60, 5
# A wide batch must not start a program for each row at once.
_slots = threading.Semaphore(os.cpu_count() or 1)


def missing_programs() -> list[str]:
    return [name for name in PROGRAMS if not shutil.which(name)]


def encrypted(origin: str, next_step: str = "") -> Failure:
    hint = f"Save a copy with no password, as with `qpdf --password=… --decrypt IN OUT`. {next_step}".rstrip()
    return Failure("UNSUPPORTED_FILE", f"{origin} is an encrypted PDF.", hint)


def damaged(origin: str, reason: str) -> Failure:
    return Failure("UNSUPPORTED_FILE", f"{origin} is a broken PDF: {reason}.", "Download or export it again.")


def run(command: Sequence[str], pdf: IO[bytes], origin: str, deadline: Deadline, pages: int = 0) -> bytes:
    """Gives the PDF to the program on standard input, and returns its output. `pages` earn it more time."""
    if not (program := shutil.which(command[0])):
        cause = f"{origin} is a PDF that has to be converted, and {command[0]} is not installed."
        raise Failure(
            "MISSING_PROGRAM", cause, f"{INSTALL} If the model takes PDFs, --pdf=document sends it whole."
        )
    with deadline.holding(_slots):
        return _output([program, *command[1:]], pdf, origin, deadline, _SECONDS + pages * _SECONDS_A_PAGE)


def _output(command: Sequence[str], pdf: IO[bytes], origin: str, deadline: Deadline, seconds: int) -> bytes:
    root, limited = locate().root, ["/bin/sh", "-c", _LIMITED, "sh", *command]
    with files.nameless(root) as output, files.nameless(root) as errors:
        # The environment is empty, as ours may hold keys.
        with (
            subprocess.Popen(
                limited, stdin=pdf, stdout=output, stderr=errors, env={}, start_new_session=True
            ) as child,
            Wait(deadline, seconds, child.kill) as wait,
        ):
            try:
                child.wait()
            finally:
                child.kill()  # after Ctrl-C, which does not reach its session
        deadline.check()
        output.seek(0)
        if not child.returncode:
            return output.read()
        errors.seek(max(0, errors.seek(0, os.SEEK_END) - 1000))
        said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
    if wait.expired or child.returncode < 0:
        limit = f"{seconds} seconds" if wait.expired else "its 2 GiB of memory and 256 MiB of output"
        cause = f"{origin} was not converted within {limit}."
        raise Failure("INPUT_TOO_LARGE", cause, "Split it up, or print it to a new PDF.")
    if "password" in said:
        raise encrypted(origin)
    raise damaged(origin, codec.one_line(said.rpartition("Error: ")[2], 200).rstrip(".") or "poppler gave up")
