"""Parses JSON as models write it. It mends only the notation, and never supplies what is missing."""

import re
from typing import Any

from batchcode import codec

_FENCE = re.compile(r"(`{3,9}|~{3,9})(?:[\w+-]*[ \t]*\r?\n|json\b)?(.*)\1|`([^`]+)`", re.DOTALL)
_TOKEN = re.compile(
    r"""(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|(?P<key>(?<![\w.+-])[^\W\d]\w*(?=\s*:))"""
    r"""|(?P<word>\b(?:True|False|None)\b)|(?P<broken>[\[{]\s*,|["'].*)|,(?=\s*[\]}])""",
    re.DOTALL,
)
_WORDS = {"True": "true", "False": "false", "None": "null"}
_IN_TEXT = {"\\'": "'", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}


def unfenced(text: str) -> str:
    """Returns the text without outer space, and without a Markdown fence that holds all of it."""
    found = _FENCE.fullmatch(text := text.strip())
    return (found[3] or found[2]).strip() if found else text


def _as_json(token: re.Match[str]) -> str:
    if text := token["text"]:
        return (
            '"'
            + re.sub(r'(?s)\\.|["\n\r\t]', lambda found: _IN_TEXT.get(found[0], found[0]), text[1:-1])
            + '"'
        )
    return f'"{token["key"]}"' if token["key"] else _WORDS.get(token["word"], token["broken"] or "")


def parse(text: str) -> Any:
    """Allows a fence, single quotes, bare keys, Python's words, a last comma and raw line ends. Raises ValueError."""
    try:
        return codec.parse(text)
    except ValueError:
        return codec.parse(_TOKEN.sub(_as_json, unfenced(text)))
