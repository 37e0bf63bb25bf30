"""Token counts without a tokenizer. The provider's reported usage corrects them."""

from __future__ import annotations


def estimate(text: str) -> int:
    """A token for four ASCII characters, for two of a two-byte script, and for each of CJK."""
    if text.isascii():
        return (len(text) + 3) // 4
    wide_bytes = len(text.encode(errors="replace")) - len(text)
    return (len(text) + 3) // 4 + (wide_bytes * 3 + 7) // 8


def fitting_start(text: str, tokens: int) -> str:
    """As much of the text as fits, and at least one character."""
    text = text[: max(1, tokens * 4)]
    while len(text) > 1 and (size := estimate(text)) > tokens:
        text = text[: max(1, min(len(text) - 1, len(text) * tokens // size))]
    return text
