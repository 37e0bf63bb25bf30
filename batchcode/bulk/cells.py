"""Reads a cell as people and spreadsheets write it: as a number, a truth value or text to compare."""

import re
import unicodedata
from decimal import Decimal

from batchcode import codec

_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?")
_WITH_MARKS = (  # each with its separator of thousands and its decimal mark
    (re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?"), ",", "."),
    (re.compile(r"[+-]?([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+),[0-9]+"), ".", ","),
)
_UNITS = re.compile(r"[\s$€£¥]")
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


def truth_in(value: object) -> bool | None:
    return _TRUTHS.get(plain_text(value).removesuffix(".0"))
