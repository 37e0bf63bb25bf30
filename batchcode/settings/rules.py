"""Defines the rules that validate settings, whether they come from flags or from files."""

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.settings.secrets import masked_url


def _json_or_text(text: str) -> object:
    try:
        return codec.parse(text)
    except ValueError:
        return text  # the rule then says what was expected


def _same(value: Any) -> Any:
    return value


class Rule(NamedTuple):
    """A Rule validates, parses and describes the values that a setting may hold."""

    prose: str
    accepts: Callable[[Any], bool]
    from_flag: Callable[[str], object] = _json_or_text
    to_store: Callable[[Any], object] = _same  # applied to a caller's value, not to one read from a file
    choices: tuple[str, ...] = ()
    to_show: Callable[[Any], object] = _same  # hides a part that is secret

    def or_null(self) -> "Rule":
        return self._replace(
            prose=f"{self.prose}, or null",
            accepts=lambda value: value is None or self.accepts(value),
            from_flag=lambda text: None if text == "null" else self.from_flag(text),
            to_store=lambda value: None if value is None else self.to_store(value),
        )


def is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value and _is_encodable(value)


def _is_encodable(text: str) -> bool:
    # The surrogates left out here stand for a path's undecodable bytes.
    return text.isascii() or not re.search("[\ud800-\udc7f\udd00-\udfff]", text)


def _is_variable(value: object) -> bool:
    """Checks a variable name, refusing one that looks like a key: `$NAME` typed where `NAME` was meant."""
    if not isinstance(value, str) or not value.isascii() or not (value == "" or value.isidentifier()):
        return False
    return len(value) < 20 or value.isupper() or not any(map(str.isdigit, value))


def _are_headers(value: object) -> bool:
    return isinstance(value, dict) and all(
        re.fullmatch(r"[A-Za-z0-9_.-]+", name)
        and name.lower()
        not in ("host", "content-length", "transfer-encoding", "connection", "accept-encoding")
        and isinstance(text, str)
        and re.fullmatch(r"[ -~]*", text)
        for name, text in value.items()
    )


def _without_login(url: str) -> str:
    """Hides a URL's user name and password, which must not be stored even though a run will refuse it."""
    return re.sub(r"^([^/]*//)[^/?#]*@", r"\1hidden@", url)


def is_profile_name(value: object) -> bool:
    return isinstance(value, str) and ".." not in value and bool(re.fullmatch(r"[\w-][\w.-]{0,100}", value))


def tokens_in(value: object) -> int | None:
    """Returns the count in 32000, "32000", "32k" or "32.5k", or None for anything else."""
    found = re.fullmatch(r"([0-9]{1,16}(?:\.[0-9]{1,9})?)(k?)", str(value).strip().lower())
    if not found or (isinstance(value, float) and not value.is_integer()):
        return None
    count = int(float(found[1]) * (1000 if found[2] else 1) + 0.5)
    return count if 0 < count < 2**53 else None


def _is_limit(value: object) -> bool:
    return value is None or str(value).strip().lower() in ("reset", "null") or tokens_in(value) is not None


def one_of(*choices: str) -> Rule:
    return Rule(", ".join(choices), lambda value: value in choices, str, choices=choices)


def is_part_name(value: object) -> bool:
    """Checks the name of a tool, a sandbox or a memory backend. Two underscores would mean an MCP server's tool."""
    return (
        isinstance(value, str)
        and "__" not in value
        and bool(re.fullmatch(r"[a-zA-Z][\w-]{0,63}", value, re.ASCII))
    )


def or_a_plugins(*built_in: str) -> Rule:
    return Rule(f"{', '.join(built_in)}, or a plugin's", is_part_name, str, choices=built_in)


def integer(low: int, high: int | None = None) -> Rule:
    prose = f"integer ≥ {low}" if high is None else f"integer {low}..{high}"
    return Rule(prose, lambda value: codec.is_integer(value) and low <= value <= (high or 2**53))


def number(low: float, high: float | None = None) -> Rule:
    prose = f"number ≥ {low}" if high is None else f"number {low}..{high}"
    return Rule(prose, lambda value: type(value) in (int, float) and low <= value <= (high or 2**53))


def json_object(without: tuple[str, ...]) -> Rule:
    prose = f"JSON object without {', '.join(without)}"
    return Rule(prose, lambda value: isinstance(value, dict) and not any(key in value for key in without))


TEXT = Rule("text", is_text, str)
URL = Rule("URL", is_text, str, _without_login, to_show=masked_url)
HEADERS = Rule("JSON object of header names and values", _are_headers)
TOKENS = Rule("32000, 32k, 32.5k or reset", _is_limit, str, tokens_in)
NAMES = Rule(
    "names joined by commas, or a JSON array",
    lambda value: is_text(value) or (isinstance(value, list) and bool(value) and all(map(is_text, value))),
    lambda text: _json_or_text(text) if text.startswith("[") else text,
)
ANY_TEXT = Rule("text, may be empty", lambda value: isinstance(value, str), str)
BOOLEAN = Rule("true, false", lambda value: isinstance(value, bool), choices=("true", "false"))
PATHS = Rule("JSON array of paths", lambda value: isinstance(value, list) and all(map(is_text, value)))
FOLDER = Rule("folder", is_text, str, lambda path: os.path.abspath(os.path.expanduser(path)))
PROFILE = Rule("profile name", is_profile_name, str, lambda name: name.removesuffix(".txt"))
SCOPE = Rule("name of letters, digits, _, - and dots", is_profile_name, str)
VARIABLE = Rule("name of an environment variable", _is_variable, str)
