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


def _problem(arguments: Arguments, schema_text: str | None) -> str | None:
    """Returns what the model has to change, if anything."""
    answer = arguments.get("answer")
    if not schema_text:
        is_fit = len(arguments) == 1 and isinstance(answer, str) and answer.strip()
        return None if is_fit else "Give exactly one field, answer, holding text that is not blank."
    from batchcode.schema.schema import schema_of

    if list(arguments) != ["answer"]:
        return 'Give exactly one field, with the whole value in it: {"answer":…}.'
    problem = schema_of(schema_text).problem(answer)
    return problem and f"{problem.rstrip('.')}. Submit it again, corrected."


def is_valid(arguments: str, schema_text: str | None) -> bool:
    try:
        return isinstance(parsed := codec.parse(arguments), dict) and not _problem(parsed, schema_text)
    except ValueError:
        return False


def _submit(_: ToolContext, arguments: Arguments, schema_text: str | None = None) -> dict[str, Any]:
    if problem := _problem(arguments, schema_text):
        raise Refusal("INVALID_SUBMISSION", problem)
    return receipt(len(answer if isinstance(answer := arguments["answer"], str) else codec.compact(answer)))


@functools.lru_cache(maxsize=64)
def typed(schema_text: str) -> Tool:
    """Returns a submit_answer tool whose answer must match this JSON Schema."""
    from batchcode.schema.schema import schema_of

    typed_spec = ToolSpec(NAME, DESCRIPTION, schema_of(schema_text).as_parameters())
    return SUBMIT_ANSWER._replace(spec=typed_spec, run=functools.partial(_submit, schema_text=schema_text))


SUBMIT_ANSWER: Tool = Tool(
    spec(NAME, DESCRIPTION, {"answer": TEXT}),
    _submit,
    repeatable=True,
    validates_arguments=True,
    variant=lambda _, schema: typed(schema) if schema else SUBMIT_ANSWER,
)
