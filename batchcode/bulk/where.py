"""Reads conditions such as `label=other` or `total>100`, and tests rows against them. Nothing is evaluated as code."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from batchcode import codec
from batchcode.bulk.cells import numbers_in, plain_text, truth_in
from batchcode.bulk.templates import known_column, listing
from batchcode.failure import Diagnostic, Failure, warning

_CONDITION = re.compile(r"(.+?)(!=|!~|<=|>=|==|=~|=|<|>|~)(.*)", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_HINT = (
    "Write one in quotes, as in --where='label=other' or --where='total>100'. There are = != < <= > >= ~ !~."
)
_ROWS_FOR_EXAMPLES = 1000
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


def no_match(
    conditions: Sequence[str], rows: Iterable[Mapping[str, Any]], columns: Sequence[str]
) -> Diagnostic:
    """Returns a warning that shows what the conditions' columns do hold."""
    names = (found[1].strip() for found in map(_CONDITION.fullmatch, conditions) if found)
    values = {known_column(name, columns, "--where"): Counter[str]() for name in names}
    for row in islice(rows, _ROWS_FOR_EXAMPLES):
        for column, seen in values.items():
            seen[codec.cell_text(row.get(column))] += 1
    parts = [
        f"{column} has values such as {listing([it for it, _ in seen.most_common(4)])}."
        for column, seen in values.items()
    ]
    ours = (f"{prefix}_{column}" for column in values for prefix in ("answer", "task"))
    parts += (f"The result's own column is {name}." for name in ours if name in columns)
    hint = "For `and`, repeat --where; for `or`, use a pattern such as 'label~^(bug|other)$'."
    return warning("NO_ROW_MATCHES", " ".join(("No row meets the conditions.", *parts, hint)))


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
