"""Reads conditions such as `label=other` or `total>100`, and tests rows against them. Nothing is evaluated as code."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from batchcode import codec
from batchcode.bulk.cells import numbers_in, plain_text, truth_in
from batchcode.bulk.templates import known_column
from batchcode.failure import Failure

_CONDITION = re.compile(r"(.+?)(!=|!~|<=|>=|==|=~|=|<|>|~)(.*)", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_HINT = (
    "Write one in quotes, as in --where='label=other' or --where='total>100'. There are = != < <= > >= ~ !~."
)
Test = Callable[[Any], bool]


def _equal_to(wanted: str) -> Test:
    text, number, truth = plain_text(wanted), numbers_in(wanted)[:1], truth_in(wanted)

    def test(cell: object) -> bool:
        if isinstance(cell, bool):
            return cell is truth
        return plain_text(cell) == text or bool(number and numbers_in(cell)[:1] == number)

    return test


def _ordered(sign: str, wanted: str) -> Test:
    """An empty cell, or one that is no number where a number is wanted, is neither less nor more."""
    holds, text = _ORDERS[sign], plain_text(wanted)
    if number := numbers_in(wanted)[:1]:
        return lambda cell: any(holds(each, number[0]) for each in numbers_in(cell)[:1])
    return lambda cell: bool(own := plain_text(cell)) and holds(own, text)


def _matching(pattern: str) -> Test:
    try:
        search = re.compile(pattern, re.IGNORECASE).search
    except (re.error, OverflowError, RecursionError) as error:
        cause = f"--where has a pattern that does not compile: {error}."
        raise Failure("INVALID_ARGUMENT", cause, "Use Python's syntax, with \\ before ( [ * or +.") from None
    return lambda cell: bool(search(codec.cell_text(cell)))


def _test_of(sign: str, wanted: str) -> Test:
    if len(wanted) > 1 and wanted[0] == wanted[-1] and wanted[0] in "'\"":
        wanted = wanted[1:-1]
    if sign in _ORDERS:
        return _ordered(sign, wanted)
    test = _matching(wanted) if "~" in sign else _equal_to(wanted)
    return (lambda cell: not test(cell)) if sign[0] == "!" else test


def matcher(conditions: Sequence[str], columns: Sequence[str]) -> Callable[[Mapping[str, Any]], bool]:
    """Returns what says whether a row meets all the conditions. Raises Failure if one cannot be read."""
    tests = []
    for condition in conditions:
        if not (found := _CONDITION.fullmatch(condition)):
            cause = f"--where={codec.one_line(condition, 80)} is no condition."
            raise Failure("INVALID_ARGUMENT", cause, _HINT)
        tests.append(
            (known_column(found[1].strip(), columns, "--where"), _test_of(found[2], found[3].strip()))
        )
    return lambda row: all(test(row.get(column)) for column, test in tests)
