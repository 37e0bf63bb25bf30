"""One run's account of itself: numbers each step, journals it and keeps the compiled transcript."""

from __future__ import annotations

import time
from collections.abc import Sequence

from batchcode import codec
from batchcode.context.compile import Call, Message, Transcript, result_block, unknown_outcome
from batchcode.context.exchange import Reply
from batchcode.context.history import TEXT, USER, Block, Numbering, Turn
from batchcode.failure import Diagnostic, warning
from batchcode.runner.result import Span
from batchcode.store.folder import Folder, Stored
from batchcode.store.journal import Journal


class RunLog:
    def __init__(self, base: Stored, transcript: Transcript, journal: Journal) -> None:
        self.base, self.transcript, self.journal, self.audit = base, transcript, journal, journal.audit
        self.started, self._clock = time.time(), time.monotonic()
        self.spans: list[Span] = []
        self.doing = "starting"  # for the progress display
        self._numbering = Numbering(base.history)
        self._opening: list[Turn] = []

    @property
    def elapsed(self) -> float:
        return round(time.monotonic() - self._clock, 3)

    @property
    def last(self) -> Message:
        return self.transcript.messages[-1]

    def note(self, diagnostic: Diagnostic) -> None:
        self.audit.note(diagnostic)

    def mark(self, kind: str, start: float, label: str = "") -> None:
        self.spans.append(Span(kind, start, self.elapsed, label))

    def note_unknown(self, call: Call) -> Block:
        text = f"An earlier run left {call.name} unanswered; the model is told: interrupted, outcome unknown."
        self.note(warning("TOOL_INTERRUPTED", text, evt_id=call.event.id))
        return unknown_outcome(call)

    def put_input(self, text: str, now: str, **extra: object) -> None:
        """Before `open`, so that the journal has the input from its first line on."""
        for call in list(self.transcript.unanswered.values()):
            self._opening.append(self._compiled([self.note_unknown(call)], now))
        self._opening.append(self._compiled([Block(USER, text)], now, **extra))

    def take_last_as_input(self) -> None:
        audit, ids = self.audit, [event.id for event in self.last.events]
        audit.input_msg_id, audit.input_evt_ids = self.last.msg_id, ids
        audit.evt_start, audit.evt_end, audit.new_evt_start = ids[0], ids[-1], self._numbering.evt_high + 1

    def open(self, folder: Folder) -> None:
        self.journal.open(folder, self._opening)

    def add_reply(self, reply: Reply) -> None:
        if reply.cut and not reply.blocks:
            self.journal.append(())  # its usage still counts
            return
        extra: dict[str, object] = {"native": reply.native} if reply.native else {}
        self.add(reply.blocks or [Block(TEXT, "")], complete=not reply.cut, **extra)

    def add_feedback(self, call: Call, content: str) -> None:
        self.add([result_block(call.id, content)])

    def add(self, blocks: Sequence[Block], **extra: object) -> None:
        turn = self._compiled(blocks, codec.timestamp(), **extra)
        self.audit.evt_end, self.audit.elapsed = turn.events[-1].id, self.elapsed
        self.journal.append([turn])

    def _compiled(self, blocks: Sequence[Block], now: str, **extra: object) -> Turn:
        turn = self._numbering.turn(blocks, now, **extra)
        self.transcript.add(turn)
        return turn
