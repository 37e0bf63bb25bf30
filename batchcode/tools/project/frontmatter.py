"""Reads the top-level text fields of a Markdown file's YAML frontmatter, as leniently as skills are written."""

import json
import re
from contextlib import suppress

_BLOCK = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(.*(?:\n(?:[ \t].*)?$)*)""", re.MULTILINE)


def split(text: str) -> tuple[dict[str, str] | None, str]:
    """Returns the fields, each on one line, or None if there is no frontmatter; and the text after it."""
    if not (block := _BLOCK.match(text)):
        return None, text
    return {key: _scalar(value) for key, value in _FIELD.findall(block[1])}, text[block.end() :].strip()


def _scalar(source: str) -> str:
    if header := re.match(r"[ \t]*[|>][0-9+-]{0,2}[ \t]*(#.*)?(\n|$)", source):
        return " ".join(source[header.end() :].split())
    text = " ".join(source.split())
    if quoted := re.fullmatch(r"'((?:[^']|'')*)'( #.*)?", text):
        return quoted[1].replace("''", "'")
    if quoted := re.fullmatch(r'("(?:[^"\\]|\\.)*")( #.*)?', text):
        with suppress(ValueError):  # YAML has a few escapes more than JSON
            return " ".join(json.loads(quoted[1]).split())
        return quoted[1][1:-1]
    return re.sub(r"(^| )# .*|^(\S+) #.*", r"\2", text)  # within a sentence, #1 is hardly meant as a comment
