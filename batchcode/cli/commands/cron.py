"""Declares and runs `batchcode cron`."""

import os
import time
from argparse import Namespace
from collections.abc import Callable

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.delivery import targets_of
from batchcode.cli.parser import Command, Group, Parser, no_flags
from batchcode.cli.render.jobs import job_json, job_lines, list_lines, run_line
from batchcode.cli.run_flags import add_deliver
from batchcode.failure import Diagnostic, Failure, exit_status_of, overall_status, warning
from batchcode.gateway.cron.jobs import ERRORS, OUTPUT, Job, JobFiles, Run, all_jobs, check_job_name
from batchcode.gateway.cron.schedule import AT, CRON, EVERY, Schedule, zone_of_this_process
from batchcode.home import Home
from batchcode.settings.secrets import masked_url
from batchcode.store.lifecycle import opened_home

_NOBODY_TICKS = (
    "No gateway is running. Start `batchcode gateway`, or have a crontab run `batchcode cron tick`."
)


def _declare_name(parser: Parser) -> None:
    parser.add_argument("job", metavar="NAME", help="The job's name.")


def _place(home: Home, arguments: Namespace) -> JobFiles:
    return JobFiles(home, check_job_name(arguments.job))


def _declare_add(parser: Parser) -> None:
    _declare_name(parser)
    parser.flag(
        "--cron", "Minute, hour, day of month, month and day of week; or such as @daily.", metavar="EXPR"
    )
    parser.flag("--every", "An interval, such as 30s, 5m or 1d, counted from now.", metavar="DURATION")
    parser.flag("--at", "Once: such as 2030-01-31T09:00, 09:00 or 20m.", metavar="TIME")
    parser.flag(
        "--tz",
        "A time zone such as Europe/Berlin (default: TZ, or the machine's).",
        default="",
        metavar="ZONE",
    )
    add_deliver(parser)
    parser.switch("--json", "Print the job as JSON.")
    parser.passes_on = True


def _schedule_of(arguments: Namespace, now: float) -> Schedule:
    if len(kinds := [kind for kind in (CRON, EVERY, AT) if getattr(arguments, kind) is not None]) != 1:
        code = "INPUT_CONFLICT" if kinds else "INVALID_SCHEDULE"
        raise Failure(
            code, "A job needs exactly one schedule.", "Give --cron, --every or --at, before the --."
        )
    return Schedule.checked(
        kinds[0], getattr(arguments, kinds[0]), arguments.tz or zone_of_this_process(), now
    )


def _add(arguments: Namespace) -> None:
    from batchcode.api.delivery import is_gateway_running
    from batchcode.cli.commands.job_command import check_command
    from batchcode.gateway.cron.child import filled_in

    name = check_job_name(arguments.job)
    schedule, targets = _schedule_of(arguments, now := time.time()), targets_of(arguments)
    if any(masked_url(each.url) != each.url for each in targets):
        hint = "Export the URL, and give --deliver=env:VARIABLE."
        raise Failure(
            "INVALID_ARGUMENT", "A job is stored as text, and this webhook's query holds a key.", hint
        )
    words = arguments.passed_on[arguments.passed_on[:1] == ["batchcode"] :]
    first = schedule.next_after(now) or now
    # `cron run` can add a run at any time, so a name must change with both the day and the second.
    times = (first,) if schedule.kind == AT else (first, first + 1, first + 86400)
    check_command([filled_in(words, schedule.local(each)) for each in times])
    job = Job(schedule, tuple(words), os.getcwd(), tuple(targets), None, now).planned_from(now)
    with opened_home() as home:
        (place := JobFiles(home, name)).add(job)
        _print_job(place, job, arguments.json)
        problems = [] if is_gateway_running(home) else [warning("NO_GATEWAY", _NOBODY_TICKS)]
        for target in targets:
            try:
                target.resolved(home)
            except Failure:
                text = f"{target.chat} holds no webhook's URL here. Export it for the gateway or the crontab."
                problems.append(warning("MISSING_API_KEY", text))
    terminal.report(problems)


def _print_job(place: JobFiles, job: Job, as_json: bool) -> None:
    document = job_json(place, job, runs=10)
    terminal.out(*([codec.compact(document)] if as_json else job_lines(document)))


def _list(arguments: Namespace) -> int:
    rows, problems = list[dict[str, object]](), list[Diagnostic]()
    with opened_home() as home:
        for place in all_jobs(home):
            try:
                rows.append(job_json(place, place.load(), runs=1))
            except (Failure, OSError) as error:
                rows.append({"name": place.name, "state": "damaged"})
                problems.append(place.problem(error))
    terminal.out(*([codec.compact(rows)] if arguments.json else list_lines(rows)))
    return _reported(problems)


def _reported(problems: list[Diagnostic]) -> int:
    """Prints them, and returns the exit status."""
    terminal.report(problems)
    return overall_status({exit_status_of(each.code) for each in problems if each.level == "critical"})


def _declare_json(parser: Parser) -> None:
    parser.switch("--json", "Print JSON.")


def _declare_show(parser: Parser) -> None:
    _declare_name(parser)
    _declare_json(parser)


def _show(arguments: Namespace) -> None:
    with opened_home() as home:
        _print_job(place := _place(home, arguments), place.load(), arguments.json)


def _declare_logs(parser: Parser) -> None:
    _declare_name(parser)
    parser.flag("--last", "How many runs to show (default: 1).", type=int, default=1, metavar="N")


def _logged(place: JobFiles, run: Run, ending: str) -> list[str]:
    return [text.removesuffix("\n")] if (text := place.logged(run, ending)) else []


def _logs(arguments: Namespace) -> None:
    if arguments.last < 1:
        raise Failure(
            "INVALID_ARGUMENT", "--last is not a whole number from 1.", "Correct it, or leave it out."
        )
    with opened_home() as home:
        job = (place := _place(home, arguments)).load()
        runs = place.last_runs(job, arguments.last)[-arguments.last :]
        for run in runs:
            terminal.out(run_line(job, run), *_logged(place, run, OUTPUT), *_logged(place, run, ERRORS))
    if not runs:
        terminal.out(f"[the job {place.name} has not run yet]")


def _run(arguments: Namespace) -> int:
    from batchcode.gateway.cron.ticking import run_now

    with opened_home() as home:
        attempt, problems = run_now(place := _place(home, arguments))
        for write, ending in ((terminal.out, OUTPUT), (terminal.err, ERRORS)):
            for text in _logged(place, attempt.run, ending):
                write(text)
    status = _reported(problems)
    return attempt.run.exit or status


def _tick(_: Namespace) -> int:
    from batchcode.gateway.cron.ticking import tick

    with opened_home() as home:
        return _reported(tick(home, lambda attempt: terminal.out(run_line(attempt.job, attempt.run))))


def _pause(is_paused: bool) -> Callable[[Namespace], None]:
    def run(arguments: Namespace) -> None:
        with opened_home() as home:
            job = (place := _place(home, arguments)).set_paused(is_paused)
        when = "never" if job.next_at is None else job.schedule.shown(job.next_at)
        terminal.out(f"{place.name}/pause: paused" if is_paused else f"{place.name}/resume: next {when}")

    return run


def _delete(arguments: Namespace) -> int:
    from batchcode.gateway.cron.ticking import record_last_run

    with opened_home() as home:
        problems = record_last_run(place := _place(home, arguments))
        place.delete()
    terminal.out(f"{place.name}/del: job and logs deleted, batches retained")
    return _reported(problems)


_ADD = """batchcode cron add news --every=1d -- ask 'Name a prime'
batchcode cron add triage --cron='0 9 * * 1-5' --tz=Europe/Berlin --deliver=feishu:CHAT -- \\
  map 'tickets-{run_date}.csv' 'Classify: {text}' --labels=bug,request,other --out='labelled-{run_date}.csv'"""
_ADD_SUMMARY = """Schedule the task, map, ask, script or eval after --, in the current folder.
{run_date} and {run_time} in it are filled in at each run. `batchcode gateway` or `batchcode cron tick` runs it."""


def _of_one_job(
    name: str,
    summary: str,
    run: Callable[[Namespace], int | None],
    declare: Callable[[Parser], None] = _declare_name,
) -> dict[str, Command]:
    return {name: Command(summary, f"batchcode cron {name} triage", declare, run)}


_MEMBERS: dict[str, Command] = {
    "add": Command(_ADD_SUMMARY, _ADD, _declare_add, _add),
    "list": Command("List the jobs.", "batchcode cron list", _declare_json, _list),
    **_of_one_job("show", "Show a job, its next times and its last runs.", _show, _declare_show),
    **_of_one_job("logs", "Print the output of a job's last run.", _logs, _declare_logs),
    **_of_one_job("run", "Run a job now, and print its output. Its schedule stays.", _run),
    **_of_one_job("pause", "Start no further run of a job.", _pause(True)),
    **_of_one_job("resume", "Go on with a paused job, from its next time.", _pause(False)),
    **_of_one_job("del", "Delete a job and its logs.", _delete),
    "tick": Command(
        "Run what is due, wait for it, and send what the outbox holds.",
        "batchcode cron tick",
        no_flags,
        _tick,
    ),
}
COMMANDS = {"cron": Group("Run a task, map, ask, script or eval on a schedule.", _ADD, _MEMBERS)}
