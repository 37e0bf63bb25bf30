"""Estimates token counts without a tokenizer. Callers correct them by the provider's reported usage."""


def estimate(text: str) -> int:
    """Counts one token for four ASCII characters, two of a two-byte script, or one CJK character."""
    if text.isascii():
        return (len(text) + 3) // 4
    wide_bytes = len(text.encode(errors="replace")) - len(text)
    return (len(text) + 3) // 4 + (wide_bytes * 3 + 7) // 8


def fitting_start(text: str, tokens: int) -> str:
    """Returns as much of the text's start as fits in `tokens`, and at least one character."""
    text = text[: max(1, tokens * 4)]
    while len(text) > 1 and (size := estimate(text)) > tokens:
        text = text[: max(1, min(len(text) - 1, len(text) * tokens // size))]
    return text
