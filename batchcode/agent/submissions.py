"""Reads a reply's submission however the model or its server has mangled it, before the reply is recorded."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

from batchcode import codec
from batchcode.context.compile import READ_AS, call_block
from batchcode.context.exchange import Reply
from batchcode.context.history import CALL, TEXT, Block
from batchcode.providers.assembler import new_call_id
from batchcode.settings.tools import DEFAULT
from batchcode.tools import submit

if TYPE_CHECKING:
    from batchcode.agent.written_calls import WrittenCall
    from batchcode.schema.readings import Reader

WRITTEN_CALL = "written_call"  # marks a reply whose text is a call, and so no answer
_ANY_TEXT = '{"type":"string","pattern":"\\\\S"}'
_MANGLED_NAME = rf"(?is)(functions[.:]|default_api[.:])?\s*{submit.NAME}\s*(<\|.*)?"
_OTHER_NAMES = ("final_answer", "submitAnswer", "SubmitAnswer", "Submit_Answer", "submit-answer")
_MARKERS = ("<tool", "<function", "<|", "<｜", "[TOOL_CALLS]")


class SubmissionReader:
    """Takes the one lossless reading that fits the answer's schema, and leaves all else for the model to correct."""

    def __init__(self, answer_schema: str | None) -> None:
        self._schema = answer_schema

    def read(self, reply: Reply, tools: Collection[str], has_submitted: bool) -> Reply:
        """Returns the reply with each such reading attached to its call."""
        if any(block.kind == CALL for block in reply.blocks):
            reply = reply._replace(blocks=tuple(self._read_call(each) for each in reply.blocks))
        elif not has_submitted and (call := self.submission_in(reply.text, tools)):
            return reply._replace(blocks=(*(block for block in reply.blocks if block.kind != TEXT), call))
        if not has_submitted and call_in(reply.text, tools):
            return reply._replace(native={**reply.native, WRITTEN_CALL: True})
        return reply

    def submission_in(self, text: str, tools: Collection[str]) -> Block | None:
        """Returns a call of submit_answer for a text that is one, or that is a typed answer by itself."""
        if written := call_in(text, tools):
            arguments = written.arguments if written.name == submit.NAME else None
        else:
            found = self._reader().of_text(text) if self._schema and text.strip() else []
            arguments = codec.compact({"answer": found[0]}) if found else None
        return (
            self._read_call(call_block(new_call_id(), submit.NAME, arguments, {"text": text}))
            if arguments
            else None
        )

    def _read_call(self, block: Block) -> Block:
        if block.kind != CALL or not re.fullmatch(_MANGLED_NAME, block.value["function"]["name"]):
            return block
        arguments, extra = block.value["function"]["arguments"], block.extra
        if not submit.is_valid(arguments, self._schema):
            whole_call = call_in(arguments, [submit.NAME])  # where only its arguments should be
            inner = whole_call.arguments if whole_call and whole_call.name == submit.NAME else None
            if found := self._reader().of_arguments(inner or arguments):
                extra = {**extra, READ_AS: {"answer": found[0]}}
        return call_block(block.value["id"], submit.NAME, arguments, extra)

    def _reader(self) -> Reader:
        from batchcode.schema.readings import Reader
        from batchcode.schema.schema import schema_of

        return Reader(schema_of(self._schema or _ANY_TEXT).parsed)


def call_in(text: str, tools: Collection[str]) -> WrittenCall | None:
    """Returns the call that a text is or holds. The code for that loads only if the text may have one."""
    names = (*tools, *DEFAULT, *_OTHER_NAMES)  # a model may also call a tool that it was not given
    if not (text and any(word in text for word in (*names, *_MARKERS))):
        return None
    from batchcode.agent.written_calls import written_call

    return written_call(text, names)
