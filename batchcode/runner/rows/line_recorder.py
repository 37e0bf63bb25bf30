"""Records a row's run as lines in the batch's record: usually one, and one more for each further step."""

from collections.abc import Sequence
from typing import Any

from batchcode.agent.recorder import InMemoryRecorder
from batchcode.context.history import REASONING, TEXT, History, Turn
from batchcode.runner.rows.answer_lines import encoded, turn_json
from batchcode.store.audit import Audit
from batchcode.store.journal import save_failed
from batchcode.store.line_file import LineLog
from batchcode.tasks.result import Result


class LineRecorder(InMemoryRecorder):
    """Writes each step before the next begins. A plain reply waits for the result, which follows at once."""

    def __init__(self, log: LineLog, key: int, attempt: int, blank: Result) -> None:
        super().__init__()
        self._log, self._key, self._attempt, self._blank = log, key, attempt, blank
        self._after: int | None = None  # the offset of the run's last line
        self._unwritten: list[Turn] = []
        self._audit: Audit | None = None
        self.prompt = ""  # if it is not the row's own, which the file of rows has

    def go_on_from(self, offset: int, history: History) -> None:
        self._after, self.history = offset, history

    def begin(self, history: History, audit: Audit, turns: Sequence[Turn]) -> None:
        self._audit = audit
        self._unwritten += turns if history.msgs else turns[1:]  # the file of rows has the prompt

    def append(self, turns: Sequence[Turn]) -> None:
        self._unwritten += turns
        is_plain_reply = turns and all(event.kind in (TEXT, REASONING) for event in turns[-1].events)
        if is_plain_reply or (self._after is None and not self._unwritten):
            return
        assert self._audit
        try:
            self.write(self._blank._replace(status="running", usage=self._audit.tokens))
        except OSError as error:
            raise save_failed(error) from None

    def write(self, result: Result) -> int:
        """Appends the result with the steps since the last line, and returns its offset."""
        exchange: dict[str, Any] = {"turns": list(map(turn_json, self._unwritten))} if self._unwritten else {}
        if self._after is not None:
            exchange["after"] = self._after
        elif exchange and self.prompt:
            exchange["prompt"] = self.prompt
        if exchange and self._audit and result.status != "completed":
            exchange["audit"] = {**vars(self._audit), "answer_schema": None}  # the plan has it
        self._after = self._log.append(encoded(self._key, self._attempt, result, exchange))
        self._unwritten = []
        return self._after
