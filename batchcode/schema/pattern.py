"""Translates the JavaScript regular expressions of JSON Schema for `re`."""

import re
import sys
from functools import cache
from itertools import groupby

_LEAP_YEAR = "[0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00"
_DAY = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
DATE = f"^([0-9]{{4}}-({_DAY})|({_LEAP_YEAR})-02-29)$"
Ranges = list[tuple[int, int]]
_SPACE: Ranges = [(9, 13), (32, 32), (0xA0, 0xA0), (0x1680, 0x1680), (0x2000, 0x200A), (0x2028, 0x2029)]
_SPACE += [(code, code) for code in (0x202F, 0x205F, 0x3000, 0xFEFF)]
_CATEGORY_NAMES = {"Letter": "L", "Mark": "M", "Number": "N", "Punctuation": "P", "Symbol": "S"}
_ESCAPE = (
    r"\\(?:[pPu]\{[^}]*\}|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}"
    r"|k<\w+>|c[A-Za-z]|.)"
)
_TOKEN = re.compile(rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*\]|\(\?<(?![=!])|\{{,|.", re.DOTALL)
_MEMBER = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_REWRITTEN = {
    "$": r"\Z",
    ".": r"[^\n\r\u2028\u2029]",
    "(?<": "(?P<",
    "{,": r"\{,",
    "[]": "(?!)",
    "[^]": "(?s:.)",
    r"\B": r"(?!\b)",
    # Not JavaScript, but Pydantic passes on the anchors of Python and Rust.
    r"\A": r"\A",
    r"\Z": r"\Z",
    r"\z": r"\Z",
}
_SAFE_CHARS, _SECONDS = 16, 2
_CHILD = (
    "import json, re, signal, sys; signal.alarm(10); pattern, text = json.load(sys.stdin); "
    "sys.exit(not re.search(pattern, text, re.ASCII))"
)


def compile_pattern(source: str) -> re.Pattern[str]:
    return re.compile("".join(map(_token, _TOKEN.findall(source))), re.ASCII)


def is_found(pattern: re.Pattern[str], text: str) -> bool:
    """Searches the text, in a killable child if a repeated group could backtrack while holding the GIL."""
    if len(text) <= _SAFE_CHARS or not re.search(r"\)[*+{]", pattern.pattern):
        return bool(pattern.search(text))
    import json
    import subprocess

    query = json.dumps([pattern.pattern, text]).encode()
    command = (sys.executable, "-IS", "-c", _CHILD)
    try:
        child = subprocess.run(command, input=query, capture_output=True, timeout=_SECONDS, check=False)
        return child.returncode == 0
    except subprocess.TimeoutExpired:
        return False  # runaway backtracking nearly always means no match


def _token(token: str) -> str:
    if token in _REWRITTEN:
        return _REWRITTEN[token]
    if len(token) == 1:
        return token
    if token[0] == "[":
        return _character_class(token[1:-1])
    if token.startswith(r"\k<"):
        return f"(?P={token[3:-1]})"
    return f"[{_escape(token)}]" if token[1] in "sSpP" else _escape(token)


def _character_class(body: str) -> str:
    members = _MEMBER.findall(body.removeprefix("^"))
    parts = []
    while members:
        ends = members[:3:2]
        is_range = len(ends) == 2 and members[1] == "-"
        # Beside a set such as \w, JavaScript reads a hyphen as itself.
        joint = r"\-" if any(re.match(r"\\[dDwWsSpP]", end) for end in ends) else "-"
        taken = ends if is_range else members[:1]
        parts.append(joint.join(re.escape(m) if len(m) == 1 else _escape(m) for m in taken))
        del members[: 3 if is_range else 1]
    return "[" + "^" * body.startswith("^") + "".join(parts) + "]"


def _escape(token: str) -> str:
    letter, rest = token[1], token[2:]
    if letter in "sS":
        return _members(_SPACE, letter == "S")
    if letter in "pP":
        return _members(_category(rest[1:-1]), letter == "P")
    if letter == "u" and rest.startswith("{"):
        return re.escape(chr(int(rest[1:-1], 16)))
    if letter == "u" and "\\" in rest:
        return bytes.fromhex(token.replace("\\u", "")).decode("utf-16-be")
    if letter == "c" and rest:
        return re.escape(chr(ord(rest) % 32))
    return token if rest or letter in "bdDwWfnrtv0123456789" else re.escape(letter)


def _members(ranges: Ranges, negated: bool) -> str:
    if negated:
        starts = [0] + [last + 1 for _, last in ranges]
        stops = [first - 1 for first, _ in ranges] + [sys.maxunicode]
        ranges = list(zip(starts, stops, strict=True))
    return "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in ranges if first <= last)


def _category(name: str) -> Ranges:
    prefix = _CATEGORY_NAMES.get(name, name)
    ranges = [(first, last) for category, first, last in _categories() if category.startswith(prefix)]
    if not name or not ranges:
        raise ValueError(f"\\p{{{name}}} is not a general category such as \\p{{L}} or \\p{{Nd}}")
    return ranges


@cache
def _categories() -> list[tuple[str, int, int]]:
    from unicodedata import category

    runs, first = [], 0
    for name, run in groupby(map(category, map(chr, range(sys.maxunicode + 1)))):
        after = first + sum(1 for _ in run)
        runs.append((name, first, after - 1))
        first = after
    return runs
