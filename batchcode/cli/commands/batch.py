"""Declares and runs `batchcode batch`, which acts on batches after the call that started them."""

from argparse import Namespace
from functools import partial
from typing import TYPE_CHECKING

from batchcode import codec
from batchcode.api.batches import StoredBatch, list_batches
from batchcode.api.resuming import resumption
from batchcode.api.tables import checked_out, scored, write_table
from batchcode.cli import terminal
from batchcode.cli.commands.batch_compare import COMPARE
from batchcode.cli.commands.batch_merge import MERGE
from batchcode.cli.commands.batch_patches import APPLY, DIFF
from batchcode.cli.commands.batch_redo import REDO
from batchcode.cli.commands.batch_report import REPORT
from batchcode.cli.delivery import Recipients
from batchcode.cli.parser import Command, Group, Parser
from batchcode.cli.render.results import cost_text, counts_line, how_to_go_on, print_counts, print_outcome
from batchcode.cli.run_flags import (
    OutputFormat,
    add_deliver,
    add_gold,
    add_output_flags,
    add_run_flags,
    add_where,
    format_of,
    options_of,
    session_change,
    view_of,
)
from batchcode.cli.setting_flags import add_settings
from batchcode.context.exchange import Usage
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.store.lifecycle import opened_home
from batchcode.tasks.options import Deferral
from batchcode.tasks.result import Outcome

if TYPE_CHECKING:
    from batchcode.api.handle import Handle


def _declare_list(parser: Parser) -> None:
    parser.switch("--json", "Print a JSON array.")


def _list(arguments: Namespace) -> None:
    rows: list[dict[str, object]] = []
    problems: list[Diagnostic] = []
    with opened_home() as home:
        for batch in list_batches(home):
            folder, started = batch.folder, codec.timestamp(batch.folder.last_start())
            try:
                name, state, tasks, completed, usage = batch.summary()
            except Failure as failure:
                problems.append(warning(failure.code, failure.message))
                name, state, tasks, completed, usage = folder.name(), "damaged", 0, 0, Usage()
            about = {"batch": folder.id, "name": name, "state": state, "started": started}
            cost = usage.cost if arguments.json else cost_text(usage)
            rows.append(
                {**about, "tasks": tasks, "completed": completed, "tokens": usage.total, "cost": cost}
            )
    heading = ("ID", "NAME", "STATE", "STARTED", "TASKS", "COMPLETED", "TOKENS", "COST")
    cells = [heading, *(row.values() for row in rows)]
    terminal.out(*([codec.indented(rows)] if arguments.json else terminal.table(cells)))
    terminal.report(problems)


def _declare_results(parser: Parser) -> None:
    parser.batch()
    add_output_flags(parser)
    add_gold(parser)
    add_deliver(parser)


def _declare_show(parser: Parser) -> None:
    _declare_results(parser)
    add_where(parser)


def _show(arguments: Namespace) -> int:
    output, recipients = format_of(arguments), Recipients(arguments)
    with opened_home() as home:
        outcome = StoredBatch.find(home, arguments.ref).outcome(
            arguments.out, view_of(arguments), arguments.where
        )
    return print_outcome(recipients.told(outcome), output)


def _declare_wait(parser: Parser) -> None:
    _declare_results(parser)
    parser.timeout()
    parser.switch("--partial", "On a timeout, also print the tasks that have finished.")


def _outcome_of(handle: "Handle[Outcome] | None") -> Outcome | None:
    from batchcode.cli.launch import Console

    with Console(OutputFormat()) as console:
        return console.follow(handle) if handle else None


def _wait(arguments: Namespace) -> int:
    from batchcode.api.collecting import collection

    output, recipients = format_of(arguments), Recipients(arguments)
    with opened_home() as home:
        batch = StoredBatch.find(home, arguments.ref)
        out = checked_out(arguments.out, batch.source().layout.inputs)
        collected = _outcome_of(collection(batch, arguments.timeout, partial(_follow, batch, log=False)))
        outcome = scored(batch.unscored(view_of(arguments), bool(out)))
    if collected:
        outcome = outcome._replace(warnings=tuple(dict.fromkeys((*outcome.warnings, *collected.warnings))))
    goes_on = outcome.state in ("running", "deferred")
    if goes_on and not arguments.partial:
        terminal.hold(outcome.warnings if outcome.state == "deferred" else ())
        return print_counts(outcome, output._replace(usage=output.usage or bool(out)))
    if out or goes_on:  # its own table is left to its runner, which may be writing it now
        return print_outcome(recipients.told(write_table(outcome, out)), output)
    return print_outcome(recipients.told(batch.with_own_table(outcome)), output)


def _follow(batch: StoredBatch, seconds: float | None, log: bool) -> None:
    """Shows progress on a terminal. With `log`, elsewhere it prints a line whenever tasks end or a pause does."""
    from batchcode.cli.render.progress import lines_of

    panel, shown = terminal.Panel(), (-1, True)
    try:
        for progress in filter(None, batch.progress(seconds)):
            if panel.is_usable():
                panel.draw(lines_of(progress, panel.columns()))
            elif log and (state := (progress.done, progress.paused_seconds is None)) != shown:
                shown = state
                bar, facts, *_ = lines_of(progress, 1000)
                terminal.out(f"{bar.lstrip('█░ ')}  {facts}")
    except KeyboardInterrupt:
        hint = "`batchcode batch cancel` stops it."
        raise Failure("INTERRUPTED", "The wait was interrupted; the batch goes on.", hint) from None
    finally:
        panel.erase()


def _watch(arguments: Namespace) -> int:
    with opened_home() as home:
        batch = StoredBatch.find(home, arguments.ref)
        _follow(batch, None, log=True)
        return print_counts(batch.outcome(), OutputFormat(usage=True))


def _add_provider_job(parser: Parser) -> None:
    about = "After DEFER_UNCERTAIN: the ID of the job in doubt, or none if the provider has no such job."
    parser.flag("--provider-job", about, metavar="ID|none")


def _declare_resume(parser: Parser) -> None:
    parser.batch()
    about = "Send a map's remaining rows to the provider's batch API, as a deferred one does anyway."
    parser.flag("--defer", about, action="store_const", const=True)
    parser.flag("--no-defer", "Ask for them live.", action="store_const", const=False, dest="defer")
    parser.switch("--no-wait", "For a deferred map: collect what has ended, submit the rest, and return.")
    _add_provider_job(parser)
    add_run_flags(parser, named=False)


def _resume(arguments: Namespace) -> int:
    given = options_of(arguments).replace(
        deferral=Deferral(waits=not arguments.no_wait, job=arguments.provider_job)
    )
    with opened_home() as home:
        batch = StoredBatch.find(home, arguments.ref)
        stages, options, script = resumption(batch, given, session_change(arguments), arguments.defer)
    Deferral.of(options.deferral.sends, not arguments.no_wait)  # which refuses --no-wait for live work
    if script:
        from batchcode.cli.commands.script import run_script

        return run_script(script, options, arguments)
    from batchcode.cli.launch import launch

    return launch(stages, options, arguments)


def _declare_cancel(parser: Parser) -> None:
    parser.batch()
    _add_provider_job(parser)
    add_settings(parser)


def _cancel(arguments: Namespace) -> int:
    from batchcode.api.collecting import cancellation

    with opened_home() as home:
        batch = StoredBatch.find(home, arguments.ref)
        was_running, handle = cancellation(batch, arguments.provider_job, session_change(arguments))
        outcome = _outcome_of(handle) or batch.recorded()
    is_left = outcome.state == "deferred"
    fate = "not stopped" if is_left else "stopped" if was_running or handle else "not running"
    table = [f"[out {terminal.flat(outcome.table)}]"] if outcome.table else []
    terminal.out(f"{outcome.label}/cancel: {fate}", counts_line(outcome), *table)
    terminal.report([*(outcome.warnings if handle else ()), *how_to_go_on(outcome) * is_left])
    return outcome.exit_status if is_left else 0


def _declare_delete(parser: Parser) -> None:
    parser.batch()
    parser.switch("--sessions", "Also delete the sessions that the batch made. Artifacts stay.")
    parser.switch("--force", "Delete it even if it has rows at the provider, which are then lost.")


def _delete(arguments: Namespace) -> None:
    with opened_home() as home:
        batch = StoredBatch.find(home, arguments.ref)
        label = batch.folder.name() or batch.folder.id
        deleted, problems = batch.delete(arguments.sessions, arguments.force)
    facts = f"batch={batch.folder.id}, sessions_deleted={deleted}"
    terminal.out(f"{label}/del: batch, {facts}, artifacts retained")
    terminal.report(problems)


_WAIT = "batchcode batch wait last --timeout=60 --json"
_MEMBERS: dict[str, Command | Group] = {
    "list": Command("List the batches, oldest first.", "batchcode batch list", _declare_list, _list),
    "show": Command(
        "Print a batch's results as `task` or `map` does.",
        "batchcode batch show last --json",
        _declare_show,
        _show,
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
        "Stop a running or deferred batch; it can be resumed.",
        "batchcode batch cancel last",
        _declare_cancel,
        _cancel,
    ),
    "diff": DIFF,
    "apply": APPLY,
    "redo": REDO,
    "compare": COMPARE,
    "report": REPORT,
    "merge": MERGE,
    "del": Command(
        "Delete a batch's record.", "batchcode batch del last --sessions", _declare_delete, _delete
    ),
}
COMMANDS = {"batch": Group("Follow, resume, apply, compare, mend and clean up batches.", _WAIT, _MEMBERS)}
