"""Turns a workbook's stored number into what its format shows it to be: a date, a time, a code or a number."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from math import isfinite

Number = int | float
Converter = Callable[[Number], Number | str]
_DATE, _TIME, _BOTH = "yyyy-mm-dd", "h:mm", "yyyy-mm-dd h:mm"
BUILT_IN = {  # the formats that a file names by number alone, as far as they are of dates and times
    **dict.fromkeys((*range(14, 18), *range(27, 32), 36, *range(50, 59), *range(71, 75), 81), _DATE),
    **dict.fromkeys((*range(18, 22), *range(32, 36), 45, 47, 75, 76, 78, 80), _TIME),
    **dict.fromkeys((22, 77), _BOTH),
    **dict.fromkeys((46, 79), "[h]:mm"),
}
_TOKEN = re.compile(r'"[^"]*"|\\.|[_*].|\[[^]]*]|general|am/pm|a/p|e[+-]|.', re.IGNORECASE | re.DOTALL)
_DAY_MS = 86_400_000
_LAST_DAY, _LAST_DAY_FROM_1904 = 2_958_465, 2_957_003  # 9999-12-31, which exports use for "no end"
_EXACT_INTEGERS = 1e21  # below this, a whole number is spelled out


def number_in(text: str) -> Number:
    """Raises ValueError if the text is no finite number."""
    if text.isdecimal():
        return int(text)
    if not isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return int(Decimal(text)) if number.is_integer() and abs(number) < _EXACT_INTEGERS else number


def _sections(code: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def converter_for(code: str, is_1904: bool) -> Converter | None:
    """Returns None for a format that leaves a number a number."""
    first = (sections := _sections(code))[0]
    signs = {token.lower() for token in first}
    if any(re.fullmatch(r"\[(h+|m+|s+)]", sign) for sign in signs):
        return _duration
    has_time = bool(signs & {"h", "s"})
    has_date = bool(signs & {"y", "d"}) or ("m" in signs and not has_time)
    if has_date or has_time:
        return partial(_moment, has_date, has_time, is_1904)
    if signs & {",", "%", "?", "e+", "e-", "general", "@"}:
        return None
    whole = first[: first.index(".")] if first.count(".") == 1 else first
    if whole.count("0") < 2 and not "".join(map(_literal, first)).startswith("0"):
        return None
    return partial(_code, sections) if whole is first else partial(_padded, whole.count("0"))


def _clock(milliseconds: int) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}" + f".{rest:03}" * bool(rest)


def _duration(days: Number) -> Number | str:
    return "-" * (days < 0) + _clock(round(abs(days) * _DAY_MS)) if abs(days) < 1e7 else days


def _moment(has_date: bool, has_time: bool, is_1904: bool, serial: Number) -> Number | str:
    days, milliseconds = divmod(round(min(max(serial, -1), 10**7) * _DAY_MS), _DAY_MS)
    if not 0 <= days <= (_LAST_DAY_FROM_1904 if is_1904 else _LAST_DAY):  # a spreadsheet shows no date either
        return serial
    if (not has_date and days < 60) or (not days and has_time and not is_1904):  # 24:00 is no day of 1900
        return _clock(days * _DAY_MS + milliseconds)
    if not (is_1904 or days):
        return serial
    # Excel counts a 29 February 1900, which never was.
    start = datetime(1904, 1, 1) if is_1904 else datetime(1899, 12, 31 if days < 60 else 30)
    day = (start + timedelta(days)).date().isoformat()
    return f"{day}T{_clock(milliseconds)}" if has_time or milliseconds else day


def _literal(token: str) -> str:
    if token[0] in '"\\':
        return token[1:-1] if token[0] == '"' else token[1:]
    return "" if token[0] in "[_*0#" else token


def _code(sections: list[list[str]], number: Number) -> Number | str:
    """Fills a mask such as 000-0000 with the digits. One such as [<=99999]00000;00000-0000 has two."""
    if number < 0 or isinstance(number, float):
        return number
    bound = re.search(r"\[<(=?)([0-9]+)]", "".join(sections[0]))
    is_beyond = bound and number >= int(bound[2]) + len(bound[1]) and len(sections) > 1
    mask, digits = sections[1 if is_beyond else 0], list(str(number))
    places = [at for at, token in enumerate(mask) if token in "0#"]
    shown = list(map(_literal, mask))
    for at in reversed(places):
        shown[at] = digits.pop() if digits else mask[at].strip("#")
    if not places:
        return number
    shown[places[0]] = "".join(digits) + shown[places[0]]
    return "".join(shown).strip()


def _padded(width: int, number: Number) -> Number | str:
    if not 0 <= number < 10 ** (width - 1):
        return number
    whole, point, fraction = format(Decimal(repr(number)), "f").partition(".")
    return whole.zfill(width) + point + fraction
