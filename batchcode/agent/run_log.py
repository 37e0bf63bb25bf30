"""Keeps one run's state: numbers each step, compiles it for the model and hands it to the recorder."""

import time
from collections.abc import Mapping, Sequence

from batchcode import codec
from batchcode.agent.recorder import Recorder
from batchcode.agent.start_history import Start
from batchcode.context.compile import UNTIMED, Call, Message, unknown_outcome
from batchcode.context.exchange import Reply
from batchcode.context.history import TEXT, USER, Block, Numbering, Turn
from batchcode.failure import warning
from batchcode.store.audit import Audit
from batchcode.tasks.events import Frontend, StepRecorded
from batchcode.tasks.result import Span


class RunLog:
    """Holds a run's transcript, audit and timings. Nothing reaches the recorder before `open`."""

    def __init__(self, start: Start, audit: Audit, recorder: Recorder, frontend: Frontend) -> None:
        self.history, self.transcript = start
        self.audit, self.recorder, self.frontend = audit, recorder, frontend
        self.started, self._clock = time.time_ns() // 1_000_000 / 1000, time.monotonic()
        self.turns: list[Turn] = []  # that this attempt has added to `history`
        self.spans: list[Span] = []
        self.doing = "starting"  # for the progress display
        self._numbering = Numbering(self.history)
        self._is_open = False

    @property
    def elapsed(self) -> float:
        return round((time.monotonic() - self._clock) * 1000) / 1000  # several times as fast as round(…, 3)

    @property
    def last(self) -> Message:
        return self.transcript.messages[-1]

    @property
    def has_stopped(self) -> bool:
        """Says whether the model has had the last word."""
        return self.last.role == "assistant" and not self.last.native.get("paused")

    def open(self) -> None:
        """Begins the record with the turns so far, so that it has the input from its first line on."""
        self.recorder.begin(self.history, self.audit, self.turns)
        self._is_open = True
        for turn in self.turns:
            self._announce(turn)

    def close(self) -> None:
        """Ends the record, and frees the compiled messages, as many ended runs may wait to be saved."""
        self.recorder.end()
        self.transcript.messages.clear()

    def mark(self, kind: str, start: float, label: str = "") -> None:
        self.spans.append(Span(kind, start, self.elapsed, label))

    def add_input(self, block: Block, now: str, **extra: object) -> None:
        for call in list(self.transcript.unanswered.values()):
            self.add_unknown_outcome(call, now)
        self.add([block], now, **extra)

    def add_remark(self, text: str, native: Mapping[str, object], now: str = "") -> None:
        """Adds a user msg that is no input. It shows its time if the session's first input does."""
        is_untimed = any(first.native.get(UNTIMED) for first in self.transcript.messages[:1])
        self.add_input(Block(USER, text), now, native={**native, UNTIMED: True} if is_untimed else native)

    def take_last_as_input(self) -> None:
        audit, ids = self.audit, [event.id for event in self.last.events]
        audit.input_msg_id, audit.input_evt_ids = self.last.msg_id, ids
        audit.evt_start, audit.evt_end, audit.new_evt_start = ids[0], ids[-1], self._numbering.evt_high + 1

    def add_unknown_outcome(self, call: Call, now: str = "") -> None:
        text = f"An earlier run left {call.name} unanswered; the model is told: interrupted, outcome unknown."
        self.audit.note(warning("TOOL_INTERRUPTED", text, evt_id=call.event.id))
        self.add([unknown_outcome(call)], now)

    def add_reply(self, reply: Reply) -> None:
        if reply.cut and not reply.blocks:
            self.save_audit()  # its usage still counts
        else:
            native = {"native": reply.native} if reply.native else {}
            self.add(reply.blocks or [Block(TEXT, "")], "", complete=not reply.cut, **native)

    def add(self, blocks: Sequence[Block], now: str = "", /, **extra: object) -> None:
        turn = self._numbering.turn(blocks, now or codec.timestamp(), **extra)
        self.transcript.add(turn)
        self.turns.append(turn)
        self.audit.evt_end, self.audit.elapsed = turn.events[-1].id, self.elapsed
        if self._is_open:
            self.recorder.append([turn])
            self._announce(turn)

    def _announce(self, turn: Turn) -> None:
        if emit := self.frontend.emit:
            emit(StepRecorded(self.audit.sessionid, turn, self.audit.tokens, self.audit.context_tokens))

    def save_audit(self) -> None:
        self.recorder.append(())
