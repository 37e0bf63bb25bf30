"""Hides the secrets that an MCP server was given wherever they appear in its output."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

HIDDEN = "[hidden]"
_SENSITIVE = re.compile("key|token|secret|pass|pwd|auth|credential|cookie", re.IGNORECASE)


def _parts(name: str, value: str) -> Iterator[tuple[str, str]]:
    """Yields the value and the pieces of it that a server may quote alone, each with a name."""
    for line in (value, *value.splitlines()):
        yield name, line.strip()
    for password in re.findall(r"://[^/:@\s]*:([^/\s]+)@", value):
        yield from (("password", password), ("password", unquote(password)))
    in_query = re.findall(r"(?:^|[?&; ])([\w-]+)=([^&;\s]+)", value)
    for field, text in in_query + re.findall(r'"([\w-]+)"\s*:\s*"([^"]+)"', value):
        if _SENSITIVE.search(field):
            yield from ((field, text), (field, unquote(text)), ("", text.rpartition(" ")[2]))


def _is_secret(name: str, value: str) -> bool:
    """Returns whether to hide a value. Hiding a short word or a path would garble unrelated results."""
    is_path = value.startswith("/") and os.path.exists(value)
    if is_path or value.lower() in ("true", "false", "none", "null"):
        return False
    return len(value) >= (4 if _SENSITIVE.search(name) else 8)


class Mask:
    """A Mask replaces one server's secrets, plain or escaped, with "[hidden]"."""

    def __init__(self, values: Iterable[tuple[str, str]], headers: Mapping[str, str]) -> None:
        tokens = ((name, value.rpartition(" ")[2]) for name, value in headers.items())  # without "Bearer"
        parts = (part for pair in (*values, *headers.items(), *tokens) for part in _parts(*pair))
        spellings: set[str] = set()
        for value in (value for name, value in parts if _is_secret(name, value)):
            escaped = json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]
            spellings.update((value, *escaped, quote(os.fsencode(value), safe="")))
        longest_first = sorted(spellings, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def text(self, text: str) -> str:
        return self._pattern.sub(HIDDEN, text)

    def json_value(self, value: Any) -> Any:
        """Hides the secrets anywhere in a JSON value, keys included."""
        if isinstance(value, dict):
            return {self.text(key): self.json_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.json_value(item) for item in value]
        if type(value) is int and self._pattern.fullmatch(str(value)):
            return HIDDEN
        return self.text(value) if isinstance(value, str) else value
