"""The text of a file, however its editor or spreadsheet saved it."""

from __future__ import annotations

import codecs
import re

from batchcode.failure import Failure

_MARKS = (  # UTF-32 first, as its mark begins with that of UTF-16
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
# Windows-1252 gives almost any bytes a meaning. Western text holds none of these, so they would be misread:
_NOT_WESTERN = (
    rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}|\xf0\x9f"  # UTF-8's accents, punctuation and emoji
    rb"|(?:[\xc4-\xef][\x80-\xbf]{1,2}){2}|[\xc0-\xff]{5}|(?:[\x82\x83][@-\xfc]){3}"  # words in another script
    rb"|[\x01-\x08\x0e-\x19\x81\x8d\x8f\x90\x9d]"
)


def decode(data: bytes, origin: str) -> str:
    """Without a byte-order mark, and with \\n for every line end. `origin` names the file in an error."""
    text = _with_plain_line_ends(_characters(data, origin).lstrip("\ufeff"))
    if "\0" in text:
        raise _not_text(origin, text.count("\n", 0, text.index("\0")) + 1)
    return text


def _with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _declared(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:2]:  # UTF-16 with no mark shows in the zero halves of its first letters
        if re.match(rb"(?:[\t-\xff]\0){2}", data):
            return "utf-16-le"
        if re.match(rb"(?:\0[\t-\xff]){2}", data):
            return "utf-16-be"
    return None


def _characters(data: bytes, origin: str) -> str:
    declared = _declared(data)
    encoding = declared or "utf-8"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        if not declared and b"\0" in data:
            raise _not_text(origin, data.count(b"\n", 0, data.index(0)) + 1) from None
        if not declared and not re.search(_NOT_WESTERN, data):
            return data.decode("cp1252")
        line = _with_plain_line_ends(data[: error.start].decode(encoding)).count("\n") + 1
        problem = f"not {encoding.upper()}" + (", as the file's start is" if declared else "")
        rest = "" if declared else ", and the file is not Windows-1252 either"
        cause = f"{origin}, line {line}: the byte 0x{data[error.start]:02X} is {problem}{rest}."
        raise Failure("UNSUPPORTED_FILE", cause, "Save the whole file as UTF-8.") from None


def _not_text(origin: str, line: int) -> Failure:
    hint = "Convert it to text first; save a workbook as CSV."
    return Failure("UNSUPPORTED_FILE", f"{origin} is not text: line {line} has a NUL byte.", hint)
