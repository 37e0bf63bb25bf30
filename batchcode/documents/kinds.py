"""Tells what kind of file this is by its first bytes, and what to do with one that cannot be read."""

import os
import re

PDF, PLAIN_TEXT, ZIP = "application/pdf", "text/plain", "application/zip"
PNG, JPEG, GIF, WEBP = PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
START_BYTES = 4096  # are enough to tell
_SIGNATURES = {
    PNG: rb"\x89PNG",
    JPEG: rb"\xff\xd8\xff",
    GIF: rb"GIF8[79]a[^\0]*\0",  # a text may start with those letters, but has no NUL
    WEBP: rb"RIFF....WEBP",
    PDF: rb"(\xef\xbb\xbf)?\s*%PDF-[0-9]\.[0-9][ \t]*[\r\n%]",
    ZIP: rb"PK\x03\x04|PK\x05\x06",
}
_SAVE_AS = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "Save it as .xlsx, or as CSV."),
    **dict.fromkeys((".doc", ".odt", ".pages"), "Save it as .docx, or as a PDF."),
    **dict.fromkeys((".ppt", ".pptx", ".odp", ".key"), "Save it as a PDF."),
}
_NOT_TEXT = {
    rb"II\*\0|MM\0\*|BM....\0\0\0\0|....ftyp(hei|mif1|avif)": (
        "It is a picture of a kind that models do not take: save it as PNG or JPEG."
    ),
    rb"\xd0\xcf\x11\xe0": "It is an old Office file, or has a password: save it as .xlsx or .docx, with no password.",
    rb"\x1f\x8b": "It is compressed with gzip: unpack it first, as with gunzip.",
}
_ELSEWHERE = {
    **dict.fromkeys(PICTURES, "It is a picture, which --attach and read_file take."),
    PDF: "It is a PDF, which --attach and read_file take.",
    ZIP: "It is an Office or ZIP file: --attach and read_file take .docx and .xlsx.",
}


def kind_of(start: bytes, name: str = "") -> str:
    """Returns a media type. Whatever has no known signature counts as text, until decoding says otherwise."""
    # Viewers take a PDF with stray bytes ahead of its header, but a text may quote one, so the name decides.
    if name.lower().endswith(".pdf") and b"%PDF-" in start[:1029]:
        return PDF
    # Few files pass this first test, which spares a plain text the patterns.
    if not (start.startswith((b"\x89", b"\xff\xd8", b"GIF8", b"RIFF", b"PK")) or b"%PDF-" in start[:1100]):
        return PLAIN_TEXT
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start, re.DOTALL)), PLAIN_TEXT)


def is_named_like_a_document(name: str) -> bool:
    return name.lower().endswith((".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".docx", ".xlsx"))


def save_as(name: str) -> str:
    """Returns what to save an office program's file as, if its name ends like one that is not read."""
    return _SAVE_AS.get(os.path.splitext(name.lower())[1], "")


def binary_hint(start: bytes, name: str) -> str:
    """Returns what to do with a file that was to be text, if its first bytes show what it is instead."""
    kind = kind_of(start, name)
    if (kind == ZIP or start.startswith(b"\xd0\xcf\x11\xe0")) and (hint := save_as(name)):
        return hint
    hints = (hint for mark, hint in _NOT_TEXT.items() if re.match(mark, start, re.DOTALL))
    return _ELSEWHERE.get(kind) or next(hints, "")
