"""Puts a report's data into page.html, which draws it."""

import base64
import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from batchcode import codec
from batchcode.bulk.report.findings import Findings

_TEMPLATE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "page.html")
_INPUT_CHARS = 2000  # thousands of tasks may repeat one long prompt; answers are never cut
_MOST_COLUMNS = 40  # of inputs, and of answers; a task's own view has the rest
Line = dict[str, Any]  # of the page's table


def page(about: Mapping[str, Any], findings: Findings, lines: Sequence[Line]) -> bytes:
    """`about` has the `label`, and whatever else the page's head shows."""
    with open(_TEMPLATE, encoding="utf-8") as file:
        template = file.read()
    policy = (
        f"default-src 'none'; script-src {_hash_of('script', template)}; "
        f"style-src {_hash_of('style', template)}; base-uri 'none'; form-action 'none'"
    )
    document = {
        **about,
        "written": codec.timestamp(),
        "findings": findings.blocks,
        "inputColumns": _columns(line["row"] for line in lines),
        "answerColumns": _columns(line["properties"] for line in lines),
        "tasks": [line | {"tags": findings.tags.get(place, ())} for place, line in enumerate(lines)],
    }
    # Without a `<`, no text can end its element or open a comment.
    data = codec.compact(document).replace("<", "\\u003c")
    return codec.utf8(template.replace("@POLICY@", policy).replace("@DATA@", data))


def _hash_of(tag: str, template: str) -> str:
    source = template.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def line_of(index: int, given: Mapping[str, Any], answers: Mapping[str, Any]) -> Line:
    """Values become text here, as JavaScript would round large numbers and reorder numeric keys."""
    return {
        "index": index,
        "row": [(key, cut(_text(value))) for key, value in given.items()],
        "properties": [(key, _text(value)) for key, value in answers.items()],
    }


def _text(value: object) -> str:
    return value if isinstance(value, str) else codec.compact(value)


def cut(text: str) -> str:
    rest = len(text) - _INPUT_CHARS
    return text if rest <= 0 else f"{text[:_INPUT_CHARS]}… [{rest:,} more characters]"


def _columns(records: Iterable[Sequence[tuple[str, str]]]) -> list[str]:
    """Returns the most used keys, in the order in which they first appear."""
    uses = Counter(key for record in records for key, _ in record)
    kept = dict(uses.most_common(_MOST_COLUMNS))
    return [key for key in uses if key in kept]
