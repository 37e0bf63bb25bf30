"""Reads a provider's error, and keeps what the provider itself says apart from what it quotes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.providers.lenient import as_list, as_object, as_text

_LONGEST = 8000
_CODE_KEYS = ("code", "type", "status", "status_code", "reason", "error_code", "error_type", "quotaId")
# The keys that hold more of the provider's own. Others, such as failed_generation and input, are quotations.
_INNER_KEYS = ("error", "detail", "details", "metadata", "innererror", "inner_error", "violations", "message")
_QUOTED = r"""(?s)(?<!\w)'.*?'(?!\w)|"(?:[^"\\]|\\.)*"|`+[^`]*`+|“[^”]*”"""
# A gateway puts the error that it got into its own message, as JSON or as Python prints it.
_RELAYED = r"""\b(message|error|code|type)\\?['"]:\s*$"""
_NESTING = 6


class ErrorBody(NamedTuple):
    """Holds the parts of an error that are the provider's own."""

    objects: tuple[dict[str, Any], ...]  # the error and those inside it, outermost first
    messages: tuple[str, ...]
    own_words: str  # the messages in lower case, a line each, with an ellipsis for all that is in quotes

    @property
    def codes(self) -> str:
        return " ".join(as_text(each.get(key)) for each in self.objects for key in _CODE_KEYS).lower()

    def first(self, *keys: str) -> Any:
        return next((each[key] for each in self.objects for key in keys if each.get(key)), None)


def _unquoted(message: str) -> str:
    def kept(quoted: re.Match[str]) -> str:
        before = message[max(0, quoted.start() - 16) : quoted.start()]
        return f" {_unquoted(quoted[0][1:-1])} " if re.search(_RELAYED, before) else "…"

    return re.sub(_QUOTED, kept, message)


def _objects(value: object, depth: int = 0) -> Iterator[dict[str, Any]]:
    for each in map(as_object, as_list(value)[:20] if depth < _NESTING else ()):
        yield each
        for key in _INNER_KEYS:
            yield from _objects(each.get(key), depth + 1)
        if raw := as_text(each.get("raw")):  # a router passes on its provider's error
            yield from _objects(_parsed(codec.utf8(raw)), depth + 1)


def _parsed(data: bytes) -> object:
    with suppress(ValueError):
        if isinstance(document := codec.parse_tolerantly(data), (dict, list)):
            return document
    return {"message": data.decode(errors="replace")}


def read_error(error: bytes | dict[str, Any]) -> ErrorBody:
    objects = tuple(_objects(_parsed(error) if isinstance(error, bytes) else error))
    texts = (as_text(each.get(key)) for each in objects for key in ("error", "detail", "message", "msg"))
    messages = tuple(dict.fromkeys(filter(str.strip, texts)))
    lines = (_unquoted(" ".join(each[:_LONGEST].lower().split())) for each in messages)
    return ErrorBody(objects, messages, "\n".join(lines))
