"""Shows one turn of `ask`: its text on standard output, and its calls and questions on a terminal."""

import os
from typing import TYPE_CHECKING

from batchcode import codec
from batchcode.api.conversation import Conversation
from batchcode.cli import terminal
from batchcode.cli.piped_input import PipedInput
from batchcode.cli.render.answer import AnswerPrinter
from batchcode.context.steps import call_line, steps_of
from batchcode.tasks.events import (
    PAUSED,
    RATE_LIMITED,
    RETRYING,
    ConfirmationWanted,
    Event,
    Progress,
    StepRecorded,
    TextArrived,
    Verdict,
)

if TYPE_CHECKING:
    from batchcode.cli.questions import Keyboard

_QUESTION = "Allow it? [y]es, [n]o and why, or [a]lways in this session: "


class AskConsole:
    """Takes the turn's events. It stops the turn if its input comes late or its reader has gone."""

    def __init__(self, conversation: Conversation, stdin: PipedInput, streams: bool) -> None:
        self._conversation, self._stdin, self._streams = conversation, stdin, streams
        self.printer, self._panel, self._text = AnswerPrinter(), terminal.Panel(), ""
        self.keyboard: Keyboard | None = None
        self.has_recipients = False  # who want the answer even if the reader has gone

    def show(self, event: Event) -> None:
        self._panel.erase()
        if late := self._stdin.lateness():
            self._conversation.stop(late)
        elif isinstance(event, TextArrived) and self._streams:
            self._text = self._text[: event.offset] + event.text
            self.printer.show(self._text)
        elif isinstance(event, StepRecorded):
            self._show_step(event)
        elif isinstance(event, ConfirmationWanted):
            event.answer(self._verdict(event))
        elif isinstance(event, Progress):
            self._show_delay(event)
        if not (self.printer.has_reader or self.has_recipients):
            self._conversation.stop()

    def close(self) -> None:
        self._panel.erase()
        self.printer.end_reply()

    def _show_step(self, event: StepRecorded) -> None:
        self.printer.end_reply()
        for step in steps_of(event.turn) if os.isatty(2) else ():
            if step.kind == "call":
                terminal.err(codec.visible(f"→ {call_line(step)}"))

    def _show_delay(self, progress: Progress) -> None:
        delays = [
            each.doing for each in progress.oldest if each.doing.startswith((RETRYING, RATE_LIMITED, PAUSED))
        ]
        if delays and self._panel.is_usable() and not self.printer.is_mid_line:
            self._panel.draw([delays[0][: self._panel.columns() - 1]])

    def _verdict(self, wanted: ConfirmationWanted) -> Verdict:
        assert self.keyboard
        terminal.err("", codec.visible(f"{wanted.tool}:\n{wanted.detail}"), "")
        self.keyboard.forget_typeahead()  # a yes must come after what it is a yes to
        while (line := self.keyboard.ask(_QUESTION, lambda: not self._conversation.is_running)) is not None:
            if verdict := Verdict.typed(line):
                return verdict
        return Verdict(False)
