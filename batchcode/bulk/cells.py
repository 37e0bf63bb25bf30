"""Reads a cell as people and spreadsheets write it: as a number, a date, a truth value or text to compare."""

import re
import unicodedata
from contextlib import suppress
from decimal import Decimal

from batchcode import codec

_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?")
_WITH_MARKS = (  # each with its separator of thousands and its decimal mark
    (re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?"), ",", "."),
    (re.compile(r"[+-]?([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+),[0-9]+"), ".", ","),
)
_UNITS = re.compile(r"[\s$€£¥]")
_MIDNIGHT = re.compile(r"[ t]00:00(:00(\.0+)?)?z?$")  # which spreadsheets and pandas add to a date
_DATE_FORMS = (
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
)
_TRUTHS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)


def plain_text(value: object) -> str:
    """Returns a cell's text without regard to case, width or white space."""
    return " ".join(unicodedata.normalize("NFKC", codec.cell_text(value)).casefold().split())


def numbers_in(value: object) -> list[Decimal]:
    """Returns what a cell may mean as a number, the likeliest first. `1,234` has two readings."""
    if _PLAIN.fullmatch(text := _UNITS.sub("", plain_text(value))):
        return [Decimal(text)]
    fitting = ((thousands, mark) for form, thousands, mark in _WITH_MARKS if form.fullmatch(text))
    return [Decimal(text.replace(thousands, "").replace(mark, ".")) for thousands, mark in fitting]


def date_in(value: object) -> str | None:
    """Returns a cell's date as YYYY-MM-DD, unless it has two readings, as 03/05/2026 does."""
    text, found = _MIDNIGHT.sub("", plain_text(value)), set()
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return text
    from datetime import datetime

    for form in _DATE_FORMS:
        with suppress(ValueError):
            found.add(datetime.strptime(text, form).date().isoformat())
    return found.pop() if len(found) == 1 else None


def truth_in(value: object) -> bool | None:
    return _TRUTHS.get(plain_text(value).removesuffix(".0"))
