"""`batchcode batch`: batches after the call that started them."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Callable

from batchcode import codec, files
from batchcode.bulk.target import layout_of
from batchcode.cli import terminal
from batchcode.cli.batch_merge import MERGE
from batchcode.cli.batch_report import REPORT
from batchcode.cli.parser import Command, Group, Parser
from batchcode.cli.results import cost_text, counts_line, print_counts, print_outcome
from batchcode.cli.run_flags import View, add_run_flags, add_view_flags, amount, session_change, view_of
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.runner import archive, record
from batchcode.runner.progress import published
from batchcode.runner.result import Outcome
from batchcode.settings.profiles import Change
from batchcode.store.batches import BatchFolder, all_batches, find_batch
from batchcode.store.lifecycle import opened_home, opened_store

_CANCEL_SECONDS = 30
_WATCH_SECONDS = 0.25


def _declare_list(parser: Parser) -> None:
    parser.switch("--json", "Print a JSON array.")


def _list(arguments: Namespace) -> None:
    rows: list[dict[str, object]] = []
    problems: list[Diagnostic] = []
    with opened_home() as home:
        for folder in all_batches(home):
            started = codec.timestamp(folder.last_start())
            try:
                outcome = archive.outcome_of(folder, thorough=False)
            except Failure as failure:
                problems.append(warning(failure.code, failure.message))
                outcome = Outcome(folder.id, folder.name(), "damaged", (), ())
            about = {
                "batch": folder.id,
                "name": outcome.batch_name,
                "state": outcome.state,
                "started": started,
            }
            counts = {"tasks": len(outcome.results), "completed": outcome.counts.get("completed", 0)}
            cost = outcome.usage.cost if arguments.json else cost_text(outcome.usage)
            rows.append({**about, **counts, "tokens": outcome.usage.total, "cost": cost})
    heading = ("ID", "NAME", "STATE", "STARTED", "TASKS", "COMPLETED", "TOKENS", "COST")
    terminal.out(
        *(
            [codec.indented(rows)]
            if arguments.json
            else terminal.table([heading, *(row.values() for row in rows)])
        )
    )
    terminal.report(problems)


def _declare_show(parser: Parser) -> None:
    parser.batch()
    add_view_flags(parser)


def _show(arguments: Namespace) -> int:
    with opened_home() as home:
        outcome = archive.outcome_of(find_batch(home, arguments.ref))
    return _print(outcome, view_of(arguments, layout_of(outcome.notes).inputs))


def _print(outcome: Outcome, view: View) -> int:
    if view.out:
        from batchcode.bulk.table import write_outcome

        write_outcome(outcome, view.out)
    return print_outcome(outcome, view)


def _declare_wait(parser: Parser) -> None:
    _declare_show(parser)
    parser.flag("--timeout", "Give up after this many seconds, with exit status 3.", type=amount, metavar="S")
    parser.switch("--partial", "On a timeout, also print the tasks that have finished.")


def _wait(arguments: Namespace) -> int:
    with opened_home() as home:
        folder = find_batch(home, arguments.ref)
        notes = record.load(folder).header.notes
        view = view_of(arguments, layout_of(notes).inputs)
        _follow(folder, arguments.timeout, log=False)
        outcome = archive.outcome_of(folder)
    if outcome.state == "running":  # its own table is left to its runner, which may be writing it now
        return _print(outcome, view) if arguments.partial else print_counts(outcome, view)
    if view.out or not notes.get("out"):
        return _print(outcome, view)
    view = view._replace(out=notes["out"])
    if record.load(folder).state and files.modified(notes["out"]) >= folder.last_start():
        return print_outcome(outcome, view)  # its runner has written the table
    from batchcode.cli.launch import with_table

    return print_outcome(*with_table(outcome, view))


def _follow(folder: BatchFolder, seconds: float | None, log: bool) -> None:
    """Shows progress on a terminal. With `log`, elsewhere it prints a line whenever more tasks are done."""
    from batchcode.cli.progress import lines_of

    panel, due, done = terminal.Panel(), 0.0, -1

    def show() -> None:
        nonlocal due, done
        if time.monotonic() < due or not (progress := published(folder)):
            return
        due = time.monotonic() + _WATCH_SECONDS
        if panel.is_usable():
            panel.draw(lines_of(progress, panel.columns()))
        elif log and progress.done != done:
            bar, facts, *_ = lines_of(progress, 1000)
            terminal.out(f"{bar.lstrip('█░ ')}  {facts}")
        done = progress.done

    try:
        archive.wait(folder, seconds, show)
    except KeyboardInterrupt:
        raise Failure(
            "INTERRUPTED",
            "The wait was interrupted; the batch goes on.",
            "`batchcode batch cancel` stops it.",
        ) from None
    finally:
        panel.erase()


def _watch(arguments: Namespace) -> int:
    with opened_home() as home:
        folder = find_batch(home, arguments.ref)
        _follow(folder, None, log=True)
        return print_counts(archive.outcome_of(folder), View(usage=True))


def _declare_resume(parser: Parser) -> None:
    parser.batch()
    add_run_flags(parser, named=False)


def _resume(arguments: Namespace) -> int:
    from batchcode.cli.launch import conduct, options_of
    from batchcode.runner.batch import Batch

    with opened_home() as home:
        folder = find_batch(home, arguments.ref)
        known = record.load(folder)
    header, given, change = known.header, options_of(arguments), session_change(arguments)
    arguments.out = arguments.out or header.notes.get("out")
    view = view_of(arguments, layout_of(header.notes).inputs)
    options = given._replace(
        parallel=given.parallel or header.parallel,
        name=header.name,
        batch_id=folder.id,
        fail_fast=given.fail_fast or header.fail_fast,
        reduce=header.reduce and header.reduce._replace(change=header.reduce.change.then(change)),
        notes={**header.notes, "out": view.out},
    )

    if recorded := header.notes.get("script"):
        from batchcode.cli.script import run_script
        from batchcode.scripting.script import script_at

        path, args, workdir, values, unset = recorded
        return run_script(
            script_at(path, args, workdir),
            Change(values, tuple(unset)).then(change),
            options,
            view,
            arguments.detach,
        )

    def work(batch: Batch, admitted: Callable[[], None]) -> Outcome:
        for number, stage in enumerate(archive.stages_of(known) or [[]]):
            if number:
                batch.run()
            batch.admit([task._replace(change=task.change.then(change)) for task in stage])
            if not number:
                admitted()
        return batch.complete()

    return conduct(work, options, view, arguments.detach)


def _cancel(arguments: Namespace) -> None:
    with opened_home() as home:
        folder = find_batch(home, arguments.ref)
        was_running = archive.cancel(folder)
        if not archive.wait(folder, _CANCEL_SECONDS):
            raise Failure(
                "BUSY", "The batch was told to stop but has not yet.", "It will once its process runs again."
            )
        outcome = archive.outcome_of(folder, thorough=False)
    terminal.out(
        f"{outcome.label}/cancel: {'stopped' if was_running else 'not running'}", counts_line(outcome)
    )


def _declare_delete(parser: Parser) -> None:
    parser.batch()
    parser.switch("--sessions", "Also delete the sessions that the batch made. Artifacts stay.")


def _delete(arguments: Namespace) -> None:
    with opened_store() as store:
        folder = find_batch(store.home, arguments.ref)
        label, deleted = folder.name() or folder.id, archive.delete(store, folder, arguments.sessions)
    terminal.out(f"{label}/del: batch, batch={folder.id}, sessions_deleted={deleted}, artifacts retained")


_WAIT = "batchcode batch wait last --timeout=60 --json"
_MEMBERS: dict[str, Command | Group] = {
    "list": Command("List the batches, oldest first.", "batchcode batch list", _declare_list, _list),
    "show": Command(
        "Print a batch's results as `task` does.", "batchcode batch show last --json", _declare_show, _show
    ),
    "wait": Command("Wait for a batch to end, then print its results.", _WAIT, _declare_wait, _wait),
    "watch": Command(
        "Follow a running batch's progress.", "batchcode batch watch last", Parser.batch, _watch
    ),
    "resume": Command(
        "Run what a batch has left to do.",
        "batchcode batch resume last --budget-tokens=500000",
        _declare_resume,
        _resume,
    ),
    "cancel": Command(
        "Stop a running batch; it can be resumed.", "batchcode batch cancel last", Parser.batch, _cancel
    ),
    "report": REPORT,
    "merge": MERGE,
    "del": Command(
        "Delete a batch's record.", "batchcode batch del last --sessions", _declare_delete, _delete
    ),
}
COMMANDS = {"batch": Group("Follow, resume and clean up batches.", _WAIT, _MEMBERS)}
