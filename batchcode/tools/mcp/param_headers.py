"""Builds the HTTP headers that repeat the arguments that a tool's schema marks with `x-mcp-header`."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from batchcode import codec
from batchcode.tools.mcp.protocol import list_in, object_in

_MARK = "x-mcp-header"
HeaderPaths = Mapping[str, tuple[str, ...]]  # by header, the keys that lead to its argument


def header_value(value: object) -> str:
    text = value if isinstance(value, str) else codec.compact(value)
    is_plain = text.isascii() and text.isprintable() and text == text.strip()
    if is_plain and not re.fullmatch(r"=\?base64\?.*\?=", text):
        return text
    return f"=?base64?{base64.b64encode(codec.utf8(text)).decode()}?="


def _reachable(schema: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    for name, field in object_in(object_in(schema).get("properties")).items():
        if _MARK in object_in(field):
            yield (*path, name), field
        yield from _reachable(field, (*path, name))


def _marks(value: object) -> int:
    fields = object_in(value)
    return isinstance(fields.get(_MARK), str) + sum(map(_marks, (*fields.values(), *list_in(value))))


def header_paths_in(schema: Mapping[str, Any]) -> HeaderPaths | None:
    """Returns the path to each marked argument, or None if a mark is invalid and the tool cannot be used."""
    paths = {}
    for path, field in _reachable(schema, ()):
        name = field[_MARK]
        is_token = isinstance(name, str) and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)
        if not is_token or field.get("type") not in ("string", "integer", "boolean"):
            return None
        paths[f"Mcp-Param-{name.title()}"] = path
    return paths if len(paths) == _marks(schema) else None


def headers_for(paths: HeaderPaths, arguments: Mapping[str, Any]) -> dict[str, str]:
    headers = {}
    for header, path in paths.items():
        value: object = arguments
        for key in path:
            value = object_in(value).get(key)
        if value is not None:
            headers[header] = header_value(value)
    return headers
