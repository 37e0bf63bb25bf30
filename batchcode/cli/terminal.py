"""Reads and writes the process's three streams: in UTF-8 whatever the locale, and safely on a terminal."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import BinaryIO

from batchcode import codec
from batchcode.failure import Diagnostic, Failure

_ESCAPES = (
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)


def without_escapes(text: str) -> str:
    return re.sub(_ESCAPES, "", text)


def write_raw(descriptor: int, data: bytes, is_stdout: bool = False) -> bool:
    """Writes all of the data, or returns False. Only a loss on standard output is an error, unless its reader has gone."""
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:
            import select

            waiter = select.poll()
            waiter.register(descriptor, select.POLLOUT)
            waiter.poll()
        except OSError as error:
            import errno

            if is_stdout and error.errno not in (errno.EPIPE, errno.EBADF, errno.EIO):
                error.filename = "standard output"
                raise
            return False
    return True


def _write(descriptor: int, text: str) -> bool:
    return write_raw(
        descriptor, codec.utf8(without_escapes(text) if os.isatty(descriptor) else text), descriptor == 1
    )


written_to: set[int] = set()


def write(text: str) -> bool:
    """Prints the text as it is, and returns whether anybody still reads it."""
    written_to.add(1)
    return _write(1, text)


def out(*lines: str) -> None:
    write("\n".join([*lines, ""]))


def stream(pieces: Iterable[str]) -> None:
    """Prints text of any length, a few pieces at a time, for as long as somebody reads it."""
    pieces = iter(pieces)
    while (text := "".join(islice(pieces, 256))) and write(text):
        pass


def err(*lines: str) -> None:
    _write(2, "\n".join([*lines, ""]))


def flat(text: str) -> str:
    """Returns the text on one line, so that it cannot start a line that looks like ours."""
    return text if text.isprintable() else without_escapes(" ".join(text.splitlines()))


def diagnostic_line(problem: Diagnostic) -> str:
    keys = " ".join(f"{key}={value}" for key, value in problem.where)
    return flat(f"{problem.level}/{problem.code}: {keys} {problem.text}")


def diagnostic_counts(levels: Counter[str]) -> str:
    return f"[critical {levels['critical']}, warning {levels.total() - levels['critical']}]"


_held: list[Diagnostic] = []


def hold(warnings: Iterable[Diagnostic]) -> None:
    """Keeps warnings for the command's next diagnostics, so that one line counts them all."""
    _held.extend(warnings)


def take_held() -> list[Diagnostic]:
    taken, _held[:] = _held[:], []
    return taken


def diagnostic_lines(problems: list[Diagnostic]) -> list[str]:
    problems = [*take_held(), *problems]
    return [diagnostic_counts(Counter(each.level for each in problems)), *map(diagnostic_line, problems)]


def report(problems: Iterable[Diagnostic]) -> None:
    """Prints nothing if there are none."""
    if listed := list(dict.fromkeys(problems)):
        err(*diagnostic_lines(listed))


def report_failure(failure: Failure, as_json: bool) -> int:
    """Prints what ended a command, and returns its exit status."""
    if as_json and 1 not in written_to:
        problem = {"code": failure.code, "message": failure.message}
        with suppress(OSError):  # standard output may be the very thing that failed
            out(codec.compact({"tasks": [], "error": problem, "exit": failure.exit_status}))
    report([failure.diagnostic()])
    return failure.exit_status


def program() -> str:
    """Returns how this was started, for commands that are to be pasted: a clone need not be installed."""
    return "python3 -m batchcode" if sys.argv[0].endswith("__main__.py") else "batchcode"


def piped_stdin(flag: str, example: str) -> BinaryIO:
    if sys.stdin is None or sys.stdin.isatty():
        cause = f"{flag} reads standard input, which is no pipe or file."
        raise Failure("STDIN_REQUIRED", cause, f"Try: {example}")
    return sys.stdin.buffer


def table(rows: Iterable[Iterable[object]]) -> list[str]:
    """Returns lines with aligned columns, in which None shows as a dash."""
    cells = [[flat("-" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


class Panel:
    """Redraws a few lines in place on stderr. None may be wider than the terminal."""

    def __init__(self) -> None:
        self._height = 0

    @staticmethod
    def is_usable() -> bool:
        return os.isatty(2) and os.environ.get("TERM") != "dumb"

    @staticmethod
    def columns() -> int:
        return os.get_terminal_size(2).columns or 80

    def draw(self, lines: list[str]) -> None:
        up = f"\x1b[{self._height}A" if self._height else ""
        text = "".join(f"{line}\x1b[K\n" for line in lines)
        write_raw(2, codec.utf8(f"\r{up}{text}\x1b[J"))
        self._height = len(lines)

    def erase(self) -> None:
        if self._height:
            self.draw([])
