"""The request that a session's next model call would carry."""

from __future__ import annotations

from typing import NamedTuple

from batchcode import codec
from batchcode.context.compile import Transcript, unknown_outcome
from batchcode.context.exchange import Request
from batchcode.context.history import USER, Block, History, Numbering
from batchcode.failure import Diagnostic
from batchcode.providers.model import adapter_for
from batchcode.runner.prompt import system_prompt
from batchcode.settings.merge import Effective
from batchcode.tools.toolbox import chosen_tools


class Preview(NamedTuple):
    body: bytes
    warnings: list[Diagnostic]


def preview(effective: Effective, history: History, content: str | None) -> Preview:
    transcript, numbering = Transcript(history), Numbering(history)
    blocks = [
        *map(unknown_outcome, transcript.unanswered.values()),
        *([Block(USER, content)] if content else []),
    ]
    for block in blocks:
        transcript.add(numbering.turn([block], codec.timestamp()))
    adapter, specs = adapter_for(effective), tuple(tool.spec for tool in chosen_tools(effective))
    body = adapter.body(Request(system_prompt(effective), specs, transcript.messages))
    return Preview(body, [*effective.warnings, *transcript.warnings, *filter(None, [adapter.omitted])])
