"""Finds the files that a message names with @, and completes their paths."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

_MENTION = r'(?<!\S)@(?:"([^"\n]+)"|(\S+))'
_AT_THE_CURSOR = re.compile(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))\Z')
_PUNCTUATION = ".,;:!?)'\"，。？"


def being_typed(before_cursor: str) -> tuple[int, str] | None:
    """Returns where the mention at the cursor starts, and its path so far."""
    found = _AT_THE_CURSOR.search(before_cursor, max(0, len(before_cursor) - 4096))
    return found and (found.start(), found[1] or found[2] or "")


def common_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (by characters is what completion wants)


def completed(paths: Sequence[str]) -> str:
    """Returns a mention of all that these paths begin with. That of a single file is closed."""
    path = common_start(paths)
    quote, is_whole = '"' * (" " in path), len(paths) == 1 and not path.endswith("/")
    return f"@{quote}{path}{f'{quote} ' * is_whole}"


def _located(folder: str, path: str) -> str:
    return os.path.join(folder, os.path.expanduser(path))


def paths_like(start: str, folder: str) -> list[str]:
    """Lists the entries that begin so, a folder with its slash. Hidden ones need their dot typed."""
    parent, slash, stem = start.rpartition("/")
    with suppress(OSError, ValueError), os.scandir(_located(folder, parent + slash)) as entries:
        found = (each for each in entries if each.name.startswith(stem) and (stem or each.name[0] != "."))
        return sorted(parent + slash + each.name + "/" * each.is_dir() for each in found)
    return []


def mentioned(text: str, folder: str) -> Iterator[tuple[str, bool]]:
    """Yields each word after an @ that is a file or looks like a path, and whether it is a file."""
    for quoted, bare in dict.fromkeys(re.findall(_MENTION, text)):
        forms = (quoted,) if quoted else (bare, bare.rstrip(_PUNCTUATION))
        if path := next((each for each in forms if os.path.isfile(_located(folder, each))), None):
            yield path, True
        elif (
            quoted
            or re.search(r"[./]", forms[-1])
            or (forms[-1] and os.path.isdir(_located(folder, forms[-1])))
        ):
            yield forms[-1], False
