"""Checks where a table may be written, before anything is paid for. It is never written over an input."""

import os
from collections.abc import Iterable

from batchcode.failure import Failure
from batchcode.home import locate

ENDINGS = (".csv", ".tsv", ".xlsx", ".jsonl", ".json")
_HOME_DATA = ("session_index.json", "session", "state", "startup")
_STDIN = 0


def could_be_replaced(paths: Iterable[str]) -> list[str]:
    """Returns the real paths of those inputs that an --out could name."""
    real = (os.path.realpath(os.path.expanduser(path)) for path in paths if "\0" not in path)
    return [path for path in dict.fromkeys(real) if path.lower().endswith(ENDINGS)]


def is_page(path: str) -> bool:
    return path.lower().endswith((".html", ".htm"))


def checked_page(path: str, instead: str = "Correct it.") -> str:
    """Returns the absolute path of a report."""
    if not is_page(path):
        raise Failure(
            "INVALID_ARGUMENT", "A report is a web page, so --out must end in .html or .htm.", instead
        )
    _require_writable(target := os.path.realpath(os.path.expanduser(path)))
    return target


def table_path(path: str) -> str:
    """Returns the absolute path, if that names a format."""
    if not (target := os.path.realpath(os.path.expanduser(path))).lower().endswith(ENDINGS):
        cause = f"--out={path} names no known format."
        raise Failure("INVALID_ARGUMENT", cause, f"End it in {', '.join(ENDINGS)}.")
    return target


def checked_target(path: str, inputs: Iterable[str]) -> str:
    """Returns the absolute path."""
    target = table_path(path)
    if _is_same_file(target, _STDIN) or any(target == each or _is_same_file(target, each) for each in inputs):
        raise Failure("INPUT_CONFLICT", f"--out={path} is one of the inputs.", "Choose another file.")
    if os.path.relpath(target, locate().root).partition("/")[0] in _HOME_DATA:
        cause = f"--out={path} is among batchcode's own data."
        raise Failure("INPUT_CONFLICT", cause, "Choose another file.")
    _require_writable(target)
    return target


def _require_writable(target: str) -> None:
    folder = os.path.dirname(target)
    if not os.path.isdir(folder):
        raise Failure("LOCAL_OPERATION_FAILED", f"There is no folder {folder}.", "Make it, or correct --out.")
    if os.path.exists(target) and not os.path.isfile(target):
        raise Failure("LOCAL_OPERATION_FAILED", f"{target} is not a regular file.", "Correct --out.")
    if not os.access(folder, os.W_OK):
        raise Failure("LOCAL_OPERATION_FAILED", f"The folder {folder} is not writable.", "Correct --out.")


def _is_same_file(path: str, other: str | int) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.stat(other))
    except OSError:
        return False
