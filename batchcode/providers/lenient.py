"""Reads values from servers' JSON, whatever type they turn out to have."""

from typing import Any

from batchcode import codec


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else str(value) if codec.is_integer(value) else ""


def as_count(value: object) -> int:
    try:
        return min(max(0, int(value)), 2**48) if isinstance(value, (int, float, str)) else 0
    except (ValueError, OverflowError):
        return 0


def as_arguments(value: object) -> str:
    return codec.compact(value) if isinstance(value, (dict, list)) else as_text(value)


def is_complete_json(text: str) -> bool:
    if not text.rstrip().endswith("}"):
        return False
    try:
        codec.parse_tolerantly(codec.utf8(text))
    except ValueError:
        return False
    return True
