"""Shows scheduled jobs and their runs, as text or as JSON."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from batchcode.cli import terminal
from batchcode.gateway.cron.jobs import Job, JobFiles, Run


def _run_json(job: Job, run: Run) -> dict[str, object]:
    status = "unfinished" if run.exit is None else "failed" if run.exit else "completed"
    elapsed = None if run.ended is None else round(run.ended - run.started, 1)
    started = job.schedule.shown(run.started)
    return {"batch": run.batch, "status": status, "exit": run.exit, "started": started, "elapsed": elapsed}


def _run_text(run: Mapping[str, Any]) -> str:
    ending = "" if run["exit"] is None else f", exit={run['exit']}, elapsed {run['elapsed']}s"
    return f"{run['batch']} {run['status']}{ending}"


def run_line(job: Job, run: Run) -> str:
    return f"[run {_run_text(_run_json(job, run))}]"


def job_json(place: JobFiles, job: Job, runs: int) -> dict[str, object]:
    """Returns the job with its next three times, and so many of its last runs."""
    coming = [] if job.next_at is None else [job.next_at, *islice(job.schedule.times_after(job.next_at), 2)]
    return {
        "name": place.name,
        "state": place.state(job),
        "schedule": str(job.schedule),
        "command": job.command,
        "folder": job.folder,
        "deliver": [each.label for each in job.deliver],
        "next": [] if job.is_paused else list(map(job.schedule.shown, coming)),
        "runs": [_run_json(job, run) for run in place.last_runs(job, runs)],
    }


def job_lines(job: Mapping[str, Any]) -> Iterator[str]:
    facts = [*((key, job[key]) for key in ("state", "schedule")), ("command", shlex.join(job["command"]))]
    facts += [("folder", job["folder"]), *((key, each) for key in ("deliver", "next") for each in job[key])]
    facts += (("run", _run_text(run)) for run in job["runs"])
    return (terminal.flat(f"{job['name']}/{key}: {value}") for key, value in facts)


def _row(job: Mapping[str, Any]) -> tuple[object, ...]:
    ended = [run["status"] for run in job.get("runs", ()) if run["exit"] is not None]
    coming, command = (next(iter(job.get(key, ())), None) for key in ("next", "command"))
    return job["name"], job["state"], job.get("schedule"), coming, ended[-1] if ended else None, command


def list_lines(jobs: Sequence[Mapping[str, Any]]) -> list[str]:
    heading = ("NAME", "STATE", "SCHEDULE", "NEXT", "LAST", "COMMAND")
    return terminal.table([heading, *map(_row, jobs)]) if jobs else ["[no jobs]"]
