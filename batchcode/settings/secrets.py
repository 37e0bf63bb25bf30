"""Finds the secrets among a run's settings, and hides them in text that a server sends back."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

HIDDEN = "[key]"
_SECRET_WORDS = ("key", "token", "secret", "sig", "auth", "pass", "code", "credential", "cookie")


def _is_secret_name(name: str) -> bool:
    return any(word in name.lower() for word in _SECRET_WORDS)


def _query(url: str) -> list[tuple[str, str]]:
    pairs = (pair.partition("=") for pair in url.partition("?")[2].split("&"))
    return [(name, value) for name, _, value in pairs if value]


def _query_secrets(url: str) -> list[str]:
    return [value for name, value in _query(url) if _is_secret_name(name)]


def non_secret_parameters(url: str, headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """Returns the parts of the URL's query and the headers whose names suggest no secret, in a fixed order."""
    pairs = (*_query(url), *headers.items())
    return sorted((name.lower(), value) for name, value in pairs if not _is_secret_name(name))


def masked_url(url: str) -> str:
    """Returns the URL with any key in its query hidden."""
    for secret in sorted(_query_secrets(str(url)), key=len, reverse=True):
        url = url.replace(f"={secret}", f"={HIDDEN}")
    return url


class Secrets(NamedTuple):
    """Holds what must not be shown, longest first."""

    all: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # those that no answer holds by chance, as it may "anything" or "12345678"

    def hidden_in_error(self, text: str) -> str:
        for secret in self.all:
            # A short placeholder such as "x" is hidden only where it stands alone, or no word would be left whole.
            pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<![\w-]){re.escape(secret)}(?![\w-])"
            text = re.sub(pattern, HIDDEN, text)
        return text

    def hidden_in(self, value: Any) -> Any:
        """Returns a text or JSON value with the keys hidden."""
        if isinstance(value, str):
            for key in self.keys:
                value = value.replace(key, HIDDEN)
        elif isinstance(value, dict):
            return {name: self.hidden_in(part) for name, part in value.items()}
        return list(map(self.hidden_in, value)) if isinstance(value, list) else value

    def hidden_so_far(self, text: str) -> str:
        """Does the same for a text that is still arriving, and holds back what may be the start of a key."""
        text = str(self.hidden_in(text))
        starts = (size for key in self.keys for size in range(1, len(key)) if text.endswith(key[:size]))
        return text[: len(text) - max(starts, default=0)]


def _spellings(secrets: Iterable[str]) -> list[str]:
    forms = {
        form for each in secrets for form in (each, unquote(each), quote(each, ""), each.replace("/", "\\/"))
    }
    return sorted(filter(None, forms), key=len, reverse=True)


def secrets_of(keys: Iterable[str], urls: Iterable[str], headers: Mapping[str, str]) -> Secrets:
    words = [(name, word) for name, value in headers.items() for word in value.split() if len(word) >= 8]
    named = [*keys, *(secret for url in urls for secret in _query_secrets(url))]
    named += (word for name, word in words if _is_secret_name(name))
    unmistakable = (each for each in named if len(each) >= (8 if re.search(r"\d\D|\D\d", each) else 12))
    return Secrets(tuple(_spellings([*named, *(word for _, word in words)])), tuple(_spellings(unmistakable)))
