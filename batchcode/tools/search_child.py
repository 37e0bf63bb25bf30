"""Runs one search for search_files: reads a query on stdin, and prints a line of JSON for each match."""

import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice

from batchcode.documents.kinds import PDF, kind_of
from batchcode.documents.text import exact_encoding
from batchcode.tools.path_policy import PathPolicy, open_listing, open_regular, within
from batchcode.tools.refusal import Refusal

_LARGEST_FILE = 32 << 20
_LINE_CHARS = 300


def _alternatives(glob: str) -> list[str]:
    braces = re.search(r"\{([^{}]*,[^{}]*)\}", glob)
    if not braces:
        return [glob]
    before, after = glob[: braces.start()], glob[braces.end() :]
    return [each for choice in braces[1].split(",") for each in _alternatives(before + choice + after)]


def _fits(names: list[str], globs: list[str]) -> bool:
    if not (names and globs):
        return not (names or globs)
    if globs[0] == "**":
        return len(globs) == 1 or _fits(names, globs[1:]) or _fits(names[1:], globs)
    return fnmatchcase(names[0], globs[0]) and _fits(names[1:], globs[1:])


def glob_matches(glob: str, path: str) -> bool:
    """Returns whether the path matches. A glob with no slash is matched against the file's name alone."""
    patterns = (each.removeprefix("./") if "/" in each else f"**/{each}" for each in _alternatives(glob))
    return any(_fits(path.split("/"), pattern.split("/")) for pattern in patterns)


def _emit(record: dict[str, object]) -> None:
    print(json.dumps(record), flush=True)  # at once, as we may be killed


def _files(paths: PathPolicy, top: str) -> Iterator[str]:
    """Yields the readable files, skipping links, in the same order every time so that paging works."""
    waiting = [(top, os.path.isdir(top))]
    while waiting:
        path, is_folder = waiting.pop()
        if not is_folder:
            yield path
            continue
        try:
            listing = open_listing(path)
            try:
                with os.scandir(listing) as entries:
                    found = [
                        (os.path.join(path, entry.name), entry.is_dir(follow_symlinks=False))
                        for entry in entries
                        if entry.is_dir(follow_symlinks=False) or entry.is_file(follow_symlinks=False)
                    ]
            finally:
                os.close(listing)
        except OSError:
            _emit({"skipped": path})
            continue
        waiting += sorted((each for each in found if paths.allows(each[0])), reverse=True)


def _lines(path: str) -> list[str]:
    """Returns a file's lines, or [] if it is binary, too large or unreadable."""
    try:
        with open(open_regular(path), "rb") as file:
            encoding = exact_encoding(start := file.peek())
            if kind_of(start, path) == PDF:  # its source may be all ASCII
                return []
            if "\0" in start.decode(encoding, "replace"):
                return []
            if os.fstat(file.fileno()).st_size <= _LARGEST_FILE:
                text = file.read().decode(encoding).removeprefix("\ufeff").replace("\r\n", "\n")
                return text.removesuffix("\n").split("\n") if text and "\0" not in text else []
    except (OSError, Refusal, UnicodeDecodeError):
        pass
    _emit({"skipped": path})
    return []


def _excerpt(line: str, at: int) -> str:
    start = max(0, min(at - _LINE_CHARS // 3, len(line) - _LINE_CHARS))
    end = start + _LINE_CHARS
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))


def _matches(paths: PathPolicy, top: str, pattern: re.Pattern[str], glob: str) -> Iterator[dict[str, object]]:
    for path in _files(paths, top):
        shown = os.path.relpath(path, paths.start) if within(path, paths.start) else path
        if glob and not (glob_matches(glob, os.path.relpath(path, top)) or glob_matches(glob, shown)):
            continue
        for number, line in enumerate(_lines(path), 1):
            if match := pattern.search(line):
                yield {"path": shown, "line": number, "text": _excerpt(line, match.start())}


def main() -> None:
    query = json.load(sys.stdin)
    signal.alarm(int(query["seconds"]) + 2)  # ends us even if our parent was killed
    try:
        pattern = re.compile(query["pattern"])
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        _emit({"invalid": f"pattern is not a regular expression: {error}."})
        return
    matches = _matches(PathPolicy(*query["paths"]), query["real"], pattern, query["glob"])
    for match in islice(matches, *query["span"]):
        _emit(match)
