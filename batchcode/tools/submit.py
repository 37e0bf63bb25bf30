"""Implements the submit_answer tool, with which a model delivers its final answer."""

import functools
from typing import Any

from batchcode import codec
from batchcode.context.exchange import ToolSpec
from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import TEXT, Arguments, Tool, ToolContext, spec

NAME = "submit_answer"
DESCRIPTION = "Deliver the final answer. Call it again to revise; the last one counts."


def receipt(chars: int) -> dict[str, Any]:
    note = "Recorded. Submit again only to revise; otherwise finish."
    return {"submitted": True, "chars": chars, "note": note}


def _submit(_: ToolContext, arguments: Arguments) -> dict[str, Any]:
    answer = arguments.get("answer")
    if len(arguments) != 1 or not isinstance(answer, str) or not answer.strip():
        raise Refusal("INVALID_SUBMISSION", "Give exactly one field, answer, holding text that is not blank.")
    return receipt(len(answer))


@functools.lru_cache(maxsize=64)
def typed(schema_text: str) -> Tool:
    """Returns a submit_answer tool whose answer must match this JSON Schema."""
    from batchcode.schema.schema import schema_of

    schema = schema_of(schema_text)

    def run(_: ToolContext, arguments: Arguments) -> dict[str, Any]:
        if list(arguments) != ["answer"]:
            message = 'Give exactly one field, with the whole value in it: {"answer":…}.'
            raise Refusal("INVALID_SUBMISSION", message)
        if problem := schema.problem(answer := arguments["answer"]):
            raise Refusal("INVALID_SUBMISSION", f"{problem.rstrip('.')}. Submit it again, corrected.")
        return receipt(len(answer if isinstance(answer, str) else codec.compact(answer)))

    return SUBMIT_ANSWER._replace(spec=ToolSpec(NAME, DESCRIPTION, schema.as_parameters()), run=run)


SUBMIT_ANSWER: Tool = Tool(
    spec(NAME, DESCRIPTION, {"answer": TEXT}),
    _submit,
    repeatable=True,
    validates_arguments=True,
    variant=lambda _, schema: typed(schema) if schema else SUBMIT_ANSWER,
)
