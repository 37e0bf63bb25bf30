"""Cuts a long text into parts that a service takes."""


def first_part(text: str, max_length: int) -> str:
    """Returns the start of the text in so many UTF-16 code units, ending at a paragraph, a line or a word if it can."""
    fitting = text[:max_length].encode("utf-16-le")[: 2 * max_length].decode("utf-16-le", "ignore")
    if len(fitting) == len(text):
        return text
    for separator in ("\n\n", "\n", " "):
        if (end := fitting.rfind(separator)) >= len(fitting) // 2:
            return fitting[: end + len(separator)]
    return fitting
