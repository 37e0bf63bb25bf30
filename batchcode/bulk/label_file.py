"""Reads a file of labels, each of which may have a description."""

import csv
import re
from collections.abc import Sequence

from batchcode.bulk.answer_form import Pairs
from batchcode.failure import Failure

_OF_LABELS = ("label", "labels", "name", "category", "class", "intent")
_OF_DESCRIPTIONS = ("description", "meaning", "definition")
_ROWS_FOR_A_HEADER = 6


def _column(row: Sequence[str], headings: Sequence[str]) -> int | None:
    return next((at for at, cell in enumerate(row) if cell.strip().casefold() in headings), None)


def _in_table(rows: Sequence[Sequence[str]]) -> Pairs:
    """One heading makes the first row a header. Below a title it takes two, as a label may be such a word."""
    for number, row in enumerate(rows[:_ROWS_FOR_A_HEADER]):
        label, about = _column(row, _OF_LABELS), _column(row, _OF_DESCRIPTIONS)
        if label is not None and about is not None:
            padded = ([*each, *[""] * len(row)] for each in rows[number + 1 :])
            return [(each[label], each[about]) for each in padded]
    has_header = rows and _column(rows[0], (*_OF_LABELS, *_OF_DESCRIPTIONS)) is not None
    return [(name, " ".join(about)) for name, *about in (rows[1:] if has_header else rows)]


def labels_in_file(text: str, is_csv: bool) -> Pairs:
    """Reads a label a line, with its description after `: ` or a tab, or in the second column of a CSV file."""
    lines = [line + "\n" for line in text.split("\n") if not line.startswith(("# ", "```"))]
    if not is_csv:
        parts = (re.split("\t" if "\t" in line.strip() else r":\s", line, maxsplit=1) for line in lines)
        return [(name, "".join(about)) for name, *about in parts]
    delimiter = min(",;\t", key=(text + ",;\t").index)
    try:
        rows = [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if any(row)]
    except csv.Error as error:
        cause = f"The labels file is not CSV: {error}."
        raise Failure("INVALID_ARGUMENT", cause, "Look for a quote that is not closed.") from None
    return [(name, " ".join(about.split())) for name, about in _in_table(rows)]
