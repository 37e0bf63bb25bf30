"""Shows a change to a text file as a unified diff, for a person who is to confirm it."""

import difflib
import re


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)  # splitlines would also break at a form feed or a lone CR


def diff_of(path: str, old: str | None, new: str) -> str:
    """`old` is None for a file that does not exist yet."""
    lines = difflib.unified_diff(_lines(old or ""), _lines(new), "/dev/null" if old is None else path, path)
    ended = (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return (
        "".join(ended).removesuffix("\n") or f"{path} {'would be empty' if old is None else 'is unchanged'}."
    )
