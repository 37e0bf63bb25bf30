"""submit_answer: the one way for a model to deliver."""

from __future__ import annotations

from typing import Any

from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import TEXT, Arguments, Bench, Tool, spec

NAME = "submit_answer"
DESCRIPTION = "Deliver the final answer. Call it again to revise; the last one counts."


def receipt(chars: int) -> dict[str, Any]:
    return {
        "submitted": True,
        "chars": chars,
        "note": "Recorded. Submit again only to revise; otherwise finish.",
    }


def _submit(_: Bench, arguments: Arguments) -> dict[str, Any]:
    answer = arguments.get("answer")
    if len(arguments) != 1 or not isinstance(answer, str) or not answer.strip():
        raise Refusal("INVALID_SUBMISSION", "Give exactly one field, answer, holding text that is not blank.")
    return receipt(len(answer))


SUBMIT_ANSWER = Tool(spec(NAME, DESCRIPTION, {"answer": TEXT}), _submit, repeatable=True, checks_itself=True)
