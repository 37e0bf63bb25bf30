"""Follows a command's batch in the foreground with its progress, or leaves it to run detached."""

import os
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from batchcode import codec
from batchcode.api.handle import Handle
from batchcode.api.start import admit
from batchcode.cli import terminal
from batchcode.cli.delivery import Recipients
from batchcode.cli.render.results import print_outcome
from batchcode.cli.run_flags import OutputFormat, format_of
from batchcode.store.lifecycle import opened_home
from batchcode.tasks.events import Event, Progress, TaskEnded, Warned
from batchcode.tasks.options import Options
from batchcode.tasks.stage import Stage

if TYPE_CHECKING:
    from batchcode.cli.jsonl import JsonlWriter

T = TypeVar("T")


class Console:
    """Shows a batch's events: its progress on a terminal, and with --jsonl each result as it comes."""

    def __init__(self, output: OutputFormat, detach: bool = False) -> None:
        self._output, self._detach, self._panel = output, detach, terminal.Panel()
        self._writer: JsonlWriter | None = None  # from the first batch or stage on, for a pipe or a file

    def __enter__(self) -> "Console":
        return self

    def __exit__(self, *_: object) -> None:
        """Waits for the reader of the output, so leave the batch first."""
        if self._writer:
            self._writer.close()

    def follow(self, handle: Handle[T]) -> T:
        """Waits for the work. With --detach, the first call returns in a background process alone."""
        with handle:
            if self._detach:
                from batchcode.cli.detach import go_on_in_background

                self._detach = False
                go_on_in_background(handle, self._output)
            if self._output.jsonl and not (self._writer or os.isatty(1)):
                from batchcode.cli.jsonl import JsonlWriter

                self._writer = JsonlWriter(handle.cancel)
            try:
                return handle.follow(self._show)
            finally:
                self._panel.erase()

    def _show(self, event: Event) -> None:
        if isinstance(event, TaskEnded) and self._writer:
            self._writer.put(event.result)
        elif isinstance(event, TaskEnded) and self._output.jsonl:
            self._panel.erase()
            terminal.out(codec.compact(event.result.public()))
        elif isinstance(event, Warned):
            self._panel.erase()
            terminal.err(terminal.diagnostic_line(event.warning))
        elif isinstance(event, Progress) and self._panel.is_usable():
            from batchcode.cli.render.progress import lines_of

            self._panel.draw(lines_of(event, self._panel.columns()))


def _redo_line(done: int, chosen: int) -> str:
    had = f", and not {done} that these settings have answered already; --fresh would"
    return f"[redo: asking {chosen - done} row{'s' * (chosen - done != 1)} again{had * bool(done)}]"


def launch(stages: Sequence[Stage], options: Options, arguments: Namespace) -> int:
    """Runs a batch as the run flags say, prints its outcome and returns the exit status."""
    output, recipients = format_of(arguments), Recipients(arguments)
    with Console(output, arguments.detach) as console, opened_home() as home:
        handle = admit(home, stages, options)
        if stages[0].redo:
            terminal.err(_redo_line(*handle.counts))
        outcome = console.follow(handle)
    return print_outcome(recipients.told(outcome), output, streamed=True)
