"""Encodes and parses the JSON, text and timestamps used in files, pipes and HTTP bodies."""

import functools
import json
import time
from typing import Any

from batchcode.failure import Failure

MAX_DEPTH = 100
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}


compact = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False
).encode


def indented(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def cell_text(value: object) -> str:
    """Returns a table cell as text: a string as it is, nothing for null, and any other value as JSON."""
    return value if isinstance(value, str) else "" if value is None else compact(value)


def well_formed(text: str) -> str:
    """Joins surrogate pairs and replaces lone ones, which UTF-8 cannot hold and providers refuse."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        return well_formed(text).encode()


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(utf8(text))


def encode(value: object) -> bytes:
    return utf8(compact(value))


def encode_line(value: object) -> bytes:
    return utf8(compact(value) + "\n")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) != len(pairs):
        keys = sorted(key for key, _ in pairs)
        repeated = next(key for position, key in enumerate(keys) if key == keys[position + 1])
        raise ValueError(f"the key {compact(repeated)} appears twice in one object")
    return result


def _finite(literal: str) -> float:
    number = float(literal)
    if number - number != 0:
        raise ValueError(f"{literal[:20]} is not a finite number")
    return number


_strict = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=_finite, parse_float=_finite).decode


def _cell(literal: str) -> float | str | None:
    # Python and pandas write NaN for an empty cell. An infinity is a value, which JSON can hold only as text.
    number = float(literal)
    return number if number - number == 0 else None if literal == "NaN" else literal


_rows = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=_cell, parse_float=_cell).decode


def _finite_or_null(literal: str) -> float | None:
    number = float(literal)
    return number if number - number == 0 else None


_tolerant = json.JSONDecoder(parse_constant=lambda _: None, parse_float=_finite_or_null)
_plain = json.JSONDecoder()


def _whole(decoder: json.JSONDecoder, text: str) -> Any:
    value, end = decoder.raw_decode(text)
    if end < len(text):
        raise ValueError("it has more after its end")
    return value


def _check_depth(value: object, text: str, limit: int) -> None:
    level = [value] if text.count("[") + text.count("{") > limit else []
    for _ in range(limit + 1):
        nested = [item for item in level if isinstance(item, (dict, list))]
        if not nested:
            return
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
    raise RecursionError


def parse(source: str | bytes, as_rows: bool = False) -> Any:
    """Parses JSON, raising ValueError if it is malformed, repeats a key, nests too deep or has NaN outside rows."""
    text = source if isinstance(source, str) else source.decode()
    try:
        value = (_rows if as_rows else _strict)(text.removeprefix("\ufeff"))
        _check_depth(value, text, MAX_DEPTH)
    except RecursionError:
        raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH}") from None
    return value


def parse_stored(source: bytes) -> Any:
    """Parses one of batchcode's own files, which may nest deeper than the limit on input."""
    try:
        return _strict(source.decode().removeprefix("\ufeff"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def parse_line(line: bytes) -> Any:
    """Parses a line that `encode_line` wrote, with none of the checks on input, as there may be millions."""
    return _whole(_plain, line.decode())


def parse_tolerantly(source: bytes) -> Any:
    """Parses JSON from a server: bad UTF-8 is replaced, NaN becomes null and keys may repeat."""
    try:
        text = source.decode(errors="replace").strip(" \t\r\n\ufeff")
        value = _whole(_tolerant, text)
        if len(text) > 4 * MAX_DEPTH:  # storing nests it deeper, and it must still parse then
            _check_depth(value, text, 2 * MAX_DEPTH)
        return value
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def explain(error: ValueError, first_line: int = 1) -> str:
    if isinstance(error, json.JSONDecodeError):
        reason = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"{reason} at line {error.lineno + first_line - 1}, column {error.colno}"
    if isinstance(error, UnicodeDecodeError):
        return f"byte {error.start} is not UTF-8"
    return str(error)


def parse_input(source: str | bytes, origin: str, first_line: int = 1, as_rows: bool = False) -> Any:
    """Parses JSON that a user wrote, or raises a Failure that names `origin`."""
    try:
        return parse(source, as_rows)
    except ValueError as error:
        cause = f"{origin} is not valid JSON: {explain(error, first_line)}."
        raise Failure("INVALID_JSON", cause, "Correct it and try again.") from None


def is_integer(value: object) -> bool:
    return type(value) is int  # isinstance would accept a bool


def type_name(value: object) -> str:
    """Returns JSON Schema's name for the type of a parsed value."""
    return next((name for kind, name in _TYPES.items() if isinstance(value, kind)), "null")


def digest(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()


def timestamp(seconds: float | None = None) -> str:
    """Formats a Unix time, or the current time, as ISO 8601 in UTC."""
    return _timestamp((time.time() if seconds is None else seconds) // 1)


@functools.lru_cache(maxsize=4)  # a busy batch asks for the same second many times
def _timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int) -> str:
    return shorten(" ".join(text[: limit * 4].split()), limit)


def visible(text: str) -> str:
    """Spells out what a terminal would obey or hide, such as ESC as \\x1b. Line ends and tabs stay."""
    return text if text.isprintable() else "".join(map(_spelt, text))


def _spelt(char: str) -> str:
    is_plain = char.isprintable() or char in "\n\t\xa0\u202f\u3000\u200c\u200d"
    return char if is_plain else char.encode("unicode_escape").decode()
