"""Runs a batch for a command: in the foreground with its progress, or detached."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Sequence

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.results import print_outcome
from batchcode.cli.run_flags import View, parallel_of, view_of
from batchcode.failure import Failure, as_failure
from batchcode.runner.batch import Batch, Options
from batchcode.runner.progress import Listener, Progress
from batchcode.runner.result import Outcome, Result
from batchcode.runner.task import Task
from batchcode.store.batches import check_batch_name
from batchcode.store.lifecycle import opened_home

# It calls its second argument once the first tasks are admitted: that is where a detached call returns.
Work = Callable[[Batch, Callable[[], None]], Outcome]


class Console(Listener):
    def __init__(self, view: View) -> None:
        self._view, self.panel = view, terminal.Panel()

    def finished(self, result: Result) -> None:
        if self._view.jsonl:
            self.panel.erase()
            terminal.out(codec.compact(result.public()))

    def progressed(self, progress: Progress) -> None:
        if self.panel.is_usable():
            from batchcode.cli.progress import lines_of

            self.panel.draw(lines_of(progress, self.panel.columns()))


def options_of(arguments: Namespace) -> Options:
    name = getattr(arguments, "batch", None)
    return Options(
        parallel_of(arguments),
        None if name is None else check_batch_name(name),
        budget_tokens=arguments.budget_tokens,
        budget_cost=arguments.budget_cost,
        fail_fast=arguments.fail_fast,
        redo_changed=arguments.redo_changed,
    )


def launch(
    tasks: Sequence[Task], arguments: Namespace, options: Options | None = None, view: View | None = None
) -> int:
    def work(batch: Batch, admitted: Callable[[], None]) -> Outcome:
        batch.admit(tasks)
        admitted()
        return batch.complete()

    return conduct(work, options or options_of(arguments), view or view_of(arguments), arguments.detach)


def conduct(work: Work, options: Options, view: View, detach: bool) -> int:
    console = Console(view)
    with opened_home() as home, Batch(home, options, console) as batch:

        def admitted() -> None:
            if detach:
                from batchcode.cli.detach import go_on_in_background

                go_on_in_background(batch, view)

        try:
            outcome = work(batch, admitted)
        finally:
            console.panel.erase()
        outcome, view = with_table(
            outcome._replace(warnings=view.warnings + outcome.warnings), view
        )  # still under the batch's lock, so that `batch wait` finds it
    return print_outcome(outcome, view, streamed=True)


def with_table(outcome: Outcome, view: View) -> tuple[Outcome, View]:
    """Writes --out. If that fails, the answers are printed instead."""
    if view.out:
        from batchcode.bulk.table import write_outcome

        try:
            write_outcome(outcome, view.out)
        except OSError as error:
            again = f"`batchcode batch show {outcome.batch_id} --out=FILE` writes it again."
            failure = Failure("SAVE_FAILED", f"The table was not written: {as_failure(error).cause}", again)
            return outcome._replace(warnings=(*outcome.warnings, failure.diagnostic())), view._replace(
                out=None
            )
    return outcome, view
